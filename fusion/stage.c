/* Decides which ops wait, and gives them their recipes. */
#include "fusion/stage.h"

#include "device/allocator.h"
#include "fusion/due.h"
#include "fusion/patterns.h"

/* No program has room for a longer line of recipes, and this bounds the recursion over them. */
enum { DEEPEST = 48 };

/* A recipe holds its inputs by sharing their buffers. */
static bool can_hold(skf__tensor *const *inputs, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (inputs[i] && !skf__can_share(inputs[i]))
            return false;
    return true;
}

static bool any_input(const skf__call *call, bool (*test)(const skf__tensor *t))
{
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && test(call->inputs[i]))
            return true;
    return false;
}

static bool is_from_reduction(const skf__tensor *t)
{
    return skf__is_deferred(t) && skf__recipe_of(t)->from_reduction;
}

static bool is_elsewhere(const skf__call *call)
{
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !call->inputs[i]->is_scalar && call->inputs[i]->device != call->device)
            return true;
    return false;
}

static bool has_equal_parts(const skf__call *call)
{
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i]->dtype != call->specs[0].dtype || call->inputs[i]->numel == 0)
            return false;
    return call->input_count <= SKF__RECIPE_INPUTS;
}

static const skf__chain_rules *chain_rules(const skf__tensor *t)
{
    const skf__deferred *recipe = skf__pending(t, SKF__FUSE_CHAIN);
    return recipe ? recipe->call.op->chain : NULL;
}

/* The input whose chain the call can join, or -1. */
static int32_t joined_input(const skf__call *call)
{
    for (int32_t i = 0; i < (call->op->formula == SKF__FORMULA_ADD ? 2 : 1); i++) {
        const skf__chain_rules *rules = chain_rules(call->inputs[i]);
        if (rules && can_hold(call->inputs, call->input_count) && rules->accepts(call, i))
            return i;
    }
    return -1;
}

skf__tensor *skf__row_major_copy(const skf__call *call, const skf__tensor *t)
{
    const skf__chain_rules *rules = chain_rules(t);
    return rules ? rules->row_major_copy(call, t) : skf__convert(t, t->dtype, t->device, skf__row_major());
}

/* What already waits is carried on at any size. A norm's kernel and an int8 chain need no program. */
static bool is_too_small_to_start(const skf__call *call)
{
    const skf__fusion_class fusion = call->op->fusion;
    const skf_dims *shape = fusion == SKF__FUSE_REDUCTION ? &call->inputs[0]->shape : &call->specs[0].shape;
    return (fusion == SKF__FUSE_PRODUCT || fusion >= SKF__FUSE_FORMULA) &&
           !skf__is_worth_a_program(call->device, skf__elements_of(shape)) && !any_input(call, skf__is_deferred);
}

static bool should_defer(const skf__call *call)
{
    const skf__fusion_class fusion = call->op->fusion;
    const skf__spec *spec = &call->specs[0];
    if (!skf__is_float(spec->dtype) && (fusion != SKF__FUSE_FORMULA || spec->dtype != SKF_BOOL))
        return false;
    if (fusion != SKF__FUSE_REDUCTION && skf__is_small(&spec->shape))
        return fusion == SKF__FUSE_FORMULA && any_input(call, is_from_reduction) && !is_elsewhere(call) &&
               skf__product(&spec->shape, 0, spec->shape.rank) > 0;
    if (is_too_small_to_start(call))
        return false;
    /* With an input that it cannot hold, a part of a program runs at once, but still takes its deferred inputs along.
     */
    const bool holds = can_hold(call->inputs, call->input_count), gains = holds || any_input(call, skf__is_deferred);
    switch (fusion) {
    case SKF__FUSE_FORMULA:
        return gains && !is_elsewhere(call);
    case SKF__FUSE_REDUCTION:
        return gains && skf__is_float(call->inputs[0]->dtype) && call->inputs[0]->numel >= SKF__FUSION_ELEMENTS;
    case SKF__FUSE_CAT:
        return holds && has_equal_parts(call);
    case SKF__FUSE_CHAIN:
    case SKF__FUSE_PRODUCT:
        return holds;
    case SKF__FUSE_POOL:
        return false;
    default:
        return holds && call->channels_last;
    }
}

static bool defer_kernel(skf__call *call)
{
    /* A norm finds its statistics now, even if it applies them later. */
    if (call->op->fusion == SKF__FUSE_CHANNEL_NORM)
        return skf__force(call->inputs[0]) &&
               skf__attach_recipe(call, (skf__tensor *[]){call->inputs[0], call->outputs[1]}, 2);
    return skf__force_inputs(call) && skf__attach_recipe(call, call->inputs, call->input_count);
}

