/* Turns recipes into a program's steps. Views of deferred values become strides of the buffers behind them. */
#include "fusion/builder.h"

#include "fusion/patterns.h"

enum { FAILED = -1, SHORTEST_PIECE = 8, FEWEST_TERMS = 8 };

static int32_t block_on(skf__builder *b, skf__buffer *buffer)
{
    b->blocker = buffer;
    return FAILED;
}

static bool is_same_number(double a, double b)
{
    return a == b && signbit(a) == signbit(b);
}

static bool is_negation(const skf__step *step)
{
    return step->kind == SKF__STEP_FORMULA && step->code == SKF__FORMULA_NEG;
}

/* Most negations of a backward pass end in a sum, which can take the sign instead and give the same bits. */
static void absorb_negation(const skf__step *steps, skf__step *step)
{
    const bool sums = step->kind == SKF__STEP_REDUCE || step->kind == SKF__STEP_ACCUMULATE;
    if (sums && step->reducer == SKF__REDUCE_SUM && is_negation(&steps[step->in[0]])) {
        step->in[0] = steps[step->in[0]].in[0];
        step->p = -step->p;
    }
    for (int32_t i = 0; i < 2 && step->kind == SKF__STEP_FORMULA && step->code == SKF__FORMULA_ADD; i++)
        if (is_negation(&steps[step->in[i]]))
            *step = (skf__step){SKF__STEP_FORMULA, SKF__FORMULA_SUB, .in = {step->in[!i], steps[step->in[i]].in[0]}};
}

/* Equal steps are made once. */
static int32_t add_step(skf__builder *b, skf__step step)
{
    skf__step *steps = b->args.steps;
    absorb_negation(steps, &step);
    for (int32_t i = 0; step.kind != SKF__STEP_LOAD && step.kind < SKF__STEP_STORE && i < b->args.step_count; i++)
        if (steps[i].kind == step.kind && steps[i].code == step.code && steps[i].reducer == step.reducer &&
            memcmp(steps[i].in, step.in, sizeof step.in) == 0 && is_same_number(steps[i].p, step.p) &&
            is_same_number(steps[i].q, step.q))
            return i;
    for (int32_t i = 0; i < skf__step_inputs(&step); i++) {
        const skf__step *input = &steps[step.in[i]];
        step.sweep = (uint8_t)skf__max(step.sweep, input->sweep + (input->kind == SKF__STEP_REDUCE));
    }
    if (b->args.step_count == SKF__PROGRAM_STEPS || step.sweep + (step.kind == SKF__STEP_REDUCE) >= SKF__PROGRAM_SWEEPS)
        return FAILED;
    steps[b->args.step_count] = step;
    return b->args.step_count++;
}

/* The operand belongs to the value that is made next, unless another is named. */
static int32_t add_operand(skf__builder *b, int32_t value, skf_dtype dtype, const skf__indexing *access, bool is_output)
{
    const int32_t index = b->args.operand_count;
    if (index == SKF__PROGRAM_OPERANDS)
        return FAILED;
    b->operands[index].value = value;
    b->operands[index].is_output = is_output;
    b->operands[index].offset = access->offset;
    b->args.operands[index] = (skf__program_operand){.dtype = dtype, .overwrites = -1};
    memcpy(b->args.operands[index].strides, access->strides, sizeof access->strides);
    return b->args.operand_count++;
}

static int32_t add_value(skf__builder *b, skf__value value)
{
    if (value.exact == FAILED || b->value_count == SKF__MOST_VALUES)
        return FAILED;
    b->values[b->value_count] = value;
    int16_t first = 0;
    while (b->values[first].buffer != value.buffer)
        first++;
    b->values[b->value_count].first = first;
    return b->value_count++;
}

static bool gives_truth(int32_t formula)
{
    return (formula >= SKF__FORMULA_EQ && formula <= SKF__FORMULA_NOT) ||
           (formula >= SKF__FORMULA_ISNAN && formula <= SKF__FORMULA_ISFINITE);
}

/* The step that has a value as its buffer would hold it. */
static int32_t read_value(skf__builder *b, int32_t index)
{
    skf__value *value = &b->values[index];
    const skf__deferred *recipe = value->recipe;
    if (!recipe || recipe->kind == SKF__RECIPE_CAT || recipe->spec.dtype == b->compute ||
        (recipe->kind == SKF__RECIPE_FORMULA && gives_truth(recipe->formula)))
        return value->exact;
    if (recipe->spec.dtype == SKF_F32) /* a cast from f64 */
        return block_on(b, value->buffer);
    return add_step(b, (skf__step){SKF__STEP_ROUND, (uint8_t)recipe->spec.dtype, .in = {(uint8_t)value->exact}});
}

