/* Trading channels for resolution and back, by one rearrangement of axes. */
#include "ops/dispatch/dispatch.h"
#include "ops/dispatch/table.h"

typedef struct {
    int64_t factor;
    skf_dims parts, order, shape; /* from `infer`: the input is cut into parts, which are permuted and merged */
} shuffle_attrs;

static const skf__op shuffle_op;

static bool infer_shuffle(skf__call *call)
{
    shuffle_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf_dims *given = &call->inputs[0]->shape;
    const int64_t factor = attrs->factor;
    if (factor < 1 || factor > INT32_MAX)
        return skf__fail(SKF_EINVAL, who, "the factor is %lld, but must be from 1 to 2^31 - 1", (long long)factor);
    if (given->rank < 3)
        return skf__fail(SKF_ESHAPE, who, "input %s needs channels, a height and a width", SKF__DIMS_TEXT(given));
    attrs->shape = *given;
    int64_t *last = attrs->shape.dim + given->rank - 3;
    const int64_t images = skf__product(given, 0, given->rank - 3), area = factor * factor;
    if (call->op == &shuffle_op) {
        if (last[0] % area != 0)
            return skf__fail(SKF_ESHAPE, who,
                             "the channels of input %s are not a multiple of %lld, the factor's square",
                             SKF__DIMS_TEXT(given), (long long)area);
        attrs->parts = SKF_DIMS(images, last[0] / area, factor, factor, last[1], last[2]);
        attrs->order = SKF_DIMS(0, 1, 4, 2, 5, 3);
    } else {
        if (last[1] % factor != 0 || last[2] % factor != 0)
            return skf__fail(SKF_ESHAPE, who, "the height and width of input %s are not both multiples of %lld",
                             SKF__DIMS_TEXT(given), (long long)factor);
        attrs->parts = SKF_DIMS(images, last[0], last[1] / factor, factor, last[2] / factor, factor);
        attrs->order = SKF_DIMS(0, 1, 3, 5, 2, 4);
    }
    if (!skf__check_shape(&attrs->parts, who))
        return false;
    last[0] = call->op == &shuffle_op ? last[0] / area : last[0] * area;
    for (int32_t axis = 1; axis < 3; axis++)
        last[axis] = call->op == &shuffle_op ? last[axis] * factor : last[axis] / factor;
    return true;
}

static skf_tensor compose_shuffle(const skf_tensor *inputs, const void *op_attrs)
{
    const shuffle_attrs *attrs = op_attrs;
    return skf_reshape(skf_permute(skf_reshape(inputs[0], attrs->parts), attrs->order), attrs->shape);
}

static const skf__op shuffle_op = {
    .name = "pixel_shuffle",
    .attrs_size = sizeof(shuffle_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_shuffle,
    .compose = compose_shuffle,
};

static const skf__op unshuffle_op = {
    .name = "pixel_unshuffle",
    .attrs_size = sizeof(shuffle_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_shuffle,
    .compose = compose_shuffle,
};

skf_tensor skf_pixel_shuffle(skf_tensor x, int64_t factor)
{
    return skf__apply(&shuffle_op, &x, 1, &(shuffle_attrs){.factor = factor});
}

skf_tensor skf_pixel_unshuffle(skf_tensor x, int64_t factor)
{
    return skf__apply(&unshuffle_op, &x, 1, &(shuffle_attrs){.factor = factor});
}

const skf__op *const skf__ops_pixel_shuffle[] = {&shuffle_op, &unshuffle_op, NULL};
