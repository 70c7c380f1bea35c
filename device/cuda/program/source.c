/* Writes a program as a CUDA kernel. Step N's value is vN, its reducer rN, operand N's row oN and its pack xN.
 *
 * A sweep loads and computes again whatever earlier sweeps had for each column, so that a row of any length takes the
 * same registers. Only the last sweep overwrites an input, and a pack's stores come after all of its loads. */
#include "device/cuda/program/source.h"

#include "core/error.h"

#include <stdio.h>
#include <stdlib.h>

__asm__(".pushsection .rodata\n"
        "skf__prelude: .incbin \"device/cuda/program/prelude.cuh\"\n"
        ".byte 0\n"
        ".popsection");
extern const char skf__prelude[] __attribute__((visibility("hidden")));

/* The formulas as text, with their macros expanded, but for this one, which the prelude defines. */
#undef INFINITY
#define QUOTED(text) #text
#define FORMULA_TEXT(name, inputs, expression) {#name, QUOTED(expression)},
static const struct {
    const char *name, *expression;
} formulas[] = {SKF__FLOAT_FORMULAS(FORMULA_TEXT)};

#define ELEMENT_TEXT(dtype, name, Stored, kind, digits, largest, coding, ...) [dtype] = {#Stored, #coding},
static const struct {
    const char *stored, *coding;
} elements[] = {SKF__DTYPES(ELEMENT_TEXT)};

static const char *const reducers[] = {[SKF__REDUCE_SUM] = "Sum",
                                       [SKF__REDUCE_SQUARES] = "Squares",
                                       [SKF__REDUCE_MAX] = "Extreme<true>",
                                       [SKF__REDUCE_MIN] = "Extreme<false>"};

typedef struct {
    FILE *out;
    const skf__program_layout *layout;
    const skf__program_args *args;
    const skf__program_form *form;
} writer;

#define PUT(...) fprintf(w->out, __VA_ARGS__)
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FOR_STEPS(i, step) for (int32_t i = 0; i < w->args->step_count && ((step) = &w->args->steps[i]); i++)

static const char *element_type(skf_dtype dtype)
{
    return strcmp(elements[dtype].coding, "SAME") == 0 ? elements[dtype].stored : elements[dtype].coding;
}

/* Whether an accumulating step has a sum for each column. */
static bool keeps_columns(const writer *w, const skf__step *step)
{
    return step->kind == SKF__STEP_ACCUMULATE && w->form->operands[step->code].access != SKF__ACCESS_REPEATED;
}

static bool is_per_slice(const writer *w, const skf__step *step)
{
    return w->form->operands[step->code].per_slice;
}

static int32_t last_stride_word(const writer *w, int32_t operand)
{
    return skf__operand_word(w->args, operand) + 1 + w->form->rank;
}

static void put_formulas(const writer *w)
{
    bool defined[SKF__FORMULA_COUNT] = {false};
    const skf__step *step;
    FOR_STEPS (i, step) {
        if (step->kind != SKF__STEP_FORMULA || defined[step->code])
            continue;
        defined[step->code] = true;
        PUT("DEVICE T formula_%s(T p, T q, T a, T b = 0, T c = 0) { return (T)(%s); }\n", formulas[step->code].name,
            formulas[step->code].expression);
    }
}

/* Takes the next digit off a number. The last is all that is left of it. */
static void put_digit(const writer *w, const char *name, const char *number, int32_t word, bool is_last)
{
    if (is_last)
        PUT("const Index %s = %s;\n", name, number);
    else
        PUT("const Index %s = split(%s, w + %d);\n", name, number, word);
}

/* Finds the positions along these axes. Where those that are walked are left out, the slice stands in their place. */
static void put_positions(const writer *w, const char *number, uint32_t axes, bool with_slice)
{
    for (int32_t axis = w->form->rank - 2; axis >= 0; axis--) {
        const bool is_last = (axes & ((1U << axis) - 1)) == 0;
        char name[16];
        snprintf(name, sizeof name, "at%d", axis);
        if (axes >> axis & 1) {
            put_digit(w, name, number, SKF__WORD_SHAPE + 2 * axis, is_last && !with_slice);
        } else if (with_slice) {
            put_digit(w, "slice", number, SKF__WORD_SLICES, is_last);
            with_slice = false;
        }
    }
}

/* The rows of the operands that move along a walked axis, or of the others. */
static void put_rows(const writer *w, bool moving)
{
    for (int32_t i = 0; i < w->args->operand_count; i++) {
        const uint32_t axes = w->form->operands[i].axes;
        if (((axes & w->form->walked) != 0) != moving)
            continue;
        const int32_t word = skf__operand_word(w->args, i);
        const char *type = element_type(w->layout->sums[i].terms ? SKF_F64 : w->args->operands[i].dtype);
        PUT("%s *const o%d = (%s *)w[%d].address + ((Index)0", type, i, type, word);
        if (w->form->operands[i].per_slice && w->form->walked)
            PUT(" + slice * count(w[%d])", word + 1);
        for (int32_t axis = 0; axis < w->form->rank - 1; axis++)
            if (axes >> axis & 1)
                PUT(" + at%d * count(w[%d])", axis, word + 2 + axis);
        PUT(");\n");
    }
}