/* Carries an access to a recipe's result over to an input that has these strides along the result's axes. False if an
 * axis of the domain runs over several of the result's, and the input does not lie straight along those. */
static bool follow(const skf__builder *b, const skf__spec *result, const int64_t *strides, const skf__indexing *access,
                   skf__indexing *input)
{
    struct {
        int64_t length, own, stride, reach;
    } runs[SKF_MAX_RANK];
    int32_t count = 0;
    for (int64_t position = result->shape.rank - 1, own = 1; position >= 0; position--) {
        const int32_t axis = result->order.axis[position];
        const int64_t length = result->shape.dim[axis];
        if (length > 1 && count > 0 && strides[axis] == runs[count - 1].stride * runs[count - 1].length)
            runs[count - 1].length *= length;
        else if (length > 1)
            runs[count++] = (__typeof__(runs[0])){length, own, strides[axis], 0};
        own *= length;
    }
    for (int32_t i = 0; i < count && access->offset != 0; i++) {
        runs[i].reach = access->offset / runs[i].own % runs[i].length;
        input->offset += runs[i].reach * runs[i].stride;
    }
    for (int32_t axis = 0; axis < b->shape.rank && count > 0; axis++) {
        const int64_t stride = access->strides[axis];
        int32_t i = count - 1;
        while (i > 0 && runs[i].own > stride)
            i--;
        const int64_t step = i == 0 ? stride : stride / runs[i].own;
        runs[i].reach += step * (b->shape.dim[axis] - 1);
        if (step * runs[i].own != stride || runs[i].reach >= runs[i].length)
            return false;
        input->strides[axis] = step * runs[i].stride;
    }
    return true;
}

/* The axes of the domain along which an access stays in one place. */
static uint32_t repeating_axes(const skf__builder *b, const skf__indexing *access)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < b->shape.rank; axis++)
        axes |= (uint32_t)(b->shape.dim[axis] > 1 && access->strides[axis] == 0) << axis;
    return axes;
}

/* The length of a row that has just these axes, or 0 if they are not the innermost or other rows are in use. */
static int64_t row_length(const skf__builder *b, uint32_t axes)
{
    int64_t length = 1;
    uint32_t left = b->no_rows || (b->row_axes && b->row_axes != axes) ? UINT32_MAX : axes;
    for (int32_t position = b->shape.rank - 1; position >= 0 && left; position--) {
        const int32_t axis = b->order.axis[position];
        if (b->shape.dim[axis] > 1 && !(left >> axis & 1))
            return 0;
        length *= b->shape.dim[axis];
        left &= ~(1U << axis);
    }
    return left || length == 1 || length > SKF__LONGEST_ROW ? 0 : length;
}

static int32_t visit(skf__builder *b, skf__buffer *buffer, const skf__tensor *t, const skf__indexing *access);

static int32_t visit_input(skf__builder *b, const skf__tensor *input, const skf__indexing *access)
{
    return visit(b, input->storage->buffer, input, access);
}

/* Notes a part of a value that is being made, and gives its step. */
static bool take_part(skf__builder *b, skf__value *value, int32_t position, int32_t part, skf__step *step)
{
    const int32_t read = part == FAILED ? FAILED : read_value(b, part);
    value->parts[position] = (int16_t)part;
    step->in[position] = (uint8_t)read;
    return read != FAILED;
}

static bool inline_formula(skf__builder *b, skf__value *value)
{
    const skf__deferred *recipe = value->recipe;
    const int32_t rank = recipe->spec.shape.rank;
    skf__indexing accesses[3] = {{0}};
    for (int32_t i = 0; i < recipe->call.input_count; i++) {
        const skf__tensor *input = recipe->inputs[i];
        int64_t strides[SKF_MAX_RANK];
        for (int32_t axis = 0; input && axis < rank; axis++)
            strides[axis] = skf__broadcast_stride(input, axis, rank);
        accesses[i].offset = input ? input->offset : 0;
        if (input && !follow(b, &recipe->spec, strides, &value->access, &accesses[i]))
            return block_on(b, value->buffer) != FAILED;
    }
    skf__step step = {SKF__STEP_FORMULA, (uint8_t)recipe->formula, .p = recipe->parameters[0],
                      .q = recipe->parameters[1]};
    for (int32_t i = 0; i < recipe->call.input_count; i++) {
        if (recipe->inputs[i] && !take_part(b, value, i, visit_input(b, recipe->inputs[i], &accesses[i]), &step))
            return false;
        const int32_t constant =
            recipe->inputs[i] ? step.in[i] : add_step(b, (skf__step){SKF__STEP_CONSTANT, .p = recipe->constants[i]});
        if (constant == FAILED)
            return false;
        step.in[i] = (uint8_t)constant;
    }
    value->exact = recipe->formula == SKF__FORMULA_COPY ? step.in[0] : add_step(b, step);
    return true;
}

