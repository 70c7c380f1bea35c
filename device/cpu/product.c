/* What the CPU's convolutions and matrix products share around the multiplication itself. */
#include "device/cpu/product.h"

#include "device/cpu/cpu.h"
#include "device/kernels/map.h"

#include <cblas.h>
#include <limits.h>

/* Runs the map kernel over three axes, less those of length 1. */
static bool map_axes(skf__device *device, skf__map_args *map)
{
    map->rank = 0;
    for (int32_t axis = 0; axis < 3; axis++) {
        if (map->shape[axis] == 1 && (axis < 2 || map->rank > 0))
            continue;
        map->shape[map->rank] = map->shape[axis];
        map->out.strides[map->rank] = map->out.strides[axis];
        for (int32_t i = 0; i < SKF__MAP_INPUTS; i++)
            map->in[i].strides[map->rank] = map->in[i].strides[axis];
        map->rank++;
    }
    return device->backend->map(device, map);
}

static bool map_dense(skf__device *device, int32_t formula, void *target, skf_dtype dtype, skf__channels source)
{
    const skf__map_args map = {.formula = (skf__formula)formula,
                               .compute = skf__compute_dtype(source.dtype),
                               .rank = 1,
                               .shape = {source.outer * source.channels * source.inner},
                               .out = {target, dtype, 0, {1}},
                               .in = {{source.data, source.dtype, 0, {1}}}};
    return device->backend->map(device, &map);
}

bool skf__finish_product(skf__device *device, skf__channels values, const void *bias, int32_t epilogue)
{
    const skf__operand all = {values.data, values.dtype, 0, {values.channels * values.inner, values.inner, 1}};
    if (bias && !map_axes(device, &(skf__map_args){.formula = SKF__FORMULA_ADD,
                                                   .compute = skf__compute_dtype(values.dtype),
                                                   .shape = {values.outer, values.channels, values.inner},
                                                   .out = all,
                                                   .in = {all, {(void *)bias, values.dtype, 0, {0, 1, 0}}}}))
        return false;
    return !epilogue || map_dense(device, epilogue, values.data, values.dtype, values);
}

bool skf__convert_channels(skf__device *device, void *target, skf_dtype dtype, skf__channels source, bool transpose)
{
    if (!transpose || source.channels == 1 || source.inner == 1)
        return map_dense(device, SKF__FORMULA_COPY, target, dtype, source);
    const int64_t size = source.channels * source.inner;
    return map_axes(device, &(skf__map_args){.formula = SKF__FORMULA_COPY,
                                             .compute = skf__compute_dtype(source.dtype),
                                             .shape = {source.outer, source.inner, source.channels},
                                             .out = {target, dtype, 0, {size, source.channels, 1}},
                                             .in = {{source.data, source.dtype, 0, {size, 1, source.inner}}}});
}

bool skf__blas_is_tuned(void)
{
    const char *core = openblas_get_corename();
    if (skf__cpu_isa() == SKF__ISA_AVX512)
        return !strcmp(core, "SkylakeX") || !strcmp(core, "Cooperlake") || !strcmp(core, "SapphireRapids");
    return skf__cpu_isa() == SKF__ISA_AVX2 && (!strcmp(core, "Haswell") || !strcmp(core, "Zen"));
}

typedef struct {
    enum CBLAS_TRANSPOSE transpose;
    int64_t leading;
} blas_layout;

static blas_layout layout_of(skf__strided m, int64_t rows, int64_t columns)
{
    if ((m.column == 1 || columns == 1) && (m.row >= columns || rows == 1))
        return (blas_layout){CblasNoTrans, rows == 1 ? columns : m.row};
    return (blas_layout){CblasTrans, columns == 1 ? rows : m.column};
}

static skf__strided transposed(skf__strided m)
{
    return (skf__strided){m.data, m.column, m.row};
}

/* BLAS's matrix-vector product reads its matrix once, where its matrix product would pack it. */
static void times_vector(skf_dtype dtype, int32_t rows, int32_t depth, skf__strided a, skf__strided x, skf__strided y,
                         bool accumulate)
{
    const blas_layout layout = layout_of(a, rows, depth);
    const int32_t lines = layout.transpose == CblasTrans ? depth : rows, length = rows + (depth - lines);
    const int32_t x_step = depth == 1 ? 1 : (int32_t)x.row, y_step = rows == 1 ? 1 : (int32_t)y.row;
    /* Some releases scale the old values by zero, which leaves NaN as it is. */
    for (int64_t i = 0; !accumulate && i < rows; i++)
        skf__store_double(y.data, dtype, i * y_step, 0);
    if (dtype == SKF_F32)
        cblas_sgemv(CblasRowMajor, layout.transpose, lines, length, 1, a.data, (int32_t)layout.leading, x.data, x_step,
                    1, y.data, y_step);
    else
        cblas_dgemv(CblasRowMajor, layout.transpose, lines, length, 1, a.data, (int32_t)layout.leading, x.data, x_step,
                    1, y.data, y_step);
}

bool skf__blas_product(skf_dtype dtype, int64_t rows, int64_t columns, int64_t depth, skf__strided a, skf__strided b,
                       skf__strided c, bool accumulate)
{
    if ((rows | columns | depth | a.row | a.column | b.row | b.column | c.row | c.column) > INT_MAX)
        return skf__fail(SKF_ELIMIT, "matmul", "an %s matrix has a length or a stride of more than %d elements",
                         skf__dtype_name(dtype), INT_MAX);
    const blas_layout out = layout_of(c, rows, columns);
    if (columns > 1 && (rows == 1 || out.transpose == CblasTrans))
        return skf__blas_product(dtype, columns, rows, depth, transposed(b), transposed(a), transposed(c), accumulate);
    skf__cpu_threads();
    const int32_t m = (int32_t)rows, n = (int32_t)columns, k = (int32_t)depth;
    const blas_layout left = layout_of(a, rows, depth), right = layout_of(b, depth, columns);
    if (columns == 1)
        times_vector(dtype, m, k, a, b, c, accumulate);
    else if (dtype == SKF_F32)
        cblas_sgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading, b.data,
                    (int32_t)right.leading, accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    else
        cblas_dgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading, b.data,
                    (int32_t)right.leading, accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    return true;
}
