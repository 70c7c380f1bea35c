/* Resizing the spatial axes of [N, C, ...] by nearest, linear or cubic interpolation. */
#include "ops/dispatch/table.h"
#include "ops/shape/shape.h"

#include <math.h>

static const skf__op op_upsample, op_upsample_backward;

static bool blends(skf_upsample_mode mode)
{
    return mode == SKF_UPSAMPLE_LINEAR || mode == SKF_UPSAMPLE_CUBIC;
}

static skf__sampling sampling_of(const skf__upsample_attrs *attrs)
{
    if (attrs->antialias)
        return attrs->mode == SKF_UPSAMPLE_LINEAR ? SKF__SAMPLE_LINEAR_ANTIALIASED : SKF__SAMPLE_CUBIC_ANTIALIASED;
    if (attrs->mode == SKF_UPSAMPLE_CUBIC)
        return attrs->align_corners ? SKF__SAMPLE_CUBIC_CORNERS : SKF__SAMPLE_CUBIC;
    if (attrs->mode == SKF_UPSAMPLE_LINEAR)
        return attrs->align_corners ? SKF__SAMPLE_LINEAR_CORNERS : SKF__SAMPLE_LINEAR;
    return attrs->mode == SKF_UPSAMPLE_NEAREST ? SKF__SAMPLE_NEAREST : SKF__SAMPLE_NEAREST_EXACT;
}

/* As in PyTorch, a given scale places the samples, not the ratio of the rounded lengths. */
static bool describe_axis(const skf__upsample_attrs *attrs, const skf_dims *shape, int32_t spatial,
                          skf__resample_axis *axis)
{
    const double scale = attrs->scales[spatial];
    const int64_t input = shape->dim[2 + spatial];
    if (attrs->size.rank == 0 && !(scale > 0 && scale * (double)input < 0x1p60))
        return skf__fail(SKF_EINVAL, op_upsample.name,
                         "spatial axis %d needs a positive scale that gives less than 2^60 cells", spatial);
    const int64_t output = attrs->size.rank > 0 ? attrs->size.dim[spatial] : (int64_t)(scale * (double)input);
    if (input < 1 || output < 1)
        return skf__fail(SKF_ESHAPE, op_upsample.name, "cannot resize spatial axis %d from %lld cells to %lld", spatial,
                         (long long)input, (long long)output);
    *axis = (skf__resample_axis){.sampling = sampling_of(attrs), .input = input, .output = output};
    if (input == output && (attrs->mode == SKF_UPSAMPLE_LINEAR || attrs->antialias))
        axis->step = 1;
    else if (attrs->align_corners)
        axis->step = output > 1 ? (double)(input - 1) / (double)(output - 1) : 0;
    else
        axis->step = attrs->size.rank > 0 ? (double)input / (double)output : 1 / scale;
    return true;
}

static bool describe_resized(skf__call *call)
{
    const skf__upsample_attrs *attrs = call->attrs;
    skf_dims shape = call->inputs[0]->shape;
    for (int32_t axis = 2; axis < shape.rank; axis++) {
        const skf__resample_axis *lengths = &attrs->axes[3 + axis - shape.rank];
        shape.dim[axis] = call->op == &op_upsample ? lengths->output : lengths->input;
    }
    return skf__check_shape(&shape, op_upsample.name) && skf__set_output(call, 0, &shape, call->inputs[0]->dtype);
}

static bool infer_upsample(skf__call *call)
{
    skf__upsample_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf_dims *shape = &call->inputs[0]->shape;
    const int32_t count = shape->rank - 2;
    if (count < 1 || count > 3)
        return skf__fail(SKF_ESHAPE, who, "input %s needs a batch, channels and one to three spatial axes",
                         SKF__DIMS_TEXT(shape));
    if ((attrs->size.rank > 0 && attrs->size.rank != count) || (count < 3 && attrs->scales[count] != 0))
        return skf__fail(SKF_ESHAPE, who, "size or scales needs one entry for each of the %d spatial axes", count);
    if (blends(attrs->mode) && !skf__check_float(call, 0, "the input"))
        return false;
    for (int32_t i = 0; i < 3; i++) {
        attrs->axes[i] = (skf__resample_axis){.input = 1, .output = 1};
        if (i >= 3 - count && !describe_axis(attrs, shape, i - (3 - count), &attrs->axes[i]))
            return false;
    }
    return describe_resized(call);
}