static bool take_over_writes(const skf__call *call, const skf__thread *self)
{
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && t->storage->buffer->writer && t->storage->buffer->writer != self->id && !skf__force(t))
            return false;
    }
    return true;
}

static bool defer_or_run(skf__call *call)
{
    const skf__fusion_class fusion = call->op->fusion;
    if (skf__is_small(&call->specs[0].shape) ? !should_defer(call) : joined_input(call) < 0 && !should_defer(call))
        return skf__run_now(call);
    if (!skf__make_outputs(call, true, &(bool){false}) ||
        (fusion == SKF__FUSE_CHANNEL_NORM && !(skf__force_inputs(call) && call->op->kernel(call))))
        return false;
    const int32_t joined = joined_input(call);
    if (joined >= 0)
        return chain_rules(call->inputs[joined])->join(call, joined);
    return fusion >= SKF__FUSE_FORMULA ? call->op->kernel(call) : defer_kernel(call);
}

bool skf__defer_or_run(skf__call *call)
{
    skf__thread *self = skf__self();
    if (!take_over_writes(call, self))
        return false;
    skf__enter_fusion(self, false);
    const bool ok = defer_or_run(call);
    skf__leave_fusion(self);
    return ok;
}

/* Computes the inputs that the recipe would not gain from. `spared` has a bit for each that a tuned kernel may take. */
static bool compute_barriers(skf__tensor *const *inputs, int32_t count, uint32_t spared)
{
    for (int32_t i = 0; i < count; i++) {
        const skf__deferred *below = skf__recipe_of(inputs[i]);
        if (below && (below->depth >= DEEPEST || (below->kind == SKF__RECIPE_KERNEL && !(spared >> i & 1))) &&
            !skf__force(inputs[i]))
            return false;
    }
    return true;
}

static skf__deferred *attach_step(skf__call *call, skf__recipe_kind kind, skf__tensor *const *inputs, int32_t count,
                                  skf_dtype compute)
{
    skf__deferred *recipe = skf__attach_recipe(call, inputs, count);
    if (recipe) {
        recipe->base.is_fusible = true;
        recipe->kind = kind;
        recipe->compute = compute;
    }
    return recipe;
}

static bool is_truth(const skf__tensor *t)
{
    return t->dtype == SKF_BOOL || (t->is_scalar && (t->scalar == 0 || t->scalar == 1));
}

static bool lines_up(const skf__tensor *t, const skf__tensor *out)
{
    return t && skf__is_float(t->dtype) && skf__same_layout(t, out);
}

bool skf__defer_formula(skf__call *call, int32_t formula, skf_dtype dtype, const skf__tensor *const *operands,
                        const double *parameters)
{
    skf__tensor *out = call->outputs[0], *inputs[3] = {NULL};
    const int32_t count = skf__formula_inputs(formula);
    bool truths = true, lined_up = true;
    for (int32_t i = 0; i < count; i++) {
        inputs[i] = operands[i]->is_scalar ? NULL : (skf__tensor *)operands[i];
        truths &= is_truth(operands[i]);
        lined_up &= lines_up(inputs[i], out);
    }
    const skf_dtype compute = skf__is_float(dtype) ? skf__compute_dtype(dtype) : SKF_DEFAULT_DTYPE;
    if (!compute && !(truths && out->dtype == SKF_BOOL)) /* neither compute type holds every integer */
        return skf__buffer_allocate(out->storage->buffer) && skf__map(formula, dtype, out, operands, parameters);
    uint32_t spared = 0;
    if ((lined_up && !skf__prepare_pattern(formula, parameters != NULL, inputs, out, &spared)) ||
        !compute_barriers(inputs, count, spared))
        return false;
    skf__deferred *recipe = attach_step(call, SKF__RECIPE_FORMULA, inputs, count, compute);
    if (!recipe)
        return false;
    recipe->formula = formula;
    recipe->lined_up = lined_up;
    for (int32_t i = 0; i < 2 && parameters; i++)
        recipe->parameters[i] = parameters[i];
    for (int32_t i = 0; i < count; i++) {
        recipe->constants[i] = inputs[i] ? 0 : operands[i]->scalar;
        recipe->from_reduction |= inputs[i] && inputs[i]->numel == out->numel && is_from_reduction(inputs[i]);
    }
    const skf__deferred *norm =
        skf__is_activation(formula) && spared ? skf__pending(inputs[0], SKF__FUSE_CHANNEL_NORM) : NULL;
    if (norm && call->recorded)
        recipe->coefficients = skf__retain(norm->inputs[1]);
    return can_hold(inputs, count) || skf__force(out);
}

