/* Turning the window options of convolutions and pools into a checked geometry. */
#include "ops/nn/window.h"

#include <inttypes.h>

/* Lengths and extents stay below this, so that sums of a few of them cannot overflow. */
#define LONGEST (INT64_MAX / 8)

bool skf__resolve_per_axis(skf__per_axis option, int32_t rank, int64_t fallback, const char *who, const char *name,
                           int64_t *values)
{
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++) {
        const int32_t own = option.each ? option.each[i] : 0, value = own ? own : option.all;
        if (own && option.all)
            return skf__fail(SKF_EINVAL, who, "both %s and %ss are set; give one of them", name, name);
        if (own && i >= rank)
            return skf__fail(SKF_EINVAL, who, "%ss[%d] is set, but the number of spatial axes is %d", name, i, rank);
        if (value < 0)
            return skf__fail(SKF_EINVAL, who, "%s is %d along spatial axis %d, and cannot be negative", name, value, i);
        if (i < rank)
            values[i] = value ? value : fallback;
    }
    return true;
}

/* pads[0] is the padding before each axis and pads[1] the padding after it. */
static bool resolve_padding(const skf__window_options *options, int32_t rank, const char *who,
                            int64_t pads[2][SKF__WINDOW_AXES])
{
    const skf_pad_mode mode = options->pad_mode;
    if (mode != SKF_PAD_EXPLICIT && mode != SKF_PAD_SAME && mode != SKF_PAD_VALID)
        return skf__fail(SKF_EINVAL, who, "pad_mode %d is not a skf_pad_mode", (int)mode);
    for (int32_t side = 0; side < 2; side++) {
        int32_t each[SKF__WINDOW_AXES] = {0};
        for (int32_t i = 0; options->paddings && i < SKF__WINDOW_AXES; i++)
            each[i] = options->paddings[i][side];
        if (!skf__resolve_per_axis((skf__per_axis){options->padding, each}, rank, 0, who, "padding", pads[side]))
            return false;
        if (mode != SKF_PAD_EXPLICIT && (options->padding || each[0] || each[1] || each[2]))
            return skf__fail(SKF_EINVAL, who, "%s chooses the padding, so padding and paddings must be zero",
                             mode == SKF_PAD_SAME ? "SKF_PAD_SAME" : "SKF_PAD_VALID");
    }
    return true;
}

static void pad_same(skf__window_axis *axis)
{
    const int64_t total = skf__max(skf__window_overhang(axis), 0);
    axis->before = total / 2;
    axis->after = total - axis->before;
}

/* The number of windows, which is not positive if none fits. */
static int64_t count_windows(const skf__window_axis *axis, bool ceil_mode)
{
    const int64_t room =
        axis->input + axis->before + axis->after - skf__window_extent(axis) + (ceil_mode ? axis->stride - 1 : 0);
    if (room < 0)
        return 0;
    const int64_t last = room / axis->stride;
    return ceil_mode && last * axis->stride >= axis->input + axis->before ? last : last + 1;
}

static bool size_plain(const skf__window_options *options, const skf_dims *input, int32_t i, const char *who,
                       skf__window_axis *axis)
{
    axis->input = input->dim[2 + i];
    if (options->pad_mode == SKF_PAD_SAME) {
        axis->output = skf__ceil_div(axis->input, axis->stride);
        pad_same(axis);
    } else {
        axis->output = count_windows(axis, options->ceil_mode);
    }
    return axis->output > 0 ||
           skf__fail(SKF_ESHAPE, who,
                     "input %s has length %" PRId64 " along spatial axis %d, or %" PRId64
                     " with padding, but a kernel of %" PRId64 " with dilation %" PRId64 " needs %" PRId64,
                     SKF__DIMS_TEXT(input), axis->input, i, axis->input + axis->before + axis->after, axis->kernel,
                     axis->dilation, skf__window_extent(axis));
}

static bool size_transposed(const skf__window_options *options, const skf_dims *input, int32_t i, int64_t appended,
                            const char *who, skf__window_axis *axis)
{
    axis->output = input->dim[2 + i];
    if (appended >= skf__max(axis->stride, axis->dilation))
        return skf__fail(SKF_EINVAL, who,
                         "output_padding %" PRId64 " along spatial axis %d must be less than the stride, %" PRId64
                         ", or the dilation, %" PRId64,
                         appended, i, axis->stride, axis->dilation);
    if (axis->output > LONGEST / axis->stride)
        return skf__fail(SKF_ELIMIT, who, "input %s with stride %" PRId64 " gives too large an output",
                         SKF__DIMS_TEXT(input), axis->stride);
    if (options->pad_mode == SKF_PAD_SAME) {
        axis->input = axis->output * axis->stride;
        pad_same(axis);
        return !appended ||
               skf__fail(SKF_EINVAL, who, "SKF_PAD_SAME chooses the output's size, so output_padding must be zero");
    }
    const int64_t whole = (axis->output - 1) * axis->stride + skf__window_extent(axis) + appended;
    axis->input = whole - axis->before - axis->after;
    return axis->input > 0 || skf__fail(SKF_ESHAPE, who,
                                        "input %s gives %" PRId64 " cells along spatial axis %d, and padding {%" PRId64
                                        ", %" PRId64 "} removes them all",
                                        SKF__DIMS_TEXT(input), whole, i, axis->before, axis->after);
}

