/* The convolution kernel: given two of x, w and y in y = conv(x, w), it makes the third or its gradient. */
#ifndef SKF_DEVICE_KERNELS_CONV_H
#define SKF_DEVICE_KERNELS_CONV_H

#include "device/backend.h"
#include "device/kernels/window.h"

typedef enum {
    SKF__CONV_FORWARD,         /* writes y */
    SKF__CONV_INPUT_GRADIENT,  /* writes all of x, cells that no window reads included: a transposed convolution */
    SKF__CONV_WEIGHT_GRADIENT, /* writes w */
} skf__conv_pass;

/* x is [batch, in_channels, inputs...], y is [batch, out_channels, outputs...], and w is [out_channels,
 * in_channels / groups, kernel...]. All three have one floating-point dtype, are dense in one order, and are not empty.
 * Pointers may have no more than their element's alignment.
 *
 * window.axis[i].after is never negative, and the usual formula gives `output` from it, with one exception: when a
 * transposed convolution's output padding is not below its stride, x can have room for windows that y lacks. */
struct skf__conv_args {
    skf__conv_pass pass;
    skf_dtype dtype;
    bool channels_last; /* axis 1 is innermost in x, y and w; otherwise they are row-major */
    bool direct;        /* no output may feel the rounding of an input outside its window, as it does in Winograd's */
    uint32_t flags;     /* SKF__MODE_DETERMINISTIC and SKF__MODE_TF32_CONV */
    int64_t batch, groups, in_channels, out_channels;
    skf__window window;
    void *x, *w, *y;
    const void *bias; /* NULL, or one `dtype` per channel of the x or y that is written */
    int32_t epilogue; /* a skf__formula of one input, with p = q = 0, applied after the bias; 0 for none */
};

#endif
