/* Multiplying by a weight in another format: by the backend's kernel, or else by widening a slab of rows at a time. */
#include "ops/linalg/weight.h"

#include "device/fallback.h"
#include "device/kernels/formulas.h"
#include "device/kernels/index.h"
#include "device/kernels/matmul.h"
#include "device/kernels/weight.h"

#include <inttypes.h>

enum { SLAB_VALUES = 1 << 22, HALF_GROUP = SKF__WEIGHT_GROUP / 2, BYTE_VALUES = 256 };

static int64_t row_length(skf__weight weight)
{
    return weight.values->shape.dim[1] * (weight.values->dtype == SKF_U8 ? 2 : 1);
}

static bool check_format(skf__weight weight, const char *who)
{
    const skf__tensor *values = weight.values, *scales = weight.scales;
    if (values->shape.rank != 2 || values->numel == 0)
        return skf__fail(SKF_ESHAPE, who, "weight is %s, but must be [out, in] and not empty",
                         SKF__DIMS_TEXT(&values->shape));
    if (!scales)
        return skf__is_float(values->dtype) ||
               skf__fail(SKF_EDTYPE, who, "weight is %s, but must be floating-point", skf__dtype_name(values->dtype));
    if ((values->dtype != SKF_I8 && values->dtype != SKF_U8) || !skf__is_float(scales->dtype))
        return skf__fail(SKF_EDTYPE, who, "codes are %s and scales are %s, but must be i8 or u8, and floating-point",
                         skf__dtype_name(values->dtype), skf__dtype_name(scales->dtype));
    const skf_dims groups = SKF_DIMS(values->shape.dim[0], row_length(weight) / SKF__WEIGHT_GROUP);
    return (row_length(weight) % SKF__WEIGHT_GROUP == 0 && skf__same_dims(&scales->shape, &groups)) ||
           skf__fail(SKF_ESHAPE, who, "codes %s do not fit scales %s", SKF__DIMS_TEXT(&values->shape),
                     SKF__DIMS_TEXT(&scales->shape));
}

bool skf__infer_weight_product(const skf__call *call, skf__weight weight, bool backward, skf_dims *shape)
{
    const char *who = call->op->name;
    if (!skf__check_float(call, 0, "input") || !skf__check_float(call, 2, "bias") || !check_format(weight, who))
        return false;
    const skf_dims sides = SKF_DIMS(weight.values->shape.dim[0], row_length(weight));
    *shape = call->inputs[0]->shape;
    if (shape->rank == 0 || shape->dim[shape->rank - 1] != sides.dim[!backward])
        return skf__fail(SKF_ESHAPE, who, "input is %s, but weight %s needs %" PRId64 " features",
                         SKF__DIMS_TEXT(shape), SKF__DIMS_TEXT(&sides), sides.dim[!backward]);
    shape->dim[shape->rank - 1] = sides.dim[backward];
    return skf__check_bias(call, sides.dim[0]);
}

skf_dtype skf__product_dtype(skf__weight weight, skf_dtype activations)
{
    return weight.values->dtype == activations ? activations : skf__compute_dtype(activations);
}

skf__tensor skf__as_rows(const skf__tensor *t, int64_t length)
{
    skf__tensor rows = *t;
    rows.shape = SKF_DIMS(t->numel / length, length);
    rows.strides[0] = length;
    rows.strides[1] = 1;
    return rows;
}

bool skf__accumulate(const skf__tensor *total, const skf__tensor *term)
{
    return skf__map(SKF__FORMULA_ADD, total->dtype, total, (const skf__tensor *[]){total, term}, NULL);
}

bool skf__multiply_matrices(const skf__call *call, const skf__tensor *out, skf__factors factors)
{
    const skf__matmul_args args = {.dtype = out->dtype,
                                   .flags = call->flags,
                                   .rows = out->shape.dim[0],
                                   .columns = out->shape.dim[1],
                                   .depth = factors.a->shape.dim[!factors.transposes_a],
                                   .a = {skf__access(factors.a), factors.transposes_a, factors.a->strides[0], {0}},
                                   .b = {skf__access(factors.b), factors.transposes_b, factors.b->shape.dim[1], {0}},
                                   .out = skf__access(out),
                                   .bias = skf__access(factors.bias)};
    return SKF__RUN(call->device, matmul, &args);
}