typedef struct {
    int64_t strides[SKF__WINDOW_AXES], dilations[SKF__WINDOW_AXES], appended[SKF__WINDOW_AXES];
    int64_t pads[2][SKF__WINDOW_AXES];
} per_axis_options;

static bool resolve_options(const skf__window_options *options, int32_t rank, const char *who, per_axis_options *each)
{
    if (!skf__resolve_per_axis(options->stride, rank, 0, who, "stride", each->strides) ||
        !skf__resolve_per_axis(options->dilation, rank, 1, who, "dilation", each->dilations) ||
        !skf__resolve_per_axis(options->output_padding, rank, 0, who, "output_padding", each->appended))
        return false;
    for (int32_t i = 0; i < rank && i < SKF__WINDOW_AXES; i++)
        if (each->appended[i] && !options->transposed)
            return skf__fail(SKF_EINVAL, who, "output_padding is only for transposed convolutions");
    return resolve_padding(options, rank, who, each->pads);
}

bool skf__check_window_options(const skf__window_options *options, int32_t rank, const char *who)
{
    per_axis_options unused;
    return resolve_options(options, rank, who, &unused);
}

bool skf__resolve_kernel(skf__per_axis option, int32_t rank, const char *who, int64_t *lengths)
{
    if (!skf__resolve_per_axis(option, rank, 0, who, "kernel", lengths))
        return false;
    for (int32_t i = 0; i < rank && i < SKF__WINDOW_AXES; i++)
        if (lengths[i] == 0)
            return skf__fail(SKF_EINVAL, who, "give the window's size, as .kernel or as all %d of .kernels", rank);
    return true;
}

bool skf__resolve_window(const skf__window_options *options, const skf_dims *input, const int64_t *kernel,
                         const char *who, skf__window *window)
{
    const int32_t rank = input->rank - 2;
    per_axis_options each;
    if (!resolve_options(options, rank, who, &each))
        return false;
    memset(window, 0, sizeof *window);
    window->rank = rank;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++)
        window->axis[i] = (skf__window_axis){.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};
    for (int32_t i = 0; i < rank && i < SKF__WINDOW_AXES; i++) {
        if (kernel[i] <= 0)
            return skf__fail(SKF_EINVAL, who, "the kernel has length %" PRId64 " along spatial axis %d", kernel[i], i);
        if (input->dim[2 + i] == 0)
            return skf__fail(SKF_ESHAPE, who, "input %s is empty along spatial axis %d", SKF__DIMS_TEXT(input), i);
        if (kernel[i] > LONGEST / each.dilations[i] || input->dim[2 + i] > LONGEST)
            return skf__fail(SKF_ELIMIT, who, "the kernel or the input is too long along spatial axis %d", i);
        skf__window_axis *axis = &window->axis[SKF__WINDOW_AXES - rank + i];
        axis->kernel = kernel[i];
        axis->stride = each.strides[i] ? each.strides[i] : options->stride_is_kernel ? kernel[i] : 1;
        axis->dilation = each.dilations[i];
        axis->before = each.pads[0][i];
        axis->after = each.pads[1][i];
        if (options->transposed ? !size_transposed(options, input, i, each.appended[i], who, axis)
                                : !size_plain(options, input, i, who, axis))
            return false;
    }
    return true;
}

skf_dims skf__window_input_shape(const skf__window *window, int64_t batch, int64_t channels)
{
    skf_dims shape = {{batch, channels}, window->rank + 2};
    for (int32_t i = 0; i < window->rank; i++)
        shape.dim[2 + i] = skf__window_at(window, i)->input;
    return shape;
}

skf_dims skf__window_output_shape(const skf__window *window, int64_t batch, int64_t channels)
{
    skf_dims shape = {{batch, channels}, window->rank + 2};
    for (int32_t i = 0; i < window->rank; i++)
        shape.dim[2 + i] = skf__window_at(window, i)->output;
    return shape;
}
