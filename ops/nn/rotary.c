/* The rotary position embedding, made of elementwise ops that fusion turns into one pass. */
#include "ops/dispatch/dispatch.h"
#include "ops/elementwise/convert.h"
#include "ops/nn/attention.h"

enum { X, COSINES, SINES };

static bool infer(skf__call *call)
{
    const skf_dims *x = &call->inputs[X]->shape, *angles = &call->inputs[COSINES]->shape;
    if (!skf__check_float(call, X, "x") || !skf__check_float(call, COSINES, "cosines") ||
        !skf__check_float(call, SINES, "sines"))
        return false;
    if (x->rank > 0 && angles->rank > 0 && skf__same_dims(angles, &call->inputs[SINES]->shape)) {
        skf_dims half = *x;
        half.dim[half.rank - 1] = angles->dim[angles->rank - 1];
        skf_dims both = half;
        if (half.dim[half.rank - 1] <= x->dim[x->rank - 1] / 2 && skf__broadcast(&both, angles) &&
            skf__same_dims(&both, &half))
            return true;
    }
    return skf__fail(SKF_ESHAPE, "rotary",
                     "x is %s, cosines are %s and sines are %s, but both must have one shape that broadcasts to x's "
                     "leading axes and is at most half as wide",
                     SKF__DIMS_TEXT(x), SKF__DIMS_TEXT(angles), SKF__DIMS_TEXT(&call->inputs[SINES]->shape));
}

static skf_tensor compose(const skf_tensor *inputs, const void *attrs)
{
    (void)attrs;
    const skf_tensor x = inputs[X], cosines = inputs[COSINES], sines = inputs[SINES];
    const int64_t pairs = skf_size(cosines, -1), rest = skf_size(x, -1) - 2 * pairs;
    const size_t count = rest > 0 ? 3 : 2;
    skf_tensor parts[3];
    skf_split(x, -1, (const int64_t[]){pairs, pairs, rest}, parts, count);
    const skf_tensor a = parts[0], b = parts[1];
    parts[0] = skf__cast(skf_sub(skf_mul(a, cosines), skf_mul(b, sines)), skf_dtype_of(x));
    parts[1] = skf__cast(skf_add(skf_mul(b, cosines), skf_mul(a, sines)), skf_dtype_of(x));
    return skf_cat(parts, count, -1);
}

const skf__op skf__rotary_op = {
    .name = "rotary", .amp = SKF__AMP_NORM, .layout = SKF__LAYOUT_AGNOSTIC, .infer = infer, .compose = compose};

skf_tensor skf_rotary(skf_tensor x, skf_tensor cosines, skf_tensor sines)
{
    return SKF__APPLY(&skf__rotary_op, NULL, x, cosines, sines);
}
