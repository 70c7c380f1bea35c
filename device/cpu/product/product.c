/* What the CPU's convolutions and matrix products share around the multiplication itself. */
#include "device/cpu/product/product.h"

#include "device/cpu/runtime/cpu.h"
#include "device/kernels/map.h"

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
                               .out = {target, dtype, {0}, {1}},
                               .in = {{source.data, source.dtype, {0}, {1}}}};
    return device->backend->map(device, &map);
}

bool skf__finish_product(skf__device *device, skf__channels values, const void *bias, int32_t epilogue)
{
    const skf__operand all = {values.data, values.dtype, {0}, {values.channels * values.inner, values.inner, 1}};
    if (bias && !map_axes(device, &(skf__map_args){.formula = SKF__FORMULA_ADD,
                                                   .compute = skf__compute_dtype(values.dtype),
                                                   .shape = {values.outer, values.channels, values.inner},
                                                   .out = all,
                                                   .in = {all, {(void *)bias, values.dtype, {0}, {0, 1, 0}}}}))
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
                                             .out = {target, dtype, {0}, {size, source.channels, 1}},
                                             .in = {{source.data, source.dtype, {0}, {size, 1, source.inner}}}});
}