static bool upsample_kernel(skf__call *call)
{
    const skf__upsample_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0];
    const int64_t batch = x->shape.dim[0], channels = x->shape.dim[1];
    const skf__resample_args args = {.outer = call->channels_last ? batch : batch * channels,
                                     .inner = call->channels_last ? channels : 1,
                                     .axes = {attrs->axes[0], attrs->axes[1], attrs->axes[2]},
                                     .transposed = call->op == &op_upsample_backward,
                                     .dtype = x->dtype,
                                     .x = skf__access(x),
                                     .y = skf__access(call->outputs[0])};
    return SKF__RUN(call->device, resample, &args);
}

static void upsample_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__upsample_attrs attrs = *(const skf__upsample_attrs *)skf__attrs(pass);
    input_grads[0] = SKF__APPLY(pass->node->op == &op_upsample ? &op_upsample_backward : &op_upsample, &attrs, grad);
}

static const skf__op op_upsample = {
    .name = "upsample",
    .attrs_size = sizeof(skf__upsample_attrs),
    .layout = SKF__LAYOUT_HEAVY,
    .infer = infer_upsample,
    .kernel = upsample_kernel,
    .backward = upsample_backward,
};

static const skf__op op_upsample_backward = {
    .name = "upsample_backward",
    .attrs_size = sizeof(skf__upsample_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_HEAVY,
    .infer = describe_resized,
    .kernel = upsample_kernel,
    .backward = upsample_backward,
};

bool skf__check_upsample_options(const skf_upsample_options *options, const char *who)
{
    const bool has_scales = options->scales[0] != 0 || options->scales[1] != 0 || options->scales[2] != 0;
    if (!skf__check_dims(&options->size, who) || !skf__check_format(options->data_format, who))
        return false;
    if ((options->size.rank > 0) + (options->scale != 0) + has_scales != 1)
        return skf__fail(SKF_EINVAL, who, "needs exactly one of size, scale and scales");
    if ((uint32_t)options->mode > SKF_UPSAMPLE_CUBIC)
        return skf__fail(SKF_EINVAL, who, "%d is not a skf_upsample_mode", (int)options->mode);
    return !(options->align_corners || options->antialias) || blends(options->mode) ||
           skf__fail(SKF_EINVAL, who, "%s needs the mode SKF_UPSAMPLE_LINEAR or SKF_UPSAMPLE_CUBIC",
                     options->align_corners ? "align_corners" : "antialias");
}

skf_tensor skf_upsample_with(skf_tensor x, const skf_upsample_options *options)
{
    const char *who = op_upsample.name;
    SKF__BLAME(who);
    const skf__tensor *input = skf__resolve(x, who);
    if (!input || !(options = SKF__READ_OPTIONS(options, who)) || !skf__check_upsample_options(options, who))
        return SKF__POISON;
    skf__upsample_attrs attrs = {.size = options->size,
                                 .mode = options->mode,
                                 .align_corners = options->align_corners,
                                 .antialias = options->antialias};
    for (int32_t i = 0; i < 3; i++)
        attrs.scales[i] = options->scale != 0 && i < input->shape.rank - 2 ? options->scale : options->scales[i];
    const skf_scope scope = skf_scope_begin();
    const skf_tensor channels_first = skf__from_format(x, options->data_format, who);
    return skf__scope_return(scope,
                             skf__to_format(SKF__APPLY(&op_upsample, &attrs, channels_first), options->data_format));
}

const skf__op *const skf__ops_upsample[] = {&op_upsample, &op_upsample_backward, NULL};
