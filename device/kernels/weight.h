/* The kernels that pack a weight into few bits, and multiply f32 activations by a weight in any of its formats. */
#ifndef SKF_DEVICE_KERNELS_WEIGHT_H
#define SKF_DEVICE_KERNELS_WEIGHT_H

#include "device/backend.h"

enum { SKF__WEIGHT_GROUP = 32, SKF__NF4_LEVEL_COUNT = 16 };

/* NormalFloat, from "QLoRA" by Dettmers and others: quantiles of a normal distribution, scaled to -1..1. */
#define SKF__NF4_LEVELS                                                                                          \
    -1.0F, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F, 0.0795803F, \
        0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1.0F

/* Dense [rows, length], of which neither is zero. The dtype of `data` tells the format:
 *   SKF_F32, SKF_F16, SKF_BF16   the values
 *   SKF_I8   a value is its byte times its group's scale
 *   SKF_U8   a value is a level of NF4 times its group's scale; byte j of a group's 16 has the level of value j in its
 *            low half, and that of value j + 16 in its high half
 * In the last two, `length` is a multiple of SKF__WEIGHT_GROUP. */
typedef struct {
    skf_dtype dtype;
    int64_t rows, length;
    void *data;
    uint16_t *scales; /* bf16 [rows, length / SKF__WEIGHT_GROUP], or NULL */
} skf__weight_matrix;

/* out [count, rows] = x [count, length] weight^T + bias, or if `backward`, out [count, length] = x [count, rows]
 * weight.
 */
struct skf__weight_product_args {
    skf__weight_matrix weight;
    bool backward;
    int64_t count; /* not zero */
    const float *x, *bias;
    float *out;
};

/* Fills a matrix of SKF_I8 or SKF_U8. A group's scale is its largest magnitude, over 127 for SKF_I8, rounded up to
 * bf16, and each value takes the nearest code. */
struct skf__pack_weight_args {
    skf__weight_matrix weight;
    skf_dtype dtype; /* of the values, which are dense */
    const void *values;
    bool *overflows; /* on the host; set if a value is not finite or its scale would not be */
};

#endif
