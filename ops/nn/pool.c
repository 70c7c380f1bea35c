/* Max and average pooling: plain, adaptive and global. */
#include "ops/nn/pool.h"

#include "fusion/patterns.h"
#include "ops/dispatch/dispatch.h"
#include "ops/dispatch/table.h"
#include "ops/nn/window.h"

enum { Y, TAPS, POSITIONS, OUTPUTS };

static bool adaptive_window(const skf__call *call, const int64_t *sizes, int32_t rank, skf__window *window)
{
    const skf_dims *shape = &call->inputs[0]->shape;
    window->rank = rank;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++) {
        const int32_t own = i - (SKF__WINDOW_AXES - rank);
        const int64_t input = own < 0 ? 1 : shape->dim[2 + own], output = own < 0 ? 1 : sizes[own];
        int64_t product;
        if (__builtin_mul_overflow(input + 1, output + 1, &product))
            return skf__fail(SKF_ELIMIT, call->op->name, "input %s is too long for that output size",
                             SKF__DIMS_TEXT(shape));
        const int64_t longest = skf__min(skf__ceil_div(input, output) + (input % output != 0), input);
        window->axis[i] = (skf__window_axis){input, output, longest, .stride = 1, .dilation = 1};
    }
    return true;
}

static bool resolve_window(const skf__call *call, int32_t rank, skf__pool_attrs *attrs)
{
    const char *who = call->op->name;
    const skf_pool_options *options = &attrs->options;
    const skf__per_axis given = {options->kernel, options->kernels};
    int64_t kernel[SKF__WINDOW_AXES];
    if (attrs->pooling.adaptive)
        return skf__resolve_per_axis(given, rank, 1, who, "size", kernel) &&
               adaptive_window(call, kernel, rank, &attrs->pooling.window);
    const skf__window_options window = {SKF__WINDOW_OPTIONS(options), .ceil_mode = options->ceil_mode,
                                        .stride_is_kernel = true};
    return skf__resolve_kernel(given, rank, who, kernel) &&
           skf__resolve_window(&window, &call->inputs[0]->shape, kernel, who, &attrs->pooling.window);
}

static bool pool_infer(skf__call *call)
{
    skf__pool_attrs *attrs = call->attrs;
    skf__pooling *pooling = &attrs->pooling;
    const skf__tensor *x = call->inputs[0];
    const int32_t rank = x->shape.rank - 2;
    if (rank < 1 || rank > SKF__WINDOW_AXES || (attrs->rank && rank != attrs->rank))
        return skf__fail(SKF_ESHAPE, call->op->name, "input %s needs a batch axis, a channel axis and %s",
                         SKF__DIMS_TEXT(&x->shape),
                         (const char *[]){"one to three spatial axes", "one spatial axis", "two spatial axes",
                                          "three spatial axes"}[attrs->rank]);
    if (skf__product(&x->shape, 2, x->shape.rank) == 0)
        return skf__fail(SKF_ESHAPE, call->op->name, "input %s has an empty spatial axis", SKF__DIMS_TEXT(&x->shape));
    if (!skf__check_float(call, 0, "the input") || !resolve_window(call, rank, attrs))
        return false;
    const skf__window_axis *axis = pooling->window.axis;
    if ((double)axis[0].kernel * (double)axis[1].kernel * (double)axis[2].kernel > (pooling->max ? INT32_MAX : 0x1p60))
        return skf__fail(SKF_ELIMIT, call->op->name, "the window has more than 2^%d cells", pooling->max ? 31 : 60);
    pooling->dtype = x->dtype;
    pooling->batch = x->shape.dim[0];
    pooling->channels = x->shape.dim[1];
    const skf_dims shape = skf__window_output_shape(&pooling->window, pooling->batch, pooling->channels);
    if (pooling->max && call->recorded)
        skf__set_output(call, TAPS, &shape, skf__small_taps(pooling) ? SKF_U8 : SKF_I32);
    if (attrs->positions)
        skf__set_output(call, POSITIONS, &shape, SKF_I64);
    return skf__check_shape(&shape, call->op->name) && skf__set_output(call, Y, &shape, x->dtype);
}

