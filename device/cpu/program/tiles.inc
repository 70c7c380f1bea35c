/* What a program does to one tile, besides the formulas. `count` is whole registers, and a tile's rows are dense. */

typedef T TYPED(vector) __attribute__((vector_size(sizeof(skf__floats)), aligned(sizeof(T)), may_alias));
#define VECTOR TYPED(vector)
#define WIDTH ((int64_t)(sizeof(VECTOR) / sizeof(T)))
#define AT(values) (*(VECTOR *)((values) + i))

#define EACH_REGISTER(expression)              \
    _Pragma("GCC unroll 4")                    \
    for (int64_t i = 0; i < count; i += WIDTH) \
    AT(out) = expression
#define OPERATION(formula, op)              \
    case formula:                           \
        if (single < 0)                     \
            EACH_REGISTER(AT(a) op AT(b));  \
        else if (single == 0)               \
            EACH_REGISTER(number op AT(b)); \
        else                                \
            EACH_REGISTER(AT(a) op number); \
        break

SKF__INLINE void TYPED(arithmetic)(int32_t formula, int32_t single, T *out, const T *a, const T *b, int64_t count)
{
    const T number = single == 0 ? *a : *b;
    switch (formula) {
        OPERATION(SKF__FORMULA_ADD, +);
        OPERATION(SKF__FORMULA_SUB, -);
        OPERATION(SKF__FORMULA_MUL, *);
        OPERATION(SKF__FORMULA_DIV, /);
    default:
        break;
    }
}

/* The rest write up to a register past the end of each row, which the next row then writes over. */
static void TYPED(spread)(T *out, const T *values, int64_t rows, int64_t count)
{
    for (int64_t row = 0; row < rows; row++, out += count) {
        const VECTOR repeated = values[row] - (VECTOR){0};
        /* A store that crosses a cache line counts twice, so only the first may. */
        *(VECTOR *)out = repeated;
        for (int64_t i = WIDTH - (int64_t)((uintptr_t)out % sizeof(VECTOR) / sizeof(T)); i < count; i += WIDTH)
            AT(out) = repeated;
    }
}

SKF__INLINE void TYPED(copy_rows)(T *out, int64_t out_pitch, const T *values, int64_t pitch, int64_t rows,
                                  int64_t count)
{
    const int64_t floats = IS_F32 ? count : 2 * count;
    for (int64_t row = 0; row < rows; row++, out += out_pitch, values += pitch)
        for (int64_t i = 0; i < floats; i += SKF__LANES)
            skf__put_first((float *)out + i, skf__get_first((const float *)values + i, floats - i), floats - i);
}

/* In f64 throughout, which keeps the range, and makes the order of the terms all but irrelevant. */
SKF__INLINE double TYPED(sum)(const T *values, int64_t count, bool squares)
{
    const float *floats = (const float *)values;
    doubles sums[4] = {{0}};
    int64_t i = 0;
    for (; IS_F32 && i + 4 * DOUBLES <= count; i += 4 * DOUBLES) {
        SKF__UNROLL
        for (int32_t k = 0; k < 4; k++) {
            const doubles terms = get_doubles(floats + i + k * DOUBLES, DOUBLES);
            sums[k] += squares ? terms * terms : terms;
        }
    }
    for (; IS_F32 && i < count; i += DOUBLES) {
        const doubles terms = get_doubles(floats + i, count - i);
        sums[0] += squares ? terms * terms : terms;
    }
    double sum = sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
#pragma omp simd reduction(+ : sum)
    for (int64_t k = IS_F32 ? count : 0; k < count; k++)
        sum += squares ? (double)values[k] * values[k] : values[k];
    return sum;
}

SKF__INLINE T TYPED(extreme)(const T *values, int64_t count, bool largest)
{
    typedef Index mask __attribute__((vector_size(sizeof(VECTOR))));
    T best = values[0];
    if (count < WIDTH) {
        for (int64_t i = 1; i < count; i++)
            best = SKF__BEATS(largest, values[i], best) ? values[i] : best;
        return best;
    }
    /* The last register overlaps the one before it. */
    VECTOR lanes = *(const VECTOR *)(values + count - WIDTH);
    mask unordered = lanes != lanes; /* NOLINT(misc-redundant-expression): it finds NaN */
    for (int64_t i = 0; i + WIDTH < count; i += WIDTH) {
        const VECTOR next = AT(values);
        unordered |= next != next; /* NOLINT(misc-redundant-expression) */
        const mask wins = largest ? next > lanes : next < lanes;
        lanes = (VECTOR)((wins & (mask)next) | (~wins & (mask)lanes));
    }
    if (skf__any_set((skf__wide_words)unordered))
        return (T)NAN;
    if (IS_F32)
        return largest ? largest_lane((skf__floats)lanes) : -largest_lane(-(skf__floats)lanes);
    for (int64_t i = 0; i < WIDTH; i++)
        best = (largest ? lanes[i] > best : lanes[i] < best) ? lanes[i] : best;
    return best;
}

