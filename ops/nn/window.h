/* Turning the window options of convolutions and pools into a checked geometry. */
#ifndef SKF_OPS_NN_WINDOW_H
#define SKF_OPS_NN_WINDOW_H

#include "core/shape.h"
#include "device/kernels/window.h"

/* An option as the caller gave it: one value for every axis, or one for each. */
typedef struct {
    int32_t all;
    const int32_t *each; /* three, or NULL */
} skf__per_axis;

typedef struct {
    skf__per_axis stride, dilation, output_padding;
    int32_t padding;
    const int32_t (*paddings)[2];
    skf_pad_mode pad_mode;
    bool ceil_mode;
    bool stride_is_kernel; /* the default stride: the kernel's size, as in pools, rather than 1 */
    bool transposed;
} skf__window_options;

/* The designators for the fields that skf_conv_options and skf_pool_options have in common. */
#define SKF__WINDOW_OPTIONS(options)                                                                            \
    .stride = {(options)->stride, (options)->strides}, .dilation = {(options)->dilation, (options)->dilations}, \
    .padding = (options)->padding, .paddings = (options)->paddings, .pad_mode = (options)->pad_mode

/* Gives values[0..rank-1], with `fallback` for each zero. `name` is the singular field's. Negative values, both forms
 * at once, and entries past the rank are SKF_EINVAL. */
bool skf__resolve_per_axis(skf__per_axis option, int32_t rank, int64_t fallback, const char *who, const char *name,
                           int64_t *values);

/* The same for a kernel's size, which has no default. */
bool skf__resolve_kernel(skf__per_axis option, int32_t rank, const char *who, int64_t *lengths);
/* The checks of skf__resolve_window() that need no input. */
bool skf__check_window_options(const skf__window_options *options, int32_t rank, const char *who);

/* The geometry of `kernel`, one length per spatial axis, over an input [batch, channels, ...] of rank 3 to 5.
 * If `transposed`, it is that of the plain convolution that has the given shape as its output. */
bool skf__resolve_window(const skf__window_options *options, const skf_dims *input, const int64_t *kernel,
                         const char *who, skf__window *window);

/* Spatial axis i as the caller counts them. */
static inline const skf__window_axis *skf__window_at(const skf__window *window, int32_t i)
{
    return &window->axis[SKF__WINDOW_AXES - window->rank + i];
}

/* [batch, channels, ...] with the lengths of the window's input, or of its output. */
skf_dims skf__window_input_shape(const skf__window *window, int64_t batch, int64_t channels);
skf_dims skf__window_output_shape(const skf__window *window, int64_t batch, int64_t channels);

#endif
