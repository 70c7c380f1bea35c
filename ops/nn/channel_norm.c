/* Batch, instance and group norm: one kernel, with statistics over different sets. */
#include "fusion/patterns.h"
#include "ops/dispatch/table.h"
#include "ops/nn/norm.h"
#include "ops/reduce/axes.h"

#include <inttypes.h>

static bool channel_infer(skf__call *call)
{
    skf__norm_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *x = call->inputs[SKF__NORM_X];
    if (x->shape.rank < 2)
        return skf__fail(SKF_ESHAPE, who, "input %s needs a batch axis and a channel axis", SKF__DIMS_TEXT(&x->shape));
    const int64_t channels = x->shape.dim[1], samples = attrs->per_sample ? x->shape.dim[0] : 1;
    if (!skf__check_norm_parameters(call, &(skf_dims){{channels}, 1}))
        return false;
    if (attrs->groups > 0 && channels % attrs->groups != 0)
        return skf__fail(SKF_ESHAPE, who, "the %" PRId64 " channels of input %s do not divide into %" PRId64 " groups",
                         channels, SKF__DIMS_TEXT(&x->shape), attrs->groups);
    if (attrs->groups == 0 && !attrs->fixed && x->numel > 0 && x->numel == samples * channels)
        return skf__fail(SKF_ESHAPE, who, "input %s has one value per channel, from which training can get no variance",
                         SKF__DIMS_TEXT(&x->shape));
    for (int32_t i = SKF__NORM_RUNNING_MEAN; i <= SKF__NORM_RUNNING_VAR; i++)
        if (call->inputs[i] && (call->inputs[i]->requires_grad || skf__overlaps_itself(call->inputs[i])))
            return skf__fail(SKF_EINVAL, who, "running statistics must not require grad or be expanded");
    if (attrs->groups == 0)
        attrs->groups = channels;
    return skf__set_output(call, 0, &x->shape, x->dtype) &&
           skf__set_output(call, 1, &(skf_dims){{samples, SKF__COEFFICIENTS, channels}, 3},
                           skf__compute_dtype(x->dtype)) &&
           skf__set_order(call, 1, skf__row_major());
}

/* Rounding stalls an average up to 1 / momentum units of its last place from its target. */
static bool rounding_stalls(skf_dtype dtype, double momentum)
{
    return momentum > 0 && momentum < 1 && (skf__is_low(dtype) || (dtype == SKF_F32 && momentum < 1.0 / 128));
}

/* The address of t's unrounded values, which have t's strides and are made at first use. NULL after an error. */
static double *unrounded_values(const skf__tensor *t)
{
    skf__storage *storage = t->storage;
    const skf_dims all = {{(int64_t)(storage->buffer->bytes / skf__dtype_size(t->dtype))}, 1};
    if (!storage->unrounded) {
        SKF__OWNED skf__tensor *made = skf__empty(&all, SKF_F64, t->device, skf__row_major());
        if (!made || !skf__fill(made, NAN))
            return NULL;
        storage->unrounded = made->storage->buffer;
        skf__ref(&storage->unrounded->refs);
    }
    skf__note_use(storage->unrounded, NULL);
    return (double *)storage->unrounded->data + t->offset;
}

/* Gives a running statistic as the kernel takes it. `*dense` is the tensor itself or a copy. */
static bool open_running(const skf__call *call, skf__tensor *t, skf__tensor **dense, skf__running *running)
{
    const skf__norm_attrs *attrs = call->attrs;
    if ((!attrs->fixed && !skf__begin_write(t, call->op->name)) || !skf__dense_parameter(t, t, dense))
        return false;
    *running = (skf__running){skf__access(*dense), t->dtype, NULL, t->strides[0]};
    if (attrs->fixed || !rounding_stalls(t->dtype, attrs->momentum))
        return true;
    running->unrounded = unrounded_values(t);
    return running->unrounded != NULL;
}

static bool find_statistics(const skf__call *call, const skf__tensor *x, skf__tensor **dense)
{
    const skf__norm_attrs *attrs = call->attrs;
    const bool tracks = call->inputs[SKF__NORM_RUNNING_MEAN] && !attrs->fixed && skf_error() == SKF_OK;
    for (int32_t i = SKF__NORM_WEIGHT; i <= SKF__NORM_BIAS; i++)
        if (!skf__dense_parameter(call->inputs[i], x, &dense[i]))
            return false;
    skf__norm_statistics_args args = {.grid = skf__grid_of(x, call->outputs[1]),
                                      .groups = attrs->groups,
                                      .x = attrs->fixed ? NULL : skf__access(x),
                                      .weight = skf__access(dense[SKF__NORM_WEIGHT]),
                                      .bias = skf__access(dense[SKF__NORM_BIAS]),
                                      .eps = attrs->eps,
                                      .momentum = attrs->momentum,
                                      .biased = attrs->biased,
                                      .coefficients = skf__access(call->outputs[1])};
    for (int32_t i = SKF__NORM_RUNNING_MEAN; i < SKF__NORM_INPUTS && (tracks || attrs->fixed); i++)
        if (!open_running(call, call->inputs[i], &dense[i], &args.running[i - SKF__NORM_RUNNING_MEAN]))
            return false;
    bool ok = SKF__RUN(call->device, norm_statistics, &args);
    for (int32_t i = SKF__NORM_RUNNING_MEAN; i < SKF__NORM_INPUTS && tracks; i++)
        ok = ok && (dense[i] == call->inputs[i] || skf__copy(call->inputs[i], dense[i]));
    return ok;
}