/* Takes each row into its total, `pitch` apart. */
static void TYPED(reduce_rows)(double *totals, int64_t pitch, const T *values, int64_t rows, int64_t count,
                               skf__reducer reducer)
{
    for (; IS_F32 && reducer == SKF__REDUCE_SUM && rows >= DOUBLES;
         rows -= DOUBLES, values += DOUBLES * count, totals += DOUBLES * pitch)
        sum_rows_together(totals, pitch, (const float *)values, count);
    for (int64_t row = 0; row < rows; row++, values += count, totals += pitch) {
        if (reducer == SKF__REDUCE_SUM) {
            *totals += TYPED(sum)(values, count, false);
        } else if (reducer == SKF__REDUCE_SQUARES) {
            *totals += TYPED(sum)(values, count, true);
        } else {
            const bool largest = reducer == SKF__REDUCE_MAX;
            const double best = largest ? TYPED(extreme)(values, count, true) : TYPED(extreme)(values, count, false);
            *totals = SKF__BEATS(largest, best, *totals) ? best : *totals;
        }
    }
}

/* Adds each row to a row of totals, `pitch` apart. */
SKF__INLINE void TYPED(add_rows)(double *restrict totals, int64_t pitch, const T *restrict values, int64_t rows,
                                 int64_t count, bool squares)
{
#define TERM(index) (squares ? (double)values[index] * values[index] : (double)values[index])
    int64_t row = 0;
    for (; pitch == 0 && row + 4 <= rows; row += 4, values += 4 * count)
        for (int64_t i = 0; i < count; i++)
            totals[i] += (TERM(i) + TERM(count + i)) + (TERM(2 * count + i) + TERM(3 * count + i));
    for (; row < rows; row++, values += count, totals += pitch)
        for (int64_t i = 0; i < count; i++)
            totals[i] += TERM(i);
#undef TERM
}

static void TYPED(load_tile)(const skf__program_operand *operand, const tile *t, const window *from, T *out)
{
    const char *data = from->data;
    if (operand->dtype == COMPUTE && from->stride == 1) {
        TYPED(copy_rows)(out, t->columns, (const T *)data, from->pitch, t->rows, t->columns);
    } else if (operand->dtype == SKF_F32 && IS_F32 && from->pitch == 1) {
        SKF__SIMD(transpose)((float *)out, t->columns, (const float *)data, from->stride, t->columns, t->rows);
    } else if (from->pitch == t->columns * from->stride) {
        SKF__SIMD(load)(out, COMPUTE, data, operand->dtype, from->stride, t->rows * t->columns);
    } else {
        for (int64_t row = 0; row < t->rows; row++)
            SKF__SIMD(load)
        (out + row * t->columns, COMPUTE, skf__element(data, operand->dtype, row * from->pitch), operand->dtype,
         from->stride, t->columns);
    }
}

static void TYPED(store_tile)(const skf__program_operand *operand, const tile *t, const window *to, const T *values)
{
    char *data = to->data;
    if (to->pitch == t->columns * to->stride && (operand->dtype != COMPUTE || to->stride != 1)) {
        SKF__SIMD(store)(data, operand->dtype, to->stride, values, COMPUTE, t->rows * t->columns);
    } else if (operand->dtype == COMPUTE && to->stride == 1) {
        const bool flat = to->pitch == t->columns;
        TYPED(copy_rows)
        ((T *)data, to->pitch, values, t->columns, flat ? 1 : t->rows, t->columns * (flat ? t->rows : 1));
    } else if (operand->dtype == SKF_F32 && IS_F32 && to->pitch == 1) {
        SKF__SIMD(transpose)((float *)data, to->stride, (const float *)values, t->columns, t->rows, t->columns);
    } else {
        for (int64_t row = 0; row < t->rows; row++)
            SKF__SIMD(store)
        (skf__element(data, operand->dtype, row * to->pitch), operand->dtype, to->stride, values + row * t->columns,
         COMPUTE, t->columns);
    }
}

static void TYPED(accumulate)(const worker *w, const skf__instruction *instruction, const tile *t, const T *values)
{
    const skf__tile_schedule *s = w->schedule;
    const int64_t *strides = s->totals[instruction->step->code].strides;
    double *totals = (double *)(w->room + instruction->home);
    for (int32_t axis = 0; axis < s->args->rank; axis++)
        totals += w->position[axis] * strides[axis];
    const int64_t pitch = s->across < 0 ? 0 : strides[s->across];
    const skf__reducer reducer = (skf__reducer)instruction->step->reducer;
    if (strides[s->args->rank - 1] != 0 && reducer == SKF__REDUCE_SUM)
        TYPED(add_rows)(totals, pitch, values, t->rows, t->columns, false);
    else if (strides[s->args->rank - 1] != 0)
        TYPED(add_rows)(totals, pitch, values, t->rows, t->columns, true);
    else
        TYPED(reduce_rows)(totals, pitch, values, pitch ? t->rows : 1, t->columns * (pitch ? 1 : t->rows), reducer);
}

