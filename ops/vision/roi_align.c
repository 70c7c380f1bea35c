/* Cutting boxes out of images, into bins of one size. The mean is linear in the image, and spreading is its transpose.
 */
#include "device/kernels/vision.h"
#include "ops/dispatch/staging.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/axes.h"

#include <float.h>

enum { SOURCE, BOXES };
enum { MOST_SAMPLES = 1024, MOST_BINS = 1 << 20 };

typedef struct {
    skf__roi_rule rule;
    skf_dims image_shape; /* from the `infer` of reading */
} roi_attrs;

static const skf__op read_op, spread_op, winners_op;

static bool infer_read(skf__call *call)
{
    roi_attrs *attrs = call->attrs;
    const char *who = read_op.name;
    const skf__tensor *x = call->inputs[SOURCE], *boxes = call->inputs[BOXES];
    if (x->shape.rank != 4 || x->shape.dim[2] == 0 || x->shape.dim[3] == 0)
        return skf__fail(SKF_ESHAPE, who, "input is %s, but must be [N, C, H, W], with some cells",
                         SKF__DIMS_TEXT(&x->shape));
    if (boxes->shape.rank != 2 || boxes->shape.dim[1] != 5)
        return skf__fail(SKF_ESHAPE, who, "boxes are %s, but must be [K, 5]: an image, x1, y1, x2 and y2",
                         SKF__DIMS_TEXT(&boxes->shape));
    attrs->image_shape = x->shape;
    const skf_dims shape = SKF_DIMS(boxes->shape.dim[0], x->shape.dim[1], attrs->rule.bins[0], attrs->rule.bins[1]);
    if (!skf__check_float(call, SOURCE, "the input") || !skf__check_shape(&shape, who))
        return false;
    for (int32_t i = 0; i < call->output_count; i++) {
        skf__set_output(call, i, &shape,
                        i == 1                    ? SKF_I64
                        : call->op == &winners_op ? skf__compute_dtype(x->dtype)
                                                  : x->dtype);
        skf__set_order(call, i, skf__channels_last(4));
    }
    return true;
}

static bool infer_spread(skf__call *call)
{
    return skf__set_output(call, 0, &((const roi_attrs *)call->attrs)->image_shape, call->inputs[SOURCE]->dtype) &&
           skf__set_order(call, 0, skf__channels_last(4));
}

/* Channels last is many times faster, and pays for a copy unless the boxes read little of the image. */
static skf__tensor *readable(skf__tensor *image, const skf__tensor *bins, skf_dtype dtype)
{
    enum { READS_PER_BIN = 16 };
    return image->dtype == dtype && bins->numel < image->numel / READS_PER_BIN
               ? skf__retain(image)
               : skf__dense_as(image, dtype, skf__channels_last(4));
}

static bool roi_kernel(skf__call *call)
{
    const roi_attrs *attrs = call->attrs;
    skf__tensor *out = call->outputs[0], *given = call->inputs[SOURCE];
    const bool spreads = call->op == &spread_op;
    if (spreads && given->numel == 0)
        return skf__fill(out, 0);
    /* The boxes alone decide the count of samples, which a gradient must not change: so no long sum widens this. */
    const skf_dtype dtype = skf__compute_dtype(skf__promote(given->dtype, call->inputs[BOXES]->dtype));
    SKF__OWNED skf__tensor *source =
        spreads ? skf__dense_as(given, dtype, skf__channels_last(4)) : readable(given, out, dtype);
    SKF__OWNED skf__tensor *boxes = skf__dense_as(call->inputs[BOXES], dtype, skf__row_major());
    SKF__OWNED skf__tensor *result = skf__room_as(out, dtype, skf__channels_last(4));
    if (!source || !boxes || !result || (spreads && !skf__fill(result, 0)))
        return false;
    const skf__tensor *image = spreads ? result : source;
    skf__roi_align_args args = {.pass = spreads                ? SKF__ROI_SPREAD
                                        : call->op == &read_op ? SKF__ROI_READ
                                                               : SKF__ROI_WINNERS,
                                .dtype = dtype,
                                .rule = attrs->rule,
                                .image = skf__access(image),
                                .count = boxes->shape.dim[0],
                                .boxes = skf__access(boxes),
                                .bins = skf__access(spreads ? source : result),
                                .winners = call->output_count > 1 ? skf__access(call->outputs[1]) : NULL};
    memcpy(args.shape, image->shape.dim, sizeof args.shape);
    memcpy(args.strides, image->strides, sizeof args.strides);
    return SKF__RUN(call->device, roi_align, &args) && skf__deliver(out, result);
}