static void put_step(const writer *w, int32_t i)
{
    const skf__step *step = &w->args->steps[i];
    const int32_t word = skf__step_word(w->args, i);
    switch ((skf__step_kind)step->kind) {
    case SKF__STEP_LOAD:
        PUT(step->per_row ? "const T v%d = decode(*o%d);\n" : "const T v%d = decode(x%d.lane[i]);\n", i, step->code);
        break;
    case SKF__STEP_CONSTANT:
        PUT("const T v%d = number(w[%d]);\n", i, word);
        break;
    case SKF__STEP_FORMULA:
        PUT("const T v%d = formula_%s(number(w[%d]), number(w[%d])", i, formulas[step->code].name, word, word + 1);
        for (int32_t k = 0; k < skf__step_inputs(step); k++)
            PUT(", v%d", step->in[k]);
        PUT(");\n");
        break;
    case SKF__STEP_ROUND:
        PUT("const T v%d = rounded<%s>(v%d);\n", i, element_type((skf_dtype)step->code), step->in[0]);
        break;
    case SKF__STEP_STORE:
        PUT(step->per_row ? "if (live && first == 0) encode(*o%d, v%d);\n" : "encode(x%d.lane[i], v%d);\n", step->code,
            step->in[0]);
        break;
    case SKF__STEP_REDUCE:
    case SKF__STEP_ACCUMULATE:
        PUT(keeps_columns(w, step) ? "terms%d.lane[i].take(v%d);\n" : "r%d.take(v%d);\n", i, step->in[0]);
        break;
    }
}

/* Loads or stores an operand's pack. */
static void put_transfer(const writer *w, const skf__step *step)
{
    PUT(step->kind == SKF__STEP_LOAD ? "const auto x%d = load(o%d, column" : "store(o%d, column, x%d", step->code,
        step->code);
    if (w->form->operands[step->code].access == SKF__ACCESS_STRIDED)
        PUT(", w[%d]", last_stride_word(w, step->code));
    PUT(");\n");
}

/* Marks the steps that a sweep runs for each column, and says whether there are any. */
static bool find_work(const writer *w, int32_t sweep, bool runs[SKF__PROGRAM_STEPS])
{
    bool any = false;
    for (int32_t i = w->args->step_count - 1; i >= 0; i--) {
        const skf__step *step = &w->args->steps[i];
        if (step->kind >= SKF__STEP_REDUCE)
            runs[i] = step->sweep == sweep && !(step->kind == SKF__STEP_STORE && step->per_row);
        for (int32_t k = 0; runs[i] && k < skf__step_inputs(step); k++)
            runs[step->in[k]] = !w->args->steps[step->in[k]].per_row;
        any |= runs[i];
    }
    return any;
}

static void put_columns(const writer *w, const bool *runs)
{
    const skf__step *step;
    PUT(w->form->has_teams ? "for (Index column = first; live && column < end; column += team * WIDTH) {\n"
                           : "if (const Index column = first; live) {\n");
    FOR_STEPS (i, step) {
        if (runs[i] && step->kind == SKF__STEP_LOAD)
            put_transfer(w, step);
        else if (runs[i] && step->kind == SKF__STEP_STORE)
            PUT("Pack<%s> x%d;\n", element_type(w->args->operands[step->code].dtype), step->code);
        else if (runs[i] && keeps_columns(w, step))
            PUT("Columns<%s> terms%d;\n", reducers[step->reducer], i);
    }
    PUT("FOR_LANES (i, WIDTH) {\n");
    FOR_STEPS (i, step)
        if (runs[i])
            put_step(w, i);
    PUT("}\n");
    FOR_STEPS (i, step) {
        if (runs[i] && step->kind == SKF__STEP_STORE)
            put_transfer(w, step);
        else if (runs[i] && keeps_columns(w, step))
            PUT("add_sums(r%d, o%d, column, terms%d, column == first, turn == 0);\n", i, step->code, i);
    }
    PUT("}\n");
}

static void put_sweep(const writer *w, int32_t sweep)
{
    const skf__step *step;
    FOR_STEPS (i, step) {
        if (step->sweep == sweep && step->kind == SKF__STEP_REDUCE)
            PUT("%s r%d;\n", reducers[step->reducer], i);
        else if (step->sweep == sweep && step->per_row)
            put_step(w, i);
    }
    bool runs[SKF__PROGRAM_STEPS] = {false};
    if (find_work(w, sweep, runs))
        put_columns(w, runs);
    FOR_STEPS (i, step)
        if (step->sweep == sweep && step->kind == SKF__STEP_REDUCE)
            PUT("const T v%d = reduced(team_total(r%d, team), w + %d);\n", i, i, skf__step_word(w->args, i));
}

