/* Non-maximum suppression. The op lists the kept boxes in room for all, and the call cuts that list to its length. */
#include "device/kernels/vision.h"
#include "ops/dispatch/table.h"
#include "ops/reduce/axes.h"

enum { BOXES, SCORES, CLASSES };

typedef struct {
    double threshold;
    int64_t limit;
} nms_attrs;

static bool infer_nms(skf__call *call)
{
    const nms_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *boxes = call->inputs[BOXES];
    if (boxes->shape.rank != 2 || boxes->shape.dim[1] != 4)
        return skf__fail(SKF_ESHAPE, who, "boxes are %s, but must be [K, 4]", SKF__DIMS_TEXT(&boxes->shape));
    const int64_t count = boxes->shape.dim[0];
    for (int32_t i = SCORES; i <= CLASSES; i++)
        if (call->inputs[i] && !skf__same_dims(&call->inputs[i]->shape, &SKF_DIMS(count)))
            return skf__fail(SKF_ESHAPE, who, "%s are %s, but there are %lld boxes", i == SCORES ? "scores" : "classes",
                             SKF__DIMS_TEXT(&call->inputs[i]->shape), (long long)count);
    if (!(attrs->threshold >= 0 && attrs->threshold <= 1))
        return skf__fail(SKF_EINVAL, who, "the threshold is %g, but must be from 0 to 1", attrs->threshold);
    if (attrs->limit < 0)
        return skf__fail(SKF_EINVAL, who, "limit is %lld, but must not be negative", (long long)attrs->limit);
    return skf__check_float(call, BOXES, "the tensor of boxes") &&
           skf__check_float(call, SCORES, "the tensor of scores") &&
           (!call->inputs[CLASSES] || skf__check_integers(call->inputs[CLASSES], who, "the classes")) &&
           skf__set_output(call, 0, &SKF_DIMS(1 + count), SKF_I64);
}

static bool nms_kernel(skf__call *call)
{
    const nms_attrs *attrs = call->attrs;
    skf__tensor *given_classes = call->inputs[CLASSES];
    if (call->inputs[BOXES]->numel == 0 || attrs->limit == 0)
        return skf__fill(call->outputs[0], 0);
    const skf_dtype dtype = skf__compute_dtype(skf__promote(call->inputs[BOXES]->dtype, call->inputs[SCORES]->dtype));
    SKF__OWNED skf__tensor *boxes = skf__dense_as(call->inputs[BOXES], dtype, skf__row_major());
    SKF__OWNED skf__tensor *scores = skf__dense_as(call->inputs[SCORES], dtype, skf__row_major());
    SKF__OWNED skf__tensor *classes = given_classes ? skf__dense_as(given_classes, SKF_I64, skf__row_major()) : NULL;
    if (!boxes || !scores || (given_classes && !classes))
        return false;
    const skf__nms_args args = {.dtype = dtype,
                                .count = scores->numel,
                                .limit = attrs->limit,
                                .threshold = attrs->threshold,
                                .boxes = skf__access(boxes),
                                .scores = skf__access(scores),
                                .classes = skf__access(classes),
                                .kept = skf__access(call->outputs[0])};
    return SKF__RUN(call->device, nms, &args);
}

static const skf__op nms_op = {
    .name = "nms",
    .attrs_size = sizeof(nms_attrs),
    .amp = SKF__AMP_NONE,
    .optional = SKF__IN(CLASSES),
    .infer = infer_nms,
    .kernel = nms_kernel,
};

skf_tensor skf_nms_with(skf_tensor boxes, skf_tensor scores, double threshold, const skf_nms_options *options)
{
    SKF__BLAME(nms_op.name);
    if (!(options = SKF__READ_OPTIONS(options, nms_op.name)))
        return SKF__POISON;
    nms_attrs attrs = {threshold, skf__integer_or_default(options->limit, INT64_MAX)};
    const skf_scope scope = skf_scope_begin();
    const skf_tensor listed = SKF__APPLY(&nms_op, &attrs, boxes, scores, options->classes);
    const double count = skf_item(skf_select(listed, 0, 0));
    return skf__scope_return(scope, count >= 0 ? skf_clone(skf_narrow(listed, 0, 1, (int64_t)count)) : SKF__POISON);
}

const skf__op *const skf__ops_nms[] = {&nms_op, NULL};
