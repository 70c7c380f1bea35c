/* Convolutions. There are three kernels, and the derivative of each is made of the other two. */
#include "ops/nn/conv.h"

#include "device/kernels/conv.h"
#include "ops/dispatch/table.h"
#include "ops/linalg/product.h"

#include <inttypes.h>

typedef struct {
    skf__conv_attrs conv;
    skf__order order; /* of the result */
} weight_gradient_attrs;

static const skf__op output_gradient_op, input_gradient_op, weight_gradient_op;

static bool check_dtypes(const skf__call *call)
{
    return skf__check_float(call, 0, "input") &&
           skf__check_same_dtype(call, (const char *const[]){"input", "weight", "bias"}, 3);
}

static bool infer_plain(skf__call *call)
{
    const skf__conv_attrs *attrs = call->attrs;
    const int64_t channels = call->inputs[1]->shape.dim[0];
    const skf_dims shape = skf__window_output_shape(&attrs->window, call->inputs[0]->shape.dim[0], channels);
    return check_dtypes(call) && skf__check_bias(call, channels) &&
           skf__set_output(call, 0, &shape, call->inputs[0]->dtype);
}

static bool infer_transposed(skf__call *call)
{
    const skf__conv_attrs *attrs = call->attrs;
    int64_t channels;
    if (__builtin_mul_overflow(call->inputs[1]->shape.dim[1], attrs->groups, &channels))
        return skf__fail(SKF_ELIMIT, call->op->name, "the result would have too many channels");
    const skf_dims shape = skf__window_input_shape(&attrs->window, call->inputs[0]->shape.dim[0], channels);
    return check_dtypes(call) && skf__check_bias(call, channels) &&
           skf__set_output(call, 0, &shape, call->inputs[0]->dtype);
}

static bool infer_weight_gradient(skf__call *call)
{
    const weight_gradient_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0], *y = call->inputs[1];
    skf_dims shape = {{y->shape.dim[1], x->shape.dim[1] / attrs->conv.groups}, x->shape.rank};
    for (int32_t i = 0; i < attrs->conv.window.rank; i++)
        shape.dim[2 + i] = skf__window_at(&attrs->conv.window, i)->kernel;
    return check_dtypes(call) && skf__set_output(call, 0, &shape, x->dtype) && skf__set_order(call, 0, attrs->order);
}

static skf__order order_of_call(const skf__call *call)
{
    return call->channels_last ? skf__channels_last(call->inputs[0]->shape.rank) : skf__row_major();
}

static bool run(const skf__call *call, skf__conv_pass pass, const skf__tensor *x, const skf__tensor *w,
                const skf__tensor *y, const skf__tensor *bias)
{
    const skf__conv_attrs *attrs = call->attrs;
    const skf__conv_args args = {.pass = pass,
                                 .dtype = x->dtype,
                                 .channels_last = call->channels_last,
                                 .direct = attrs->direct,
                                 .flags = call->flags,
                                 .batch = x->shape.dim[0],
                                 .groups = attrs->groups,
                                 .in_channels = x->shape.dim[1],
                                 .out_channels = y->shape.dim[1],
                                 .window = attrs->window,
                                 .x = skf__access(x),
                                 .w = skf__access(w),
                                 .y = skf__access(y),
                                 .bias = skf__access(bias),
                                 .epilogue = call->epilogue};
    return SKF__RUN(call->device, conv, &args);
}

static bool apply_weight(const skf__call *call, skf__conv_pass pass)
{
    const skf__tensor *in = call->inputs[0], *out = call->outputs[0];
    skf__tensor *given_bias = call->input_count > 2 ? call->inputs[2] : NULL;
    if (in->numel == 0)
        return skf__fill_empty_product(call, given_bias, 1);
    SKF__OWNED skf__tensor *w = skf__packed(call->inputs[1], order_of_call(call));
    SKF__OWNED skf__tensor *bias = skf__packed(given_bias, skf__row_major());
    const bool forward = pass == SKF__CONV_FORWARD;
    return w && (bias || !given_bias) && run(call, pass, forward ? in : out, w, forward ? out : in, bias);
}

