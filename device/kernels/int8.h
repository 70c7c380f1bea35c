/* The int8 kernels: quantizing, its reverse, and a convolution with all that follows it. */
#ifndef SKF_DEVICE_KERNELS_INT8_H
#define SKF_DEVICE_KERNELS_INT8_H

#include "device/backend.h"
#include "device/kept_weights.h"
#include "device/kernels/conv.h"

enum {
    SKF__INT8_SLACK = 64, /* bytes after a quantized tensor that kernels may read */
    SKF__INT8_STEPS = 2,
    SKF__INT8_POOL_LINES = 64, /* the most that the window of a pool has along the depth and the height together */
};

/* What quantizing found among the values. */
enum { SKF__SAW_NEGATIVE = 1, SKF__SAW_NAN = 2 };

/* Dense values: f32 if the scale is 0, and otherwise int8 steps of that size. */
typedef struct {
    void *data;
    float scale;
} skf__int8_values;

/* activation(norm(value) + addend), of which any part may be missing. */
typedef struct {
    const float *coefficients; /* of one sample, as in device/kernels/norm.h */
    bool after_pool;           /* the norm comes after it, so its signs do not decide which cell is the largest */
    skf__int8_values addend;   /* channels-last, after any pool */
    int32_t activation;
    double parameter;
} skf__int8_step;

struct skf__int8_args {
    /* Channels-last, and the forward pass or the input gradient. The operand that is read is SKF_I8, or SKF_U8 if it
     * has no negative value, and the weights are in -127..127. The bias is f32; the operand to write is not used. */
    skf__conv_args conv;
    skf__kept_weights *kept;
    float scale;                /* of what is read */
    const float *weight_scales; /* for each channel of the result */
    /* A max pool if it has a rank, with no dilation and a cell in every window. It runs on the sums, so the steps
     * before it must have no addend, and no activation that ever falls. */
    skf__window pool;
    int32_t step_count; /* at least 1 */
    skf__int8_step steps[SKF__INT8_STEPS];
    int64_t plane; /* 0, or the result is row-major, with this many cells in each channel of an image */
    skf__int8_values result;
    uint32_t *seen; /* on the host: receives what an int8 result held */
};

/* Writes clamp(round(x / scale), -128, 127). */
struct skf__quantize_args {
    const float *x;
    skf__int8_values out;
    int64_t count;
    uint32_t *seen; /* on the host: receives what x held */
};

struct skf__dequantize_args {
    skf__int8_values x;
    float *out;
    int64_t count;
};

#endif
