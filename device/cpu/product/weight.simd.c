/* Products with a weight in few bits, whose blocks are widened as gemm packs them, and the packing of such weights. */
#include "device/cpu/product/weight.h"

#include "core/observe/profile.h"
#include "device/cpu/product/gemm.h"

#include <math.h>

SKF__INLINE void widen_group(skf_dtype format, const skf__weight_matrix *weight, int64_t index, float *out)
{
    const char *group = (const char *)weight->data + skf__weight_bytes(format, index);
    const float scale = skf__group_scale(format, weight->scales, index);
    SKF__UNROLL
    for (int32_t v = 0; v < SKF__GROUP_VECTORS; v++)
        skf__put(out + v * SKF__LANES, skf__get_weights(format, group, v, scale));
}

/* Values index..end-1 of the matrix. */
SKF__INLINE void widen_run(skf_dtype format, const skf__weight_matrix *weight, int64_t index, int64_t end, float *out)
{
    while (index < end) {
        const int64_t skipped = skf__has_scales(format) ? index % SKF__WEIGHT_GROUP : 0;
        const int64_t count = skf__min(SKF__WEIGHT_GROUP - skipped, end - index);
        if (SKF__LIKELY(count == SKF__WEIGHT_GROUP)) {
            widen_group(format, weight, index, out);
        } else if (skf__has_scales(format)) {
            float group[SKF__WEIGHT_GROUP];
            widen_group(format, weight, index - skipped, group);
            memcpy(out, group + skipped, (size_t)count * sizeof(float));
        } else {
            for (int64_t i = 0; i < count; i++)
                out[i] = skf__get_weight(format, weight->data, index + i);
        }
        index += count;
        out += count;
    }
}

static void widen_piece(const void *context, const float *data, skf__piece piece, float *out, int64_t out_leading)
{
    (void)data;
    const skf__weight_matrix weight = *(const skf__weight_matrix *)context;
    for (int64_t i = 0; i < piece.lines; i++) {
        const int64_t index = (piece.line + i) * weight.length + piece.first;
        SKF__FOR_FORMAT(weight.dtype, widen_run(format, &weight, index, index + piece.length, out + i * out_leading))
    }
}

bool SKF__SIMD(weight_product)(skf__device *device, const skf__weight_product_args *args)
{
    const skf__weight_matrix *weight = &args->weight;
    if (!args->backward && skf__has_few_rows(args->count, weight->length)) {
        skf__note_kernel("few_rows");
        SKF__SIMD(few_rows)(args);
        return true;
    }
    const int64_t columns = args->backward ? weight->length : weight->rows;
    const int64_t depth = args->backward ? weight->rows : weight->length;
    const skf__gemm_operand widened = {{weight->data, !args->backward, weight->length, {0}},
                                       widen_piece,
                                       weight,
                                       .bits = (int32_t)skf__weight_bytes(weight->dtype, 8)};
    skf__note_kernel("gemm");
    return SKF__SIMD(gemm)(device, &(skf__gemm){.rows = args->count,
                                                .columns = columns,
                                                .depth = depth,
                                                .a = {.matrices = {args->x, false, depth, {0}}},
                                                .b = widened,
                                                .c = args->out,
                                                .c_row = columns,
                                                .bias = args->bias});
}

/* The bits of the smallest bf16 that is at least the group's largest magnitude over `top`. */
static uint16_t scale_of(const float *values, float top)
{
    uint32_t bits[SKF__WEIGHT_GROUP], largest = 0;
    memcpy(bits, values, sizeof bits);
    for (int32_t i = 0; i < SKF__WEIGHT_GROUP; i++) /* as integers, so that a NaN is the largest */
        largest = (bits[i] & INT32_MAX) > largest ? bits[i] & INT32_MAX : largest;
    float scale;
    memcpy(&scale, &largest, sizeof scale);
    scale /= top;
    memcpy(&largest, &scale, sizeof scale);
    return (uint16_t)((largest + UINT16_MAX) >> 16);
}

static void pack_int8(const float *values, float scale, int8_t *codes)
{
    for (int32_t i = 0; i < SKF__WEIGHT_GROUP; i++)
        codes[i] = (int8_t)rintf(values[i] / scale);
}

static void pack_nf4(const float *values, float scale, uint8_t *codes)
{
    static const float levels[] = {SKF__NF4_LEVELS};
    int32_t nearest[SKF__WEIGHT_GROUP];
    for (int32_t i = 0; i < SKF__WEIGHT_GROUP; i += SKF__LANES) {
        const skf__floats scaled = skf__get(values + i) / scale;
        skf__integers level = {0};
        for (int32_t below = 0; below < SKF__NF4_LEVEL_COUNT - 1; below++)
            level -= scaled > (levels[below] + levels[below + 1]) / 2;
        memcpy(nearest + i, &level, sizeof level);
    }
    for (int32_t i = 0; i < SKF__WEIGHT_GROUP / 2; i++)
        codes[i] = (uint8_t)(nearest[i] | nearest[i + SKF__WEIGHT_GROUP / 2] << 4);
}

static void pack_groups(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__pack_weight_args *args = context;
    const skf_dtype format = args->weight.dtype;
    const float top = format == SKF_I8 ? INT8_MAX : 1;
    for (int64_t group = begin; group < end; group++) {
        float room[SKF__WEIGHT_GROUP];
        const int64_t index = group * SKF__WEIGHT_GROUP;
        const float *values = SKF__SIMD(load)(room, SKF_F32, skf__element(args->values, args->dtype, index),
                                              args->dtype, 1, SKF__WEIGHT_GROUP);
        const uint16_t bits = args->weight.scales[group] = scale_of(values, top);
        const float scale = bits ? skf__from_bf16(bits) : 1;
        void *codes = (char *)args->weight.data + skf__weight_bytes(format, index);
        if (bits > INT16_MAX || !isfinite(scale * top))
            __atomic_store_n(args->overflows, true, __ATOMIC_RELAXED);
        else if (format == SKF_I8)
            pack_int8(values, scale, codes);
        else
            pack_nf4(values, scale, codes);
    }
}

bool SKF__SIMD(pack_weight)(skf__device *device, const skf__pack_weight_args *args)
{
    (void)device;
    skf__parallel_for(args->weight.rows * args->weight.length / SKF__WEIGHT_GROUP, 4 * SKF__WEIGHT_GROUP, pack_groups,
                      args);
    return true;
}