static void put_fresh_sums(const writer *w, bool per_slice)
{
    const skf__step *step;
    FOR_STEPS (i, step)
        if (step->kind == SKF__STEP_ACCUMULATE && is_per_slice(w, step) == per_slice)
            PUT(keeps_columns(w, step) ? "Columns<%s> r%d;\n" : "%s r%d;\n", reducers[step->reducer], i);
}

static void put_partial_sums(const writer *w, bool per_slice)
{
    const char *condition = per_slice ? "has_job" : "live";
    const skf__step *step;
    FOR_STEPS (i, step) {
        if (step->kind != SKF__STEP_ACCUMULATE || is_per_slice(w, step) != per_slice)
            continue;
        if (keeps_columns(w, step))
            PUT("if (%s && first < end) write_sums(o%d, first, r%d, false);\n", condition, step->code, i);
        else
            PUT("if (const double total = team_total(r%d, team); %s && member == 0) o%d[segment * count(w[%d])] = "
                "total;\n",
                i, condition, step->code, last_stride_word(w, step->code));
    }
}

/* A thread without a job or a row takes the first one's place, and touches no column, so that it meets every barrier.
 */
static void put_job(const writer *w)
{
    const skf__program_form *form = w->form;
    if (form->has_teams)
        PUT("const uint32_t team_bits = (uint32_t)w[%d].integer;\n", SKF__WORD_TEAM_BITS);
    else
        PUT("const uint32_t team_bits = 0;\n");
    PUT("const uint32_t team = 1U << team_bits, member = threadIdx.x & (team - 1);\n"
        "Index job = (Index)blockIdx.x * (BLOCK >> team_bits) + (threadIdx.x >> team_bits);\n"
        "const bool has_job = job < count(w[%d]);\n"
        "job = has_job ? job : 0;\n",
        SKF__WORD_JOBS);
    put_digit(w, "segment", "job", SKF__WORD_SEGMENTS, form->rank == 1);
    put_positions(w, "job", ((1U << (form->rank - 1)) - 1) & ~(uint32_t)form->walked, form->walked != 0);
    PUT("const Index span = count(w[%d]), length = count(w[%d]);\n"
        "const Index first = segment * span + member * WIDTH;\n"
        "const Index end = (segment + 1) * span < length ? (segment + 1) * span : length;\n",
        SKF__WORD_SPAN, SKF__WORD_SHAPE + 2 * (form->rank - 1));
}

static void put_kernel(const writer *w)
{
    PUT("struct Arguments { Word words[%d]; };\n"
        "extern \"C\" __global__ void __launch_bounds__(BLOCK) " SKF__PROGRAM_KERNEL
        "(const __grid_constant__ Arguments arguments)\n{\n"
        "const Word *const w = arguments.words;\n",
        skf__step_word(w->args, w->args->step_count));
    put_job(w);
    put_rows(w, false);
    put_fresh_sums(w, true);
    if (w->form->walked) {
        PUT("for (Index turn = 0; turn < count(w[%d]); turn++) {\n"
            "Index row = turn * count(w[%d]) + slice;\n"
            "const bool live = has_job && row < count(w[%d]);\n"
            "row = live ? row : 0;\n",
            SKF__WORD_TURNS, SKF__WORD_SLICES, SKF__WORD_ROWS);
        put_positions(w, "row", w->form->walked, false);
    } else {
        PUT("{\nconst Index turn = 0;\nconst bool live = has_job;\n");
    }
    put_rows(w, true);
    put_fresh_sums(w, false);
    for (int32_t sweep = 0; sweep < w->args->sweep_count; sweep++)
        put_sweep(w, sweep);
    put_partial_sums(w, false);
    PUT("}\n");
    put_partial_sums(w, true);
    PUT("}\n");
}

char *skf__program_source(const skf__program_layout *layout)
{
    char *text = NULL;
    size_t length = 0;
    const writer *w = &(const writer){open_memstream(&text, &length), layout, layout->args, &layout->form};
    if (!w->out)
        return NULL;
    PUT("typedef %s T;\ntypedef unsigned %s Index;\nconstexpr int WIDTH = %d, BLOCK = %d;\n%s",
        element_type(w->args->compute), w->form->long_indices ? "long long" : "int", w->form->width, SKF__PROGRAM_BLOCK,
        skf__prelude);
    put_formulas(w);
    put_kernel(w);
    const bool whole = !ferror(w->out);
    if (fclose(w->out) == 0 && whole)
        return text;
    free(text);
    return NULL;
}
