/* Convolutions of int8 operands by oneDNN, from f32 to f32. The sums are exact on every processor. */
#ifndef SKF_DEVICE_CPU_INT8_H
#define SKF_DEVICE_CPU_INT8_H

#include "device/cpu/onednn.h"

/* oneDNN's primitives for one layer, each with the weights packed to its liking. One thread uses it at a time. */
typedef struct skf__int8_plans skf__int8_plans;
void skf__int8_plans_free(skf__int8_plans *plans); /* accepts NULL */

/* x and y are dense and channels-last. The window is that of ops/conv.h. */
typedef struct {
    bool transposed;
    int64_t batch, groups, in_channels, out_channels; /* of x and of y */
    skf__window window;
    const float *x;
    float scale;                /* of x */
    const int8_t *weights;      /* row-major, in -127..127: [out, in / groups, ...] or [in, out / groups, ...] */
    const float *weight_scales; /* for each channel of y */
    const float *bias;          /* may be NULL */
    float *y;
    skf__int8_plans **plans; /* NULL at first, and to be freed when the weights change */
} skf__int8_args;

/* Also declines an x that holds a NaN. It may have written to y by then. */
skf__onednn_result skf__int8_conv(skf__device *device, const skf__int8_args *args);

/* The loops around the product, for each instruction set. */
enum { SKF__SAW_NEGATIVE = 1, SKF__SAW_NAN = 2 };
typedef struct {
    /* Returns what it saw. */
    uint32_t (*quantize)(int8_t *out, const float *x, float scale, int64_t count);
    /* Leaves the positive values, and gives `negatives` the magnitudes of the others. */
    void (*split)(int8_t *values, uint8_t *negatives, int64_t count);
    /* y = (y - subtrahend) * factors + bias, over rows of `width`. The subtrahend may be NULL. */
    void (*rescale)(float *y, const float *subtrahend, const float *factors, const float *bias, int64_t rows,
                    int64_t width);
} skf__int8_loops;
extern const skf__int8_loops skf__int8_loops_baseline, skf__int8_loops_avx2, skf__int8_loops_avx512;

#endif