static void TYPED(run_formula)(worker *w, int64_t share, const skf__instruction *instruction, T *out, int64_t count)
{
    const skf__step *step = instruction->step;
    const T *in[3];
    for (int32_t k = 0; k < 3; k++)
        in[k] = w->values[instruction->in[instruction->in[k] < 0 ? 0 : k]];
    const int64_t piece = instruction->pieces > 1 ? skf__padded(count / instruction->pieces + 1) : count;
    for (int64_t at = 0; at < count; at += piece) {
        fetch_ahead(w, share);
        SKF__SIMD(formula)
        (step->code, COMPUTE, out + at, in[0] + at, in[1] + at, in[2] + at, step->p, step->q,
         skf__min(piece, count - at));
    }
}

static void TYPED(run_instructions)(worker *w, int32_t first, int32_t end, const tile *t)
{
    const skf__tile_schedule *s = w->schedule;
    const int64_t count = skf__padded(t->rows * t->columns), share = t->across ? 0 : w->share;
    for (int32_t i = first; i < end; i++) {
        const skf__instruction *instruction = &s->code[i];
        const skf__step *step = instruction->step;
        const T *a = w->values[instruction->in[0]], *b = w->values[instruction->in[1]];
        T *out = (T *)(w->room + instruction->home + (instruction->outlives ? t->chunk * s->tile_bytes : 0));
        if (instruction->writes >= 0 && count == t->rows * t->columns && w->flat[instruction->writes])
            out = (T *)window_of(w, instruction->writes, t).data;
        switch (instruction->opcode) {
        case SKF__DO_ARITHMETIC:
            TYPED(arithmetic)(step->code, instruction->single, out, a, b, count);
            break;
        case SKF__DO_FORMULA:
            TYPED(run_formula)(w, share, instruction, out, count);
            w->values[i] = out;
            continue;
        case SKF__DO_LOAD:
        case SKF__DO_LOAD_ONCE: {
            const window from = window_of(w, step->code, t);
            if (!instruction->per_row && !instruction->outlives && w->flat[step->code] &&
                from.data + count * (int64_t)sizeof(T) <= w->ends[step->code])
                out = (T *)from.data;
            else if (instruction->opcode == SKF__DO_LOAD)
                TYPED(load_tile)(&s->args->operands[step->code], t, &from, out);
            else if (w->loaded[i] != from.data)
                TYPED(load_tile)
            (&s->args->operands[step->code], &(tile){.rows = s->rows, .columns = t->columns}, &from, out);
            w->loaded[i] = from.data;
            break;
        }
        case SKF__DO_SPREAD:
            TYPED(spread)(out, a, t->rows, t->columns);
            break;
        case SKF__DO_RECALL:
            out = (T *)(w->room + s->code[instruction->in[0]].home + t->chunk * s->tile_bytes);
            break;
        case SKF__DO_ROUND:
            SKF__SIMD(store)(w->room + s->room_for_staging, (skf_dtype)step->code, 1, a, COMPUTE, count);
            SKF__SIMD(load)(out, COMPUTE, w->room + s->room_for_staging, (skf_dtype)step->code, 1, count);
            break;
        case SKF__DO_REDUCE:
            for (int64_t row = 0; t->chunk == 0 && row < t->rows; row++)
                ((double *)out)[row] = identity_of((skf__reducer)step->reducer);
            TYPED(reduce_rows)((double *)out, 1, a, t->rows, t->columns, (skf__reducer)step->reducer);
            break;
        case SKF__DO_FINISH:
            for (int64_t row = 0; row < count; row++)
                out[row] = (T)skf__reduced(((const double *)a)[row < t->columns ? row : 0], step->p, step->q);
            break;
        case SKF__DO_STORE: {
            const window to = window_of(w, step->code, t);
            if (to.data != (const char *)a)
                TYPED(store_tile)(&s->args->operands[step->code], t, &to, a);
            break;
        }
        case SKF__DO_ACCUMULATE:
            TYPED(accumulate)(w, instruction, t, a);
            break;
        case SKF__DO_CONSTANT:
            break;
        }
        w->values[i] = out;
        fetch_ahead(w, share);
    }
}

static void TYPED(fill_constant)(void *room, double value, int64_t bytes)
{
    TYPED(spread)(room, &(T){(T)value}, 1, bytes / (int64_t)sizeof(T));
}

#undef VECTOR
#undef WIDTH
#undef AT
#undef EACH_REGISTER
#undef OPERATION
