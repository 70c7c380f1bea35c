/* Lengthening and running chains. */
#include "quantize/chain.h"

#include "core/memory.h"
#include "device/data.h"
#include "device/kernels/pool.h"
#include "fusion/observe.h"
#include "fusion/recipe.h"

enum { FORK_CALLS = 100 };

void skf__int8_weight_release(skf__int8_weight *weight)
{
    if (!weight || !skf__unref(&weight->refs))
        return;
    skf__release(weight->source);
    skf__release(weight->integers);
    skf__release(weight->scales);
    skf__kept_weights_clear(&weight->kept);
    skf__free(weight);
}

skf__chain skf__start_chain(skf__int8_weight *weight, const skf__conv_args *geometry, const skf__quantized *x)
{
    skf__chain chain = {weight, {*geometry, &weight->kept, x->scale, .step_count = 1}, .longest = INT32_MAX};
    chain.args.conv.dtype = x->negative ? SKF_I8 : SKF_U8;
    if (__atomic_load_n(&weight->fork_calls, __ATOMIC_RELAXED) > 0) {
        __atomic_fetch_sub(&weight->fork_calls, 1, __ATOMIC_RELAXED);
        chain.longest = __atomic_load_n(&weight->fork, __ATOMIC_RELAXED);
    }
    return chain;
}

static skf__tensor *retain(skf__tensor *t)
{
    return t ? skf__retain(t) : NULL;
}

void skf__chain_retain(void *pointer)
{
    const skf__chain *chain = pointer;
    if (chain->weight)
        skf__ref(&chain->weight->refs);
    for (int32_t i = 0; i < SKF__INT8_STEPS; i++) {
        retain(chain->coefficients[i]);
        retain(chain->addends[i]);
    }
    retain(chain->result.bytes);
}

void skf__chain_release(void *pointer)
{
    const skf__chain *chain = pointer;
    skf__int8_weight_release(chain->weight);
    for (int32_t i = 0; i < SKF__INT8_STEPS; i++) {
        skf__release(chain->coefficients[i]);
        skf__release(chain->addends[i]);
    }
    skf__release(chain->result.bytes);
}

static bool run(const skf__call *call, skf__int8_values result, uint32_t *seen)
{
    const skf__chain *chain = call->attrs;
    skf__int8_args args = chain->args;
    *(args.conv.pass == SKF__CONV_FORWARD ? &args.conv.x : &args.conv.y) = skf__access(call->inputs[0]);
    args.conv.w = skf__access(chain->weight->integers);
    args.conv.bias = skf__access(call->inputs[1]);
    args.weight_scales = skf__access(chain->weight->scales);
    for (int32_t i = 0; i < args.step_count; i++) {
        args.steps[i].coefficients = skf__access(chain->coefficients[i]);
        args.steps[i].addend.data = skf__access(chain->addends[i]);
    }
    args.result = result;
    args.seen = seen;
    return SKF__RUN(call->device, int8, &args);
}

bool skf__chain_kernel(skf__call *call)
{
    const skf__chain *chain = call->attrs;
    const skf__tensor *out = call->outputs[0];
    if (!chain->weight) {
        const skf__dequantize_args args = {
            {skf__access(chain->result.bytes), chain->result.scale}, skf__access(out), out->numel};
        return SKF__RUN(call->device, dequantize, &args);
    }
    if (chain->taken) {
        __atomic_store_n(&chain->weight->fork, chain->length, __ATOMIC_RELAXED);
        __atomic_store_n(&chain->weight->fork_calls, FORK_CALLS, __ATOMIC_RELAXED);
    }
    return run(call, (skf__int8_values){skf__access(out), 0}, &(uint32_t){0});
}

static skf__chain *chain_of(const skf__tensor *t)
{
    const skf__deferred *recipe = skf__pending(t, SKF__FUSE_CHAIN);
    return recipe ? recipe->call.attrs : NULL;
}

static bool is_free(const skf__chain *chain)
{
    return chain && chain->weight && !chain->taken && chain->length < chain->longest;
}

/* The parts of a step, in their order. */
typedef enum { NORM, ADDEND, ACTIVATION } part;