static skf__step reduction_step(skf__step_kind kind, const skf__deferred *recipe)
{
    return (skf__step){kind, .reducer = (uint8_t)recipe->reduction.reducer, .p = recipe->reduction.divisor,
                       .q = recipe->reduction.root};
}

/* The one stride that walks over all of the axes that a recipe reduces, or -1. */
static int64_t reduced_stride(const skf__deferred *recipe, int64_t *length)
{
    const skf__tensor *x = recipe->inputs[0];
    const skf__order order = skf__order_of(x);
    int64_t stride = 0;
    *length = 1;
    for (int32_t position = x->shape.rank - 1; position >= 0; position--) {
        const int32_t axis = order.axis[position];
        if (!(recipe->reduction.reduced >> axis & 1) || x->shape.dim[axis] == 1)
            continue;
        stride = *length == 1 ? x->strides[axis] : stride;
        if (x->strides[axis] != stride * *length)
            return -1;
        *length *= x->shape.dim[axis];
    }
    return stride;
}

/* A reduction whose terms are the domain's rows, one result for each, is found in a sweep of its own. */
static bool inline_reduction(skf__builder *b, skf__value *value, uint32_t axes)
{
    const skf__deferred *recipe = value->recipe;
    const skf__tensor *x = recipe->inputs[0];
    int64_t strides[SKF_MAX_RANK], length, stride = reduced_stride(recipe, &length);
    for (int32_t axis = 0, kept = 0; axis < x->shape.rank; axis++)
        if (!(recipe->reduction.dropped >> axis & 1))
            strides[kept++] = x->strides[axis];
    skf__indexing access = {.offset = x->offset};
    if (stride < 0 || row_length(b, axes) != length || skf__product(&b->shape, 0, b->shape.rank) != x->numel ||
        !follow(b, &recipe->spec, strides, &value->access, &access))
        return block_on(b, value->buffer) != FAILED;
    for (int32_t position = b->shape.rank - 1; position >= 0; position--) {
        const int32_t axis = b->order.axis[position];
        if (axes >> axis & 1) {
            access.strides[axis] = stride;
            stride *= b->shape.dim[axis];
        }
    }
    b->row_axes = axes;
    skf__step step = reduction_step(SKF__STEP_REDUCE, recipe);
    if (!take_part(b, value, 0, visit_input(b, x, &access), &step))
        return false;
    value->exact = add_step(b, step);
    return true;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Cuts the domain into pieces that each lie within one part of a cat. `place` is the position along the cat's axis. */
static bool cut_domain(skf__builder *b, const skf__deferred *cat, const skf__indexing *place)
{
    int32_t axis = -1;
    for (int32_t i = 0; i < b->shape.rank; i++) {
        if (place->strides[i] != 0 && (axis >= 0 || place->strides[i] != 1))
            return false;
        axis = place->strides[i] != 0 ? i : axis;
    }
    if (axis < 0 || (b->whole_axes | b->row_axes) >> axis & 1)
        return false;
    const int64_t length = b->shape.dim[axis];
    int64_t piece = length, run = 1;
    for (int64_t i = 0, end = -place->offset; i < cat->call.input_count; i++) {
        end += cat->cat_lengths[i];
        piece = end > 0 && end < length ? common_divisor(piece, end) : piece;
    }
    for (int32_t position = b->shape.rank - 1; b->order.axis[position] != axis; position--)
        run *= b->shape.dim[b->order.axis[position]];
    if (length / piece > SKF__MOST_PIECES || piece * run < SHORTEST_PIECE)
        return false;
    b->shape.dim[axis] = piece;
    b->whole_axes = UINT32_MAX;
    return true;
}

static bool inline_cat(skf__builder *b, skf__value *value)
{
    const skf__deferred *recipe = value->recipe;
    const int32_t axis = recipe->cat_axis;
    int64_t along[SKF_MAX_RANK] = {0};
    along[axis] = 1;
    skf__indexing place = {0};
    if (!follow(b, &recipe->spec, along, &value->access, &place))
        return block_on(b, value->buffer) != FAILED;
    int64_t start = 0, last = place.offset;
    for (int32_t i = 0; i < b->shape.rank; i++)
        last += place.strides[i] * (b->shape.dim[i] - 1);
    int32_t index = 0;
    for (; start + recipe->cat_lengths[index] <= place.offset; index++)
        start += recipe->cat_lengths[index];
    if (last >= start + recipe->cat_lengths[index]) {
        b->changed = cut_domain(b, recipe, &place);
        b->blocker = b->changed ? NULL : value->buffer;
        return false;
    }
    const skf__tensor *part = recipe->inputs[index];
    if (!part) {
        value->exact = add_step(b, (skf__step){.kind = SKF__STEP_CONSTANT});
        return true;
    }
    skf__indexing access = {.offset = part->offset - start * part->strides[axis]};
    if (!follow(b, &recipe->spec, part->strides, &value->access, &access))
        return block_on(b, value->buffer) != FAILED;
    skf__step read;
    if (!take_part(b, value, 0, visit_input(b, part, &access), &read))
        return false;
    value->exact = read.in[0];
    return true;
}

static int32_t load(skf__builder *b, skf__value value, const skf__tensor *t)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only an output has no window, and it has a recipe */
    const int32_t operand = add_operand(b, b->value_count, t->dtype, &value.access, false);
    value.is_parameter = t->storage->parameter;
    value.exact = operand == FAILED ? FAILED : add_step(b, (skf__step){SKF__STEP_LOAD, .code = (uint8_t)operand});
    return add_value(b, value);
}