/* The call's geometry as the kernels take it. */
static skf__pooling kernel_pooling(const skf__call *call)
{
    skf__pooling pooling = *(const skf__pooling *)call->attrs;
    if (!call->channels_last) {
        pooling.batch *= pooling.channels;
        pooling.channels = 1;
    }
    return pooling;
}

static bool pool_kernel(skf__call *call)
{
    const skf__tensor *x = call->inputs[0];
    skf__pool_args args = {kernel_pooling(call), .y = skf__access(call->outputs[Y]),
                           .taps = skf__access(call->outputs[TAPS]),
                           .positions = skf__access(call->outputs[POSITIONS])};
    const skf__grid *grid = &args.x.grid;
    if (!skf__match_normed(x, &args.x) || grid->channels != args.pooling.channels ||
        (grid->samples != 1 && grid->samples != args.pooling.batch)) {
        if (!skf__force(x))
            return false;
        args.x = (skf__normed){.terms = {{skf__access(x), NULL}}};
    }
    return SKF__RUN(call->device, pool, &args);
}

/* For given taps a pool is linear. These two ops, with a skf__pooling as attrs, are that map and its transpose, and so
 * each is the other's gradient. */

static bool gather_infer(skf__call *call)
{
    const skf__pooling *pooling = call->attrs;
    const skf_dims shape = skf__window_output_shape(&pooling->window, pooling->batch, pooling->channels);
    return skf__set_output(call, 0, &shape, pooling->dtype);
}

static bool gather_kernel(skf__call *call)
{
    const skf__pool_args args = {kernel_pooling(call),
                                 {.terms = {{skf__access(call->inputs[0]), NULL}}},
                                 skf__access(call->outputs[0]),
                                 skf__access(call->inputs[1]),
                                 .follow_taps = call->inputs[1] != NULL};
    return SKF__RUN(call->device, pool, &args);
}

static bool spread_infer(skf__call *call)
{
    const skf__pooling *pooling = call->attrs;
    const skf_dims shape = skf__window_input_shape(&pooling->window, pooling->batch, pooling->channels);
    return skf__set_output(call, 0, &shape, pooling->dtype);
}

static bool spread_kernel(skf__call *call)
{
    const skf__pool_backward_args args = {kernel_pooling(call), skf__access(call->inputs[0]),
                                          skf__access(call->inputs[1]), skf__access(call->outputs[0])};
    return SKF__RUN(call->device, pool_backward, &args);
}

static void gather_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);
static void spread_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);

#define LINEAR_OP(op_name, way)                                                                                  \
    .name = op_name, .attrs_size = sizeof(skf__pooling), .amp = SKF__AMP_NONE, .layout = SKF__LAYOUT_HEAVY,      \
    .optional = SKF__IN(1), .activations = SKF__IN(0) | SKF__IN(1), .needs = {SKF__IN(1)}, .infer = way##_infer, \
    .kernel = way##_kernel, .backward = way##_backward
static const skf__op gather_op = {LINEAR_OP("pool_backward_backward", gather)};
static const skf__op spread_op = {LINEAR_OP("pool_backward", spread), .fusion = SKF__FUSE_POOL_BACKWARD};

static void gather_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = SKF__APPLY(&spread_op, pass->node->attrs, grad, skf__saved(pass, 1));
}

static void spread_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = SKF__APPLY(&gather_op, pass->node->attrs, grad, skf__saved(pass, 1));
}

static void pool_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = SKF__APPLY(&spread_op, pass->node->attrs, grad, skf__saved_output(pass, TAPS));
}