/* The step that has room for this part after all that the chain has, or SKF__INT8_STEPS. */
static int32_t step_for(const skf__chain *chain, part wanted)
{
    const int32_t last = chain->args.step_count - 1;
    return last + (chain->args.steps[last].activation || (wanted <= ADDEND && chain->addends[last]) ||
                   (wanted == NORM && chain->coefficients[last]));
}

static int64_t channels_of(const skf__chain *chain)
{
    const skf__conv_args *conv = &chain->args.conv;
    return conv->pass == SKF__CONV_FORWARD ? conv->out_channels : conv->in_channels;
}

/* Whether the largest value of a window comes from its largest sum or from its smallest. */
static bool is_monotonic(const skf__chain *chain)
{
    for (int32_t i = 0; i < chain->args.step_count; i++) {
        const skf__int8_step *step = &chain->args.steps[i];
        const bool rises = step->activation == SKF__FORMULA_RELU || step->activation == SKF__FORMULA_RELU6 ||
                           (step->activation == SKF__FORMULA_LEAKY_RELU && step->parameter >= 0);
        if (chain->addends[i] || (step->activation && !rises))
            return false;
        const float *coefficients = skf__access(chain->coefficients[i]);
        for (int64_t at = 0; coefficients && at < chain->coefficients[i]->numel; at++)
            if (!isfinite(coefficients[at]))
                return false;
    }
    return true;
}

static bool takes_pool(const skf__chain *chain, const skf__call *call)
{
    const skf__pooling *pooling = call->attrs;
    for (int32_t i = 1; i < call->output_count; i++)
        if (call->specs[i].dtype != SKF_DEFAULT_DTYPE)
            return false;
    for (const skf__window_axis *axis = pooling->window.axis; axis < pooling->window.axis + SKF__WINDOW_AXES; axis++)
        if (axis->dilation > 1 || axis->before >= axis->kernel || skf__window_overhang(axis) >= axis->kernel)
            return false;
    return pooling->max && !pooling->adaptive && !chain->args.pool.rank && pooling->batch == chain->args.conv.batch &&
           pooling->window.axis[0].kernel * pooling->window.axis[1].kernel <= SKF__INT8_POOL_LINES &&
           is_monotonic(chain);
}

static bool lines_up(const skf__call *call, const skf__tensor *t)
{
    return t->dtype == SKF_F32 && skf__same_dims(&t->shape, &call->specs[0].shape) &&
           skf__is_in_order(t, call->specs[0].order);
}

static bool accepts(const skf__call *call, int32_t input)
{
    const skf__tensor *t = call->inputs[input];
    const skf__chain *chain = chain_of(t);
    if (!is_free(chain) || chain->args.plane || call->recorded || call->specs[0].dtype != SKF_F32)
        return false;
    const bool by_channel = call->channels_last && t->shape.dim[1] == channels_of(chain);
    switch (call->op->fusion) {
    case SKF__FUSE_CHANNEL_NORM: /* its kernel has computed the input by now, unless the statistics are fixed */
        return by_channel && step_for(chain, NORM) < SKF__INT8_STEPS;
    case SKF__FUSE_FORMULA:
        if (call->op->formula != SKF__FORMULA_ADD)
            return skf__is_activation(call->op->formula) && lines_up(call, t) &&
                   step_for(chain, ACTIVATION) < SKF__INT8_STEPS;
        return lines_up(call, t) && lines_up(call, call->inputs[!input]) &&
               t->storage->buffer != call->inputs[!input]->storage->buffer && step_for(chain, ADDEND) < SKF__INT8_STEPS;
    case SKF__FUSE_POOL:
        return by_channel && takes_pool(chain, call);
    default:
        return false;
    }
}

/* A new reference to what a sum's other operand is made of: its bytes, if it is nothing else. */
static skf__tensor *addend_of(const skf__tensor *t, float *scale)
{
    const skf__chain *chain = chain_of(t);
    if (!chain || chain->weight)
        return skf__force(t) ? skf__snapshot(t) : NULL;
    *scale = chain->result.scale;
    return skf__retain(chain->result.bytes);
}