bool skf__apply_copy(skf__call *call, const skf__tensor *source)
{
    const skf__tensor *out = call->outputs[0];
    if (!skf__is_deferred(out))
        return skf__copy(out, source);
    /* The compute type holds the source exactly, or else is the result's, so that a value is rounded once. */
    const skf_dtype from = source->is_scalar ? SKF_DEFAULT_DTYPE : source->dtype;
    const skf_dtype dtype = from == SKF_F64 || !skf__is_float(out->dtype) ? (from ? from : SKF_F64) : out->dtype;
    return skf__defer_formula(call, SKF__FORMULA_COPY, dtype, &source, NULL);
}

bool skf__defer_reduction(skf__call *call, const skf__reduction *reduction)
{
    skf__deferred *recipe =
        compute_barriers(call->inputs, 1, 0)
            ? attach_step(call, SKF__RECIPE_REDUCTION, call->inputs, 1, skf__compute_dtype(call->inputs[0]->dtype))
            : NULL;
    if (!recipe)
        return false;
    recipe->reduction = *reduction;
    recipe->from_reduction = true;
    return can_hold(call->inputs, 1) ? skf__make_due(call->outputs[0]->storage->buffer, false)
                                     : skf__force(call->outputs[0]);
}

bool skf__defer_cat(skf__call *call, int32_t axis, skf__tensor *const *parts, const int64_t *lengths, int32_t count)
{
    skf__deferred *recipe = compute_barriers(parts, count, 0) ? attach_step(call, SKF__RECIPE_CAT, parts, count,
                                                                            skf__compute_dtype(call->outputs[0]->dtype))
                                                              : NULL;
    if (recipe) {
        recipe->cat_axis = axis;
        memcpy(recipe->cat_lengths, lengths, (size_t)count * sizeof *lengths);
    }
    return recipe != NULL;
}

/* Optimizers and collectives read gradients without the dispatcher. */
static bool can_wait_for_write(const skf__tensor *target)
{
    return skf__is_worth_a_program(target->device, target->numel) && skf__is_float(target->dtype) &&
           skf__is_whole(target) && skf__can_donate(target->storage->buffer) && !target->storage->is_gradient;
}

bool skf__can_defer_write(const skf__call *call)
{
    return call->op->fusion == SKF__FUSE_FORMULA && skf__is_fusing(call->flags) &&
           can_wait_for_write(call->inputs[0]) && can_hold(call->inputs, call->input_count);
}

/* Once a later write has replaced it, a value is a temporary like any other. */
static void supersede(skf__buffer *old)
{
    if (!old->data && old->writer) {
        skf__cancel_due(old);
        old->writer = 0;
    }
}

static bool adopt(skf__tensor *target, const skf__tensor *value, const char *who)
{
    skf__buffer *buffer = value->storage->buffer;
    if (!buffer->data && !skf__make_due(buffer, true))
        return false;
    buffer->writer = buffer->data ? 0 : skf__self()->id;
    skf__replace_buffer(target, buffer, who);
    return true;
}

static bool defer_write(skf__call *call)
{
    skf__tensor *target = call->inputs[0];
    skf__buffer *old = target->storage->buffer;
    const bool was_pending = !old->data && old->writer;
    call->outputs[0] = skf__empty_deferred(&target->shape, target->dtype, target->device, skf__order_of(target));
    if (!call->outputs[0])
        return false;
    supersede(old);
    if (call->op->kernel(call) && adopt(target, call->outputs[0], call->op->name))
        return true;
    if (was_pending && !old->data && skf__make_due(old, true))
        old->writer = skf__self()->id;
    return false;
}

bool skf__defer_write(skf__call *call)
{
    skf__thread *self = skf__self();
    if (!skf__may_write(call->inputs[0], call->op->name) || !take_over_writes(call, self))
        return false;
    skf__enter_fusion(self, true);
    const bool ok = defer_write(call);
    skf__leave_fusion(self);
    return ok;
}

bool skf__overwrite_later(skf__tensor *target, const skf__tensor *value, const char *who)
{
    if (!skf__is_fusible(value) || !can_wait_for_write(target) || !skf__is_whole(value) ||
        !skf__same_layout(target, value))
        return skf__overwrite(target, value, who);
    if (!skf__may_write(target, who))
        return false;
    skf__thread *self = skf__self();
    skf__buffer *old = target->storage->buffer;
    skf__note_read(value->storage);
    skf__enter_fusion(self, true);
    skf__ref(&old->refs);
    const bool ok = adopt(target, value, who);
    if (ok)
        supersede(old);
    skf__buffer_release(old);
    skf__leave_fusion(self);
    return ok;
}