/* [bytes, 2]: the levels that the low and the high half of each byte stand for. */
static skf__tensor *levels_of(skf__tensor *codes)
{
    static const float levels[] = {SKF__NF4_LEVELS};
    float pairs[BYTE_VALUES][2];
    for (int32_t byte = 0; byte < BYTE_VALUES; byte++) {
        pairs[byte][0] = levels[byte % SKF__NF4_LEVEL_COUNT];
        pairs[byte][1] = levels[byte / SKF__NF4_LEVEL_COUNT];
    }
    skf__device *device = codes->device;
    SKF__OWNED skf__tensor *table = skf__empty(&SKF_DIMS(BYTE_VALUES, 2), SKF_F32, device, skf__row_major());
    SKF__OWNED skf__tensor *index = skf__empty(&codes->shape, SKF_I64, device, skf__row_major());
    SKF__OWNED skf__tensor *list = skf__empty(&SKF_DIMS(codes->numel, 2), SKF_F32, device, skf__row_major());
    if (!table || !index || !list || !skf__write_host(table, pairs) || !skf__copy(index, codes))
        return NULL;
    const skf__indexing indexing = {{1, BYTE_VALUES, 2}, codes->numel, skf__access(index), false, -1, "decompress"};
    const skf__gather_args args = {indexing, SKF_F32, skf__access(table), skf__access(list)};
    return SKF__RUN(device, gather, &args) ? skf__retain(list) : NULL;
}

/* A window on t as [groups, 2, HALF_GROUP], with these strides. */
static skf__tensor in_halves(const skf__tensor *t, int64_t groups, int64_t group, int64_t half, int64_t value)
{
    skf__tensor window = *t;
    window.shape = SKF_DIMS(groups, 2, HALF_GROUP);
    memcpy(window.strides, (const int64_t[]){group, half, value}, 3 * sizeof(int64_t));
    skf__tensor_update(&window);
    return window;
}

bool skf__widen_weight(const skf__tensor *out, skf__weight weight)
{
    if (!weight.scales)
        return skf__copy(out, weight.values);
    const bool is_nf4 = weight.values->dtype == SKF_U8;
    SKF__OWNED skf__tensor *levels = is_nf4 ? levels_of(weight.values) : NULL;
    if (is_nf4 && !levels)
        return false;
    const int64_t groups = weight.scales->numel;
    const skf__tensor target = in_halves(out, groups, SKF__WEIGHT_GROUP, HALF_GROUP, 1);
    const skf__tensor codes = is_nf4 ? in_halves(levels, groups, SKF__WEIGHT_GROUP, 1, 2)
                                     : in_halves(weight.values, groups, SKF__WEIGHT_GROUP, HALF_GROUP, 1);
    const skf__tensor scales = in_halves(weight.scales, groups, 1, 0, 0);
    return skf__map(SKF__FORMULA_MUL, out->dtype, &target, (const skf__tensor *[]){&codes, &scales}, NULL);
}

/* The part of the product that `count` rows of the weight have, from `first` on. */
static bool multiply_by_slab(const skf__call *call, const skf__tensor *out, const skf__tensor *x, skf__weight weight,
                             bool backward, int64_t first, int64_t count)
{
    skf__tensor values = skf__part_of(weight.values, 0, first, count);
    skf__tensor scales = weight.scales ? skf__part_of(weight.scales, 0, first, count) : values;
    const skf__tensor part = skf__part_of(backward ? x : out, 1, first, count);
    SKF__OWNED skf__tensor *wide =
        skf__empty(&SKF_DIMS(count, row_length(weight)), x->dtype, x->device, skf__row_major());
    SKF__OWNED skf__tensor *term =
        skf__empty(backward ? &out->shape : &part.shape, x->dtype, x->device, skf__row_major());
    if (!wide || !term || !skf__widen_weight(wide, (skf__weight){&values, weight.scales ? &scales : NULL}) ||
        !skf__multiply_matrices(call, term, (skf__factors){backward ? &part : x, wide, .transposes_b = !backward}))
        return false;
    return backward && first > 0 ? skf__accumulate(out, term) : skf__copy(backward ? out : &part, term);
}

bool skf__multiply_by_weight(const skf__call *call, const skf__tensor *out, const skf__tensor *x, skf__weight weight,
                             const skf__tensor *bias, bool backward)
{
    const skf_dtype format = weight.values->dtype;
    if (format == x->dtype)
        return skf__multiply_matrices(call, out, (skf__factors){x, weight.values, bias, .transposes_b = !backward});
    const int64_t rows = weight.values->shape.dim[0], length = row_length(weight);
    if (x->dtype == SKF_F32 && (weight.scales ? weight.scales->dtype == SKF_BF16 : skf__is_low(format))) {
        const skf__weight_matrix matrix = {format, rows, length, skf__access(weight.values),
                                           skf__access(weight.scales)};
        const skf__weight_product_args args = {matrix,         backward,          x->shape.dim[0],
                                               skf__access(x), skf__access(bias), skf__access(out)};
        if (SKF__RUN(call->device, weight_product, &args))
            return true;
        if (!skf__take_declined())
            return false;
    }
    const int64_t slab = skf__ceil_div(SLAB_VALUES, length);
    for (int64_t first = 0; first < rows; first += slab)
        if (!multiply_by_slab(call, out, x, weight, backward, first, skf__min(slab, rows - first)))
            return false;
    return !bias || skf__accumulate(out, bias);
}