/* Gives `out` a recipe like t's, whose chain this one continues. */
static bool attach(const skf__tensor *t, skf__chain *chain, skf__tensor *out, skf__spec *spec)
{
    const skf__deferred *shorter = skf__pending(t, SKF__FUSE_CHAIN);
    chain_of(t)->taken = true;
    chain->length++;
    skf__call longer = shorter->call;
    longer.attrs = chain;
    longer.specs = spec;
    longer.outputs = &out;
    return skf__attach_recipe(&longer, shorter->inputs, longer.input_count) != NULL;
}

static bool join(const skf__call *call, int32_t input)
{
    const skf__fusion_class fusion = call->op->fusion;
    skf__chain chain = *chain_of(call->inputs[input]);
    SKF__OWNED skf__tensor *addend = NULL;
    if (fusion == SKF__FUSE_POOL) {
        chain.args.pool = ((const skf__pooling *)call->attrs)->window;
    } else {
        const int32_t index = step_for(&chain, fusion == SKF__FUSE_CHANNEL_NORM        ? NORM
                                               : call->op->formula == SKF__FORMULA_ADD ? ADDEND
                                                                                       : ACTIVATION);
        skf__int8_step *step = &chain.args.steps[index];
        chain.args.step_count = index + 1;
        if (fusion == SKF__FUSE_CHANNEL_NORM) {
            chain.coefficients[index] = call->outputs[1];
            step->after_pool = chain.args.pool.rank > 0;
        } else if (call->op->formula == SKF__FORMULA_ADD) {
            chain.addends[index] = addend = addend_of(call->inputs[!input], &step->addend.scale);
            if (!addend)
                return false;
        } else {
            step->activation = call->op->formula;
            step->parameter = call->op->attrs_size ? *(const double *)call->attrs : 0;
        }
    }
    return attach(call->inputs[input], &chain, call->outputs[0], &call->specs[0]);
}

static skf__tensor *row_major_copy(const skf__call *call, const skf__tensor *t)
{
    const skf__chain *shorter = chain_of(t);
    if (!is_free(shorter) || shorter->args.plane || !skf__is_fusing(call->flags) || t->shape.rank < 3 ||
        t->shape.dim[1] != channels_of(shorter) || !skf__is_in_order(t, skf__channels_last(t->shape.rank)))
        return skf__convert(t, t->dtype, t->device, skf__row_major());
    skf__chain chain = *shorter;
    chain.args.plane = skf__product(&t->shape, 2, t->shape.rank);
    skf__spec spec = {t->shape, SKF_F32, skf__row_major(), true};
    SKF__OWNED skf__tensor *copy = skf__empty_deferred(&spec.shape, spec.dtype, t->device, spec.order);
    return copy && attach(t, &chain, copy, &spec) ? skf__retain(copy) : NULL;
}

const skf__chain_rules skf__int8_chain_rules = {accepts, join, row_major_copy};

bool skf__quantize(const skf__tensor *t, skf__quantized *x)
{
    skf__chain *chain = chain_of(t);
    if (chain && chain->result.bytes && chain->result.scale == x->scale) {
        *x = chain->result;
        return skf__retain(x->bytes);
    }
    const bool fuses = is_free(chain);
    SKF__OWNED skf__tensor *bytes = fuses || skf__force(t) ? skf__empty(&(skf_dims){{t->numel + SKF__INT8_SLACK}, 1},
                                                                        SKF_I8, t->device, skf__row_major())
                                                           : NULL;
    if (!bytes)
        return false;
    const skf__int8_values values = {skf__access(bytes), x->scale};
    memset((int8_t *)values.data + t->numel, 0, SKF__INT8_SLACK);
    uint32_t seen = 0;
    if (fuses) {
        const skf__call *call = &skf__pending(t, SKF__FUSE_CHAIN)->call;
        SKF__OBSERVE(recipe, skf__recipe_of(t));
        if (!run(call, values, &seen))
            return false;
    } else if (!SKF__RUN(t->device, quantize, (&(skf__quantize_args){skf__access(t), values, t->numel, &seen}))) {
        return false;
    }
    x->bytes = seen & SKF__SAW_NAN ? NULL : skf__retain(bytes);
    x->negative = seen & SKF__SAW_NEGATIVE;
    if (fuses && x->bytes) {
        chain->taken = true;
        chain->result = *x;
        skf__retain(bytes);
    }
    return true;
}