/* When the program is full, something is computed before it: the last input of this value that took some room, or else
 * the value itself. */
static int32_t block_on_part(skf__builder *b, const skf__value *value, int32_t first_value)
{
    enum { FEW_VALUES = 6 };
    b->full = true;
    for (int32_t i = 2; i >= 0 && b->value_count - first_value >= FEW_VALUES; i--)
        if (value->parts[i] >= first_value + FEW_VALUES - 1 && b->values[value->parts[i]].recipe)
            return block_on(b, b->values[value->parts[i]].buffer);
    return block_on(b, value->buffer);
}

/* `t` is the window through which a recipe reads the buffer, or NULL for an output. */
static int32_t visit(skf__builder *b, skf__buffer *buffer, const skf__tensor *t, const skf__indexing *access)
{
    const int32_t first_value = b->value_count;
    for (int32_t i = 0; i < first_value; i++)
        if (b->values[i].buffer == buffer && memcmp(&b->values[i].access, access, sizeof *access) == 0)
            return i;
    skf__value value = {buffer, buffer->data ? NULL : (skf__deferred *)buffer->recipe, *access, .parts = {-1, -1, -1}};
    const skf__deferred *recipe = value.recipe;
    if (!recipe)
        return load(b, value, t);
    /* What repeats over the domain would be computed again at each repeat, unless it has one value for each row. */
    const uint32_t repeating = repeating_axes(b, access);
    if (recipe->kind == SKF__RECIPE_KERNEL || (recipe->compute && recipe->compute != b->compute) ||
        (repeating ? !recipe->from_reduction || !row_length(b, repeating) : recipe->kind == SKF__RECIPE_REDUCTION) ||
        skf__has_tuned_kernel(recipe))
        return block_on(b, buffer);
    const bool inlined = recipe->kind == SKF__RECIPE_FORMULA     ? inline_formula(b, &value)
                         : recipe->kind == SKF__RECIPE_REDUCTION ? inline_reduction(b, &value, repeating)
                                                                 : inline_cat(b, &value);
    const int32_t index = inlined ? add_value(b, value) : FAILED;
    return index != FAILED || b->blocker || b->changed ? index : block_on_part(b, &value, first_value);
}

bool skf__store_value(skf__builder *b, int32_t index)
{
    const skf__value *value = &b->values[index];
    const int32_t operand = add_operand(b, index, value->recipe->spec.dtype, &value->access, true);
    return operand != FAILED &&
           add_step(b, (skf__step){SKF__STEP_STORE, (uint8_t)operand, .in = {(uint8_t)value->exact}}) != FAILED;
}

/* The strides of a recipe's result along the axes of its domain. */
static void result_strides(const skf__deferred *recipe, int64_t strides[SKF_MAX_RANK])
{
    const skf__spec *spec = &recipe->spec;
    const bool reduces = recipe->kind == SKF__RECIPE_REDUCTION;
    int64_t own[SKF_MAX_RANK] = {0};
    for (int64_t position = spec->shape.rank - 1, stride = 1; position >= 0; position--) {
        const int32_t axis = spec->order.axis[position];
        own[axis] = spec->shape.dim[axis] > 1 ? stride : 0;
        stride *= spec->shape.dim[axis];
    }
    for (int32_t axis = 0, kept = 0; axis < skf__domain_of(recipe)->rank; axis++)
        strides[axis] = reduces && recipe->reduction.dropped >> axis & 1 ? 0 : own[kept++];
}