static skf_tensor pool(const skf__op *op, skf_tensor x, skf__pool_attrs *attrs)
{
    SKF__BLAME(op->name);
    skf_tensor *indices = attrs->options.indices, outputs[OUTPUTS];
    const skf_data_format format = attrs->options.data_format;
    attrs->options.indices = NULL;
    attrs->positions = indices != NULL;
    attrs->pooling.exclude_padding = attrs->options.exclude_padding;
    if (indices && !attrs->pooling.max) {
        skf__raise(SKF_EINVAL, op->name, "an average has no indices");
        return *indices = SKF__POISON;
    }
    const skf_scope scope = skf_scope_begin();
    x = skf__from_format(x, format, op->name);
    skf__dispatch(op, &x, 1, attrs, outputs, OUTPUTS);
    if (indices)
        *indices = skf_escape(skf__to_format(outputs[POSITIONS], format));
    return skf__scope_return(scope,
                             indices && skf__is_poison(*indices) ? SKF__POISON : skf__to_format(outputs[Y], format));
}

static skf_tensor plain_pool(const skf__op *op, int32_t rank, bool max, skf_tensor x, const skf_pool_options *options)
{
    skf__pool_attrs attrs = {.pooling = {.max = max}, .rank = rank};
    if (!SKF__COPY_OPTIONS(&attrs.options, options, op->name))
        return SKF__POISON;
    return pool(op, x, &attrs);
}

bool skf__check_no_size(const skf_adaptive_pool_options *options, const char *who)
{
    return !(options->size || options->sizes[0] || options->sizes[1] || options->sizes[2]) ||
           skf__fail(SKF_EINVAL, who, "a global pool takes no size; use an adaptive one");
}

static skf_tensor adaptive_pool(const skf__op *op, int32_t rank, bool max, skf_tensor x,
                                const skf_adaptive_pool_options *options)
{
    options = SKF__READ_OPTIONS(options, op->name);
    if (!options || (rank == 0 && !skf__check_no_size(options, op->name)))
        return SKF__POISON;
    skf__pool_attrs attrs = {
        .pooling = {.adaptive = true, .max = max},
        .rank = rank,
        .options = {.kernel = options->size, .data_format = options->data_format, .indices = options->indices}};
    memcpy(attrs.options.kernels, options->sizes, sizeof options->sizes);
    return pool(op, x, &attrs);
}

/* X(name, how, options, spatial axes, max) */
#define RANKS(X, stem, how, Options, max) \
    X(stem##1d, how, Options, 1, max) X(stem##2d, how, Options, 2, max) X(stem##3d, how, Options, 3, max)
#define POOLS(X)                                                            \
    RANKS(X, max_pool, plain, skf_pool_options, true)                       \
    RANKS(X, avg_pool, plain, skf_pool_options, false)                      \
    RANKS(X, adaptive_max_pool, adaptive, skf_adaptive_pool_options, true)  \
    RANKS(X, adaptive_avg_pool, adaptive, skf_adaptive_pool_options, false) \
    X(global_max_pool, adaptive, skf_adaptive_pool_options, 0, true)        \
    X(global_avg_pool, adaptive, skf_adaptive_pool_options, 0, false)

#define DEFINE(call, how, Options, rank, max)                                \
    static const skf__op call##_op = {.name = #call,                         \
                                      .attrs_size = sizeof(skf__pool_attrs), \
                                      .layout = SKF__LAYOUT_HEAVY,           \
                                      .fusion = SKF__FUSE_POOL,              \
                                      .absorbs = SKF__IN(0),                 \
                                      .needs = {(max) ? SKF__OUT(TAPS) : 0}, \
                                      .infer = pool_infer,                   \
                                      .kernel = pool_kernel,                 \
                                      .backward = pool_backward};            \
    skf_tensor skf_##call##_with(skf_tensor x, const Options *options)       \
    {                                                                        \
        return how##_pool(&call##_op, rank, max, x, options);                \
    }
POOLS(DEFINE)

#define LISTED(call, ...) &call##_op,
const skf__op *const skf__ops_pool[] = {POOLS(LISTED) NULL};