static bool plain_kernel(skf__call *call)
{
    return apply_weight(call, SKF__CONV_FORWARD);
}

static bool transposed_kernel(skf__call *call)
{
    return apply_weight(call, SKF__CONV_INPUT_GRADIENT);
}

static bool weight_gradient_kernel(skf__call *call)
{
    skf__tensor *x = call->inputs[0], *y = call->inputs[1], *out = call->outputs[0];
    if (x->numel == 0)
        return skf__fill(out, 0);
    SKF__OWNED skf__tensor *w = skf__room_for(out, order_of_call(call));
    return w && run(call, SKF__CONV_WEIGHT_GRADIENT, x, w, y, NULL) && (w == out || skf__copy(out, w));
}

static skf_tensor apply_like(const skf__op *op, const skf__backward *pass, skf_tensor activation, skf_tensor weight)
{
    skf__conv_attrs attrs = *(const skf__conv_attrs *)skf__attrs(pass);
    return SKF__APPLY(op, &attrs, activation, weight);
}

static void backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads, bool transposed)
{
    const skf__conv_attrs *attrs = skf__attrs(pass);
    if (skf__wants(pass, 2)) {
        skf_dims axes = {{0}, attrs->window.rank + 1};
        for (int32_t i = 1; i < axes.rank; i++)
            axes.dim[i] = i + 1;
        input_grads[2] = skf_sum(grad, .axes = axes);
    }
    /* The input's gradient comes last, so that it is still in the cache for the next node. */
    if (skf__wants(pass, 1)) {
        weight_gradient_attrs wanted = {*attrs, skf__input_port(pass, 1)->order};
        const skf_tensor in = skf__saved(pass, 0);
        input_grads[1] = SKF__APPLY(&weight_gradient_op, &wanted, transposed ? grad : in, transposed ? in : grad);
    }
    if (skf__wants(pass, 0))
        input_grads[0] =
            apply_like(transposed ? &output_gradient_op : &input_gradient_op, pass, grad, skf__saved(pass, 1));
}

static void plain_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    backward(pass, grad, input_grads, false);
}

static void transposed_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    backward(pass, grad, input_grads, true);
}

static void weight_gradient_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = apply_like(&input_gradient_op, pass, skf__saved(pass, 1), grad);
    if (skf__wants(pass, 1))
        input_grads[1] = apply_like(&output_gradient_op, pass, skf__saved(pass, 0), grad);
}

#define CONV_OP(op_name, kind, amp_class, fusion_class)                                                         \
    {                                                                                                           \
        .name = op_name, .attrs_size = sizeof(skf__conv_attrs), .amp = amp_class, .layout = SKF__LAYOUT_HEAVY,  \
        .fusion = fusion_class, .times_order = true, .optional = SKF__IN(2), .needs = {SKF__IN(1), SKF__IN(0)}, \
        .infer = infer_##kind, .kernel = kind##_kernel, .backward = kind##_backward,                            \
    }

