/* The geometry that the CPU's convolution algorithms share. */
#include "device/cpu/conv/geometry.h"

skf__conv_algorithm *skf__forced_conv_algorithm(void)
{
    static __thread skf__conv_algorithm forced;
    return &forced;
}

skf__channels skf__conv_operand(const skf__conv_args *args, skf__conv_pass pass)
{
    const skf__window *window = &args->window;
    skf__channels operand = {args->y, args->dtype, args->batch, args->out_channels, skf__window_outputs(window)};
    if (pass == SKF__CONV_INPUT_GRADIENT)
        operand = (skf__channels){args->x, args->dtype, args->batch, args->in_channels, skf__window_inputs(window)};
    if (pass == SKF__CONV_WEIGHT_GRADIENT)
        operand = (skf__channels){args->w, args->dtype, args->out_channels, args->in_channels / args->groups,
                                  skf__window_taps(window)};
    if (args->channels_last) {
        operand.outer *= operand.inner;
        operand.inner = 1;
    }
    return operand;
}

skf__stencil_axis skf__forward_stencil(const skf__window_axis *axis)
{
    return (skf__stencil_axis){.positions = axis->output,
                               .step = 1,
                               .written_length = axis->output,
                               .taps = axis->kernel,
                               .stride = axis->stride,
                               .offset = -axis->before,
                               .spacing = axis->dilation,
                               .length = axis->input,
                               .tap_step = 1};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Tap t reaches input i from output (i + before - t * dilation) / stride, where that divides. The stencil runs through
 * those taps backwards, so that the cells it reads ascend. */
skf__stencil_axis skf__gradient_stencil(const skf__window_axis *axis, int64_t phase)
{
    const int64_t divisor = greatest_common_divisor(axis->stride, axis->dilation), period = axis->stride / divisor;
    int64_t last = axis->kernel - 1;
    while (last >= 0 && (phase + axis->before - last * axis->dilation) % axis->stride != 0)
        last--;
    return (skf__stencil_axis){.positions = skf__ceil_div(axis->input - phase, axis->stride),
                               .first = phase,
                               .step = axis->stride,
                               .written_length = axis->input,
                               .taps = last < 0 ? 0 : last / period + 1,
                               .stride = 1,
                               .offset = (phase + axis->before - last * axis->dilation) / axis->stride,
                               .spacing = axis->dilation / divisor,
                               .length = axis->output,
                               .first_tap = last,
                               .tap_step = -period};
}