/* The kernels are channels-last. With autotune off, another order is read and written by way of private copies. */
static skf__tensor *channels_last_output(skf__tensor *output)
{
    return skf__room_for(output, skf__channels_last(output->shape.rank));
}

static skf__tensor *channels_last_input(skf__tensor *input)
{
    return skf__packed(input, skf__channels_last(input->shape.rank));
}

static bool channel_kernel(skf__call *call)
{
    skf__tensor *output = call->outputs[0], *coefficients = call->outputs[1];
    if (output->numel == 0)
        return skf__fill(coefficients, 0);
    /* With fixed statistics, nothing reads x until they are applied. */
    if (!(((const skf__norm_attrs *)call->attrs)->fixed && skf__is_deferred(output)) &&
        !skf__force(call->inputs[SKF__NORM_X]))
        return false;
    SKF__OWNED skf__tensor *x = channels_last_input(call->inputs[SKF__NORM_X]);
    skf__tensor *dense[SKF__NORM_INPUTS] = {NULL};
    const bool found = x && find_statistics(call, x, dense);
    for (int32_t i = 0; i < SKF__NORM_INPUTS; i++)
        skf__release(dense[i]);
    if (!found || skf__is_deferred(output))
        return found;
    SKF__OWNED skf__tensor *y = channels_last_output(output);
    const skf__norm_apply_args args = {
        {skf__grid_of(x, coefficients), .terms = {{skf__access(x), skf__access(coefficients)}}}, .y = skf__access(y)};
    return y && SKF__RUN(call->device, norm_apply, &args) && (y == output || skf__copy(output, y));
}

/* The inputs are grad, x and the coefficients. The caller has no further use for grad. */
static bool backward_kernel(skf__call *call)
{
    const skf__norm_attrs *attrs = call->attrs;
    skf__tensor *const *outputs = call->outputs, *coefficients = call->inputs[2];
    if (call->inputs[1]->numel == 0)
        return (!outputs[1] || skf__fill(outputs[1], 0)) && (!outputs[2] || skf__fill(outputs[2], 0));
    const skf__storage *given = call->inputs[0]->storage;
    const bool last_use =
        outputs[0] && skf__sole(&call->inputs[0]->refs) && skf__sole(&given->refs) && skf__sole(&given->buffer->refs);
    SKF__OWNED skf__tensor *grad = channels_last_input(call->inputs[0]);
    SKF__OWNED skf__tensor *x = channels_last_input(call->inputs[1]);
    SKF__OWNED skf__tensor *dx = outputs[0] ? channels_last_output(outputs[0]) : NULL;
    if (!grad || !x || (outputs[0] && !dx))
        return false;
    const skf__grid grid = skf__grid_of(x, coefficients);
    skf__gradient_match match;
    if (!skf__match_gradient(grad, last_use, &grid, coefficients, &match))
        return false;
    void *in_place = match.gradient.store ? match.gradient.store : (void *)match.gradient.first;
    const skf__norm_backward_args args = {grid,
                                          attrs->groups,
                                          attrs->fixed,
                                          match.gradient,
                                          {skf__access(x), skf__access(coefficients)},
                                          match.spent ? in_place : skf__access(dx),
                                          skf__access(outputs[1]),
                                          skf__access(outputs[2])};
    if (!skf__finish_gradient(grad, &match, SKF__RUN(call->device, norm_backward, &args)))
        return false;
    if (dx && match.spent)
        skf__swap_bytes(dx->storage->buffer, match.spent->storage->buffer);
    return dx == outputs[0] || skf__copy(outputs[0], dx);
}