static const skf__op output_gradient_op = CONV_OP("conv_output_gradient", plain, SKF__AMP_NONE, SKF__FUSE_NONE);
static const skf__op input_gradient_op = CONV_OP("conv_input_gradient", transposed, SKF__AMP_NONE, SKF__FUSE_NONE);
static const skf__op weight_gradient_op = {
    .name = "conv_weight_gradient",
    .attrs_size = sizeof(weight_gradient_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_HEAVY,
    .activations = SKF__IN(0) | SKF__IN(1),
    .times_order = true,
    .needs = {SKF__IN(1), SKF__IN(0)},
    .infer = infer_weight_gradient,
    .kernel = weight_gradient_kernel,
    .backward = weight_gradient_backward,
};

static bool check_ranks(const skf_dims *x, const skf_dims *w, int32_t rank, bool transposed, const char *who)
{
    static const char *const axes[] = {"length", "height, width", "depth, height, width"};
    if (x->rank != rank + 2)
        return skf__fail(SKF_ESHAPE, who, "input is %s, but needs %d axes: batch, channels, %s", SKF__DIMS_TEXT(x),
                         rank + 2, axes[rank - 1]);
    return w->rank == rank + 2 ||
           skf__fail(SKF_ESHAPE, who, "weight is %s, but needs %d axes: %s, %s", SKF__DIMS_TEXT(w), rank + 2,
                     transposed ? "in, out / groups" : "out, in / groups", axes[rank - 1]);
}

/* `given` is the input's shape in the caller's format. */
static bool check_channels(const skf_dims *given, int64_t channels, const skf_dims *w, int64_t groups, bool transposed,
                           const char *who)
{
    if (groups < 0)
        return skf__fail(SKF_EINVAL, who, "groups is %" PRId64 ", and cannot be negative", groups);
    if (w->dim[0] % groups != 0)
        return skf__fail(SKF_ESHAPE, who,
                         "weight %s has %" PRId64 " %s channels, which groups=%" PRId64 " does not divide",
                         SKF__DIMS_TEXT(w), w->dim[0], transposed ? "input" : "output", groups);
    int64_t needed = w->dim[0];
    if (!transposed && __builtin_mul_overflow(w->dim[1], groups, &needed))
        needed = INT64_MAX;
    return channels == needed ||
           skf__fail(SKF_ESHAPE, who,
                     "input %s has %" PRId64 " channels, but weight %s with groups=%" PRId64 " needs %" PRId64,
                     SKF__DIMS_TEXT(given), channels, SKF__DIMS_TEXT(w), groups, needed);
}

static skf_tensor convolve(const skf__op *op, int32_t rank, skf_tensor x, skf_tensor weight,
                           const skf_conv_options *options)
{
    const char *who = op->name;
    SKF__BLAME(who);
    const bool transposed = op->kernel == transposed_kernel;
    options = SKF__READ_OPTIONS(options, who);
    const skf__tensor *given = options ? skf__resolve(x, who) : NULL, *w = given ? skf__resolve(weight, who) : NULL;
    if (!w || !check_ranks(&given->shape, &w->shape, rank, transposed, who))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    x = skf__from_format(x, options->data_format, who);
    const skf__tensor *input = skf__resolve(x, who);
    const skf__window_options window = {SKF__WINDOW_OPTIONS(options), .transposed = transposed,
                                        .output_padding = {options->output_padding, options->output_paddings}};
    /* A kernel that nobody trains is a stencil, a blur or a count of neighbours, whose exact zeros matter. */
    skf__conv_attrs attrs = {.groups = options->groups ? options->groups : 1,
                             .same = options->pad_mode == SKF_PAD_SAME,
                             .direct = !w->requires_grad && !w->storage->parameter};
    if (!input || !check_channels(&given->shape, input->shape.dim[1], &w->shape, attrs.groups, transposed, who) ||
        !skf__resolve_window(&window, &input->shape, &w->shape.dim[2], who, &attrs.window))
        return skf__scope_return(scope, SKF__POISON);
    return skf__scope_return(scope,
                             skf__to_format(SKF__APPLY(op, &attrs, x, weight, options->bias), options->data_format));
}

#define DEFINE_CONV(name, rank, kind)                                                              \
    static const skf__op name##_op = CONV_OP(#name, kind, SKF__AMP_ALLOW, SKF__FUSE_PRODUCT);      \
    skf_tensor skf_##name##_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options) \
    {                                                                                              \
        return convolve(&name##_op, rank, x, weight, options);                                     \
    }

DEFINE_CONV(conv1d, 1, plain)
DEFINE_CONV(conv2d, 2, plain)
DEFINE_CONV(conv3d, 3, plain)
DEFINE_CONV(conv_transpose1d, 1, transposed)
DEFINE_CONV(conv_transpose2d, 2, transposed)
DEFINE_CONV(conv_transpose3d, 3, transposed)

const skf__op *const skf__ops_conv[] = {
    &conv1d_op,           &conv2d_op,          &conv3d_op,         &conv_transpose1d_op, &conv_transpose2d_op,
    &conv_transpose3d_op, &output_gradient_op, &input_gradient_op, &weight_gradient_op,  NULL};
