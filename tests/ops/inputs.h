/* Literal tensors, and the forms in which one tensor's values can reach an op. */
#ifndef SKF_TESTS_OPS_INPUTS_H
#define SKF_TESTS_OPS_INPUTS_H

#include "tests/test.h"

#include <stdlib.h>

#define F32(shape, ...) skf_from(SKF_FLOATS(__VA_ARGS__), shape)
#define LEAF(shape, ...) skf_from(SKF_FLOATS(__VA_ARGS__), shape, .requires_grad = true)
#define I64(shape, ...) skf_from(((const int64_t[]){__VA_ARGS__}), shape, .dtype = SKF_I64)

static inline skf_tensor as_dtype(skf_tensor x, skf_dtype dtype)
{
    return skf_to(x, .dtype = dtype);
}

static inline skf_tensor as_leaf(skf_tensor x)
{
    return skf_to(skf_detach(x), .requires_grad = true);
}

/* 0, 1, 2, ... in this shape. */
static inline skf_tensor counting(skf_dims shape)
{
    double count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= (double)shape.dim[axis];
    return skf_reshape(skf_arange(0, count, 1), shape);
}

/* The gradient of sum(y * weights). */
static inline skf_tensor pulled_back(skf_tensor y, skf_tensor x, skf_tensor weights)
{
    return skf_gradient(y, x, .grad = weights, .retain_graph = true);
}

/* x's values, row-major, channels-last, column-major, or with gaps. */
enum { LAYOUT_COUNT = 4 };
static inline skf_tensor in_layout(skf_tensor x, int layout)
{
    const int32_t rank = skf_shape(x).rank;
    if (layout == 3)
        return skf_select(skf_stack((const skf_tensor[]){skf_full_like(x, 99), x}, 2, -1), -1, 1);
    skf_dims order = {.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        order.dim[i] = layout == 2 ? rank - 1 - i : layout == 0 || i == 0 ? i : i + 1 < rank ? i + 1 : 1;
    return skf_reorder(x, order);
}

/* The floating-point dtypes, and how far a result that was rounded once may be off in each. */
enum { FLOAT_COUNT = 4 };
static inline skf_dtype float_dtype(int which)
{
    return (skf_dtype)(SKF_F32 + which % FLOAT_COUNT);
}

static inline double tolerance_of(skf_dtype dtype)
{
    return dtype == SKF_F64 ? 1e-12 : dtype == SKF_F32 ? 1e-5 : dtype == SKF_F16 ? 1e-3 : 8e-3;
}

static inline skf_tensor from_doubles(double *owned, skf_dims shape)
{
    const skf_tensor t = skf_from(owned, shape, .dtype = SKF_F64);
    free(owned);
    return t;
}

#endif