static const skf__op backward_op = {
    .name = "norm_backward",
    .attrs_size = sizeof(skf__norm_backward_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_HEAVY,
    .activations = SKF__IN(0) | SKF__IN(1),
    .absorbs = SKF__IN(0),
    .infer = skf__infer_norm_backward,
    .kernel = backward_kernel,
};

/* Seen as [batch, groups, channels of a group, cells], the three norms differ only in their axes. */
static void recorded_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__norm_attrs *attrs = skf__attrs(pass);
    const skf_dims *full = &pass->node->ports[0].shape;
    const int64_t size = attrs->groups > 0 ? full->dim[1] / attrs->groups : 1;
    const skf_dims shape = SKF_DIMS(full->dim[0], attrs->groups, size, skf__product(full, 2, full->rank));
    skf__norm_terms terms = {skf_reshape(grad, shape), skf_reshape(skf__saved(pass, SKF__NORM_X), shape),
                             .axes = attrs->per_sample ? SKF_DIMS(2, 3) : SKF_DIMS(0, 3),
                             .parameter_shape = SKF_DIMS(attrs->groups, size, 1)};
    const skf_tensor coefficients = skf__saved_output(pass, 1);
    const skf_dims by_channel = SKF_DIMS(attrs->per_sample ? full->dim[0] : 1, attrs->groups, size, 1);
    terms.mean = skf_reshape(skf_select(coefficients, 1, SKF__MEAN), by_channel);
    terms.rstd = skf_reshape(skf_select(coefficients, 1, SKF__RSTD), by_channel);
    terms.offset = skf_reshape(skf_select(coefficients, 1, SKF__OFFSET), by_channel);
    skf__compose_norm_backward(pass, &terms, input_grads);
}

static void channel_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (pass->create_graph) {
        recorded_backward(pass, grad, input_grads);
        return;
    }
    skf__norm_backward_attrs attrs = skf__norm_backward_attrs_of(pass);
    const skf_tensor inputs[] = {grad, skf__saved(pass, SKF__NORM_X), skf__saved_output(pass, 1)};
    skf__dispatch(&backward_op, inputs, 3, &attrs, input_grads, 3);
}

#define CHANNEL_NORM(op_name)                                                                                 \
    SKF__NORM_OP(op_name), .layout = SKF__LAYOUT_HEAVY, .fusion = SKF__FUSE_CHANNEL_NORM,                     \
                           .absorbs = SKF__IN(SKF__NORM_X), .infer = channel_infer, .kernel = channel_kernel, \
                           .backward = channel_backward
static const skf__op batch_op = {CHANNEL_NORM("batch_norm")};
static const skf__op instance_op = {CHANNEL_NORM("instance_norm")};
static const skf__op group_op = {CHANNEL_NORM("group_norm")};

static bool check_statistics(const skf__op *op, const skf_norm_options *options)
{
    const bool mean = !skf_is_none(options->running_mean), variance = !skf_is_none(options->running_var);
    if (op == &group_op && (mean || variance))
        return skf__fail(SKF_EINVAL, op->name, "it keeps no running statistics");
    if (mean != variance)
        return skf__fail(SKF_EINVAL, op->name, "give both .running_mean and .running_var, or neither");
    return mean || !options->eval || op != &batch_op ||
           skf__fail(SKF_EINVAL, op->name, ".eval needs .running_mean and .running_var");
}

static skf_tensor channel_norm(const skf__op *op, skf_tensor x, int64_t groups, const skf_norm_options *given)
{
    SKF__BLAME(op->name);
    skf_norm_options options;
    skf__norm_attrs attrs = {.groups = groups};
    if (!skf__read_norm_options(given, op->name, &options, &attrs) || !check_statistics(op, &options))
        return SKF__POISON;
    attrs.fixed = options.eval && !skf_is_none(options.running_mean);
    attrs.per_sample = op != &batch_op && !attrs.fixed;
    const skf_scope scope = skf_scope_begin();
    const skf_tensor inputs[] = {skf__from_format(x, options.data_format, op->name), options.weight, options.bias,
                                 options.running_mean, options.running_var};
    skf_tensor outputs[2];
    skf__dispatch(op, inputs, SKF__NORM_INPUTS, &attrs, outputs, 2);
    return skf__scope_return(scope, skf__to_format(outputs[0], options.data_format));
}

skf_tensor skf_batch_norm_with(skf_tensor x, const skf_norm_options *options)
{
    return channel_norm(&batch_op, x, 0, options);
}

skf_tensor skf_instance_norm_with(skf_tensor x, const skf_norm_options *options)
{
    return channel_norm(&instance_op, x, 0, options);
}

skf_tensor skf_group_norm_with(skf_tensor x, int64_t groups, const skf_norm_options *options)
{
    if (groups < 1)
        skf__raise(SKF_EINVAL, "group_norm", "the number of groups is %" PRId64 ", but must be positive", groups);
    return groups < 1 ? SKF__POISON : channel_norm(&group_op, x, groups, options);
}

const skf__op *const skf__ops_channel_norm[] = {&batch_op, &instance_op, &group_op, NULL};