/* The access to the piece that starts at `start` along `axis`, of something with these strides. */
static skf__indexing piece_of(const skf__builder *b, int64_t offset, const int64_t *strides, int32_t axis,
                              int64_t start)
{
    skf__indexing access = {.offset = offset + start * strides[axis]};
    for (int32_t i = 0; i < b->shape.rank; i++)
        access.strides[i] = b->shape.dim[i] > 1 ? strides[i] : 0;
    return access;
}

/* A sum over other axes than the rows' ends the program. A short one would need nearly as many totals as terms. */
static bool accumulate(skf__builder *b, skf__value value, const skf__indexing *terms)
{
    const skf__deferred *recipe = value.recipe;
    const skf__tensor *x = recipe->inputs[0];
    if (recipe->reduction.reducer > SKF__REDUCE_SQUARES || recipe->compute != b->compute ||
        x->numel < FEWEST_TERMS * skf__product(&recipe->spec.shape, 0, recipe->spec.shape.rank))
        return false;
    skf__step step = reduction_step(SKF__STEP_ACCUMULATE, recipe);
    if (!take_part(b, &value, 0, visit_input(b, x, terms), &step))
        return false;
    const int32_t operand = add_operand(b, b->value_count, recipe->spec.dtype, &value.access, true);
    step.code = (uint8_t)operand;
    value.exact = operand == FAILED ? FAILED : add_step(b, step);
    value.access.offset = -1; /* no other access can use it */
    return add_value(b, value) != FAILED;
}

static bool add_piece(skf__builder *b, skf__buffer *buffer, int32_t axis, int64_t start)
{
    skf__deferred *recipe = (skf__deferred *)buffer->recipe;
    int64_t strides[SKF_MAX_RANK] = {0};
    result_strides(recipe, strides);
    const skf__indexing access = piece_of(b, 0, strides, axis, start);
    int64_t length;
    if (recipe->kind == SKF__RECIPE_REDUCTION &&
        (!row_length(b, repeating_axes(b, &access)) || reduced_stride(recipe, &length) < 0 ||
         !skf__same_dims(&b->shape, skf__domain_of(recipe)))) {
        const skf__tensor *x = recipe->inputs[0];
        const skf__indexing terms = piece_of(b, x->offset, x->strides, axis, start);
        return accumulate(b, (skf__value){buffer, recipe, access, .parts = {-1, -1, -1}}, &terms);
    }
    const int32_t value = visit(b, buffer, NULL, &access);
    return value != FAILED && skf__store_value(b, value);
}

static bool mark_written(skf__builder *b, const skf__buffer *buffer, int32_t known)
{
    for (int32_t i = 0; i < b->value_count; i++) {
        const skf__value *value = &b->values[i];
        if (value->buffer == buffer) {
            b->values[value->first].written = true;
            b->shared |= i < known;
        }
        for (int32_t k = 0; k < 3 && i >= known; k++)
            b->shared |= value->parts[k] >= 0 && value->parts[k] < known &&
                         !repeating_axes(b, &b->values[value->parts[k]].access);
    }
    return true;
}

bool skf__add_output(skf__builder *b, skf__buffer *buffer)
{
    const skf__deferred *recipe = (const skf__deferred *)buffer->recipe;
    const skf_dims *domain = skf__domain_of(recipe);
    const uint32_t reduced = recipe->kind == SKF__RECIPE_REDUCTION ? recipe->reduction.reduced : 0;
    const int32_t known = b->value_count;
    int32_t axis = 0, cuts = 0;
    for (int32_t i = 0; i < domain->rank; i++) {
        if (domain->dim[i] != b->shape.dim[i]) {
            axis = i;
            cuts++;
        }
    }
    if (domain->rank != b->shape.rank || cuts > 1 ||
        (cuts && (reduced >> axis & 1 || domain->dim[axis] % b->shape.dim[axis] != 0 ||
                  domain->dim[axis] > SKF__MOST_PIECES * b->shape.dim[axis])))
        return false;
    b->whole_axes |= reduced;
    for (int64_t start = 0; start == 0 || (cuts && start < domain->dim[axis]); start += skf__max(b->shape.dim[axis], 1))
        if (!add_piece(b, buffer, axis, start))
            return false;
    return mark_written(b, buffer, known);
}

bool skf__add_part(skf__builder *b, skf__buffer *buffer, int64_t start)
{
    return add_piece(b, buffer, ((const skf__deferred *)buffer->recipe)->cat_axis, start) && mark_written(b, buffer, 0);
}