static void roi_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    roi_attrs attrs = *(const roi_attrs *)skf__attrs(pass);
    input_grads[SOURCE] =
        SKF__APPLY(pass->node->op == &read_op ? &spread_op : &read_op, &attrs, grad, skf__saved(pass, BOXES));
}

static const skf__op read_op = {
    .name = "roi_align",
    .attrs_size = sizeof(roi_attrs),
    .amp = SKF__AMP_NORM,
    .needs = {SKF__IN(BOXES)},
    .infer = infer_read,
    .kernel = roi_kernel,
    .backward = roi_backward,
};

static const skf__op spread_op = {
    .name = "roi_align_backward",
    .attrs_size = sizeof(roi_attrs),
    .amp = SKF__AMP_NONE,
    .needs = {SKF__IN(BOXES)},
    .infer = infer_spread,
    .kernel = roi_kernel,
    .backward = roi_backward,
};

/* Gives each bin's weight and position. */
static const skf__op winners_op = {
    .name = "roi_align",
    .attrs_size = sizeof(roi_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_read,
    .kernel = roi_kernel,
};

static skf_tensor compose_largest(const skf_tensor *inputs, const void *op_attrs)
{
    roi_attrs attrs = *(const roi_attrs *)op_attrs;
    skf_tensor found[2];
    if (!skf__dispatch(&winners_op, inputs, 2, &attrs, found, 2))
        return SKF__POISON;
    const skf_tensor cells = skf_index_select(skf_flatten(inputs[SOURCE], 0, -1), 0, skf_flatten(found[1], 0, -1));
    return skf__cast(skf__weigh(found[0], skf_reshape(cells, skf_shape(found[0]))), skf_dtype_of(inputs[SOURCE]));
}

static const skf__op largest_op = {
    .name = "roi_align",
    .attrs_size = sizeof(roi_attrs),
    .amp = SKF__AMP_NORM,
    .compose = compose_largest,
};

static bool read_rule(const skf_roi_align_options *options, const char *who, skf__roi_rule *rule)
{
    *rule = (skf__roi_rule){
        .scale = options->scale == 0 ? 1 : options->scale, .samples = options->samples, .aligned = options->aligned};
    for (int axis = 0; axis < 2; axis++) {
        rule->bins[axis] = options->size ? options->size : options->sizes[axis];
        if (rule->bins[axis] < 1 || rule->bins[axis] > MOST_BINS || (options->size && options->sizes[axis]))
            return skf__fail(SKF_EINVAL, who, "needs either size or both of sizes, from 1 to %d", MOST_BINS);
    }
    if (!(rule->scale > 0 && rule->scale <= FLT_MAX))
        return skf__fail(SKF_EINVAL, who, "scale is %g, but must be positive and finite in f32", rule->scale);
    return (rule->samples >= 0 && rule->samples <= MOST_SAMPLES) ||
           skf__fail(SKF_EINVAL, who, "samples is %d, but must be from 1 to %d, or left out", rule->samples,
                     MOST_SAMPLES);
}

skf_tensor skf_roi_align_with(skf_tensor x, skf_tensor boxes, const skf_roi_align_options *options)
{
    const char *who = read_op.name;
    SKF__BLAME(who);
    roi_attrs attrs = {0};
    if (!(options = SKF__READ_OPTIONS(options, who)) || !read_rule(options, who, &attrs.rule))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, SKF__APPLY(options->max ? &largest_op : &read_op, &attrs, x, skf_detach(boxes)));
}

const skf__op *const skf__ops_roi_align[] = {&read_op, &spread_op, &winners_op, &largest_op, NULL};
