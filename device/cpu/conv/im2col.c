/* f64 convolution by im2col and matrix products, in either order, with a workspace of bounded size. */
#include "core/observe/profile.h"
#include "device/allocator.h"
#include "device/cpu/conv/geometry.h"
#include "device/cpu/product/product.h"
#include "device/cpu/product/strided.h"
#include "device/cpu/runtime/cpu.h"

enum { WORKSPACE_DOUBLES = 1 << 19 }; /* or one patch, if that is more */

/* The patches of some outputs of one image and group. Each has a filter's order. */
typedef struct {
    const skf__window *window;
    double *x, *patches;
    int64_t first, count; /* outputs */
    int64_t channels, length;
    int64_t x_channel, x_cell, patch_channel, patch_tap; /* strides */
} chunk;

/* The cell that a tap of an output reads, or -1 for padding. */
static int64_t cell_of(const skf__window *window, int64_t output, int64_t tap)
{
    int64_t cell = 0, step = 1;
    for (int32_t i = SKF__WINDOW_AXES - 1; i >= SKF__WINDOW_AXES - window->rank; i--) {
        const skf__window_axis *axis = &window->axis[i];
        const int64_t at = output % axis->output * axis->stride - axis->before + tap % axis->kernel * axis->dilation;
        if (at < 0 || at >= axis->input)
            return -1;
        cell += at * step;
        step *= axis->input;
        output /= axis->output;
        tap /= axis->kernel;
    }
    return cell;
}

static void gather_outputs(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const chunk *c = context;
    for (int64_t output = begin; output < end; output++)
        for (int64_t tap = 0; tap < skf__window_taps(c->window); tap++) {
            const int64_t cell = cell_of(c->window, c->first + output, tap);
            double *patch = c->patches + output * c->length + tap * c->patch_tap;
            for (int64_t i = 0; i < c->channels; i++)
                patch[i * c->patch_channel] = cell < 0 ? 0 : c->x[cell * c->x_cell + i * c->x_channel];
        }
}

static void scatter_channels(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const chunk *c = context;
    for (int64_t output = 0; output < c->count; output++)
        for (int64_t tap = 0; tap < skf__window_taps(c->window); tap++) {
            const int64_t cell = cell_of(c->window, c->first + output, tap);
            const double *patch = c->patches + output * c->length + tap * c->patch_tap;
            for (int64_t i = begin; cell >= 0 && i < end; i++)
                c->x[cell * c->x_cell + i * c->x_channel] += patch[i * c->patch_channel];
        }
}

/* Without a workspace the convolution is pointwise, and x is its own patches. */
static void run_chunk(const skf__conv_args *args, const chunk *c, void *w, skf__strided y)
{
    const int64_t filters = args->out_channels / args->groups;
    const skf__strided patches = c->patches ? (skf__strided){c->patches, c->length, 1}
                                            : (skf__strided){c->x + c->first * c->x_cell, c->x_cell, c->x_channel};
    if (args->pass == SKF__CONV_INPUT_GRADIENT) {
        skf__strided_product(
            (skf__product_args){SKF_F64, c->count, c->length, filters, y, {w, c->length, 1}, patches, false});
        if (c->patches)
            skf__parallel_for(c->channels, c->count * skf__window_taps(c->window), scatter_channels, c);
        return;
    }
    if (c->patches)
        skf__parallel_for(c->count, c->length, gather_outputs, c);
    if (args->pass == SKF__CONV_FORWARD)
        skf__strided_product(
            (skf__product_args){SKF_F64, c->count, filters, c->length, patches, {w, 1, c->length}, y, false});
    else
        skf__strided_product((skf__product_args){
            SKF_F64, filters, c->length, c->count, {y.data, y.column, y.row}, patches, {w, c->length, 1}, true});
}

bool skf__im2col_conv(skf__device *device, const skf__conv_args *args)
{
    const int64_t inputs = skf__window_inputs(&args->window), outputs = skf__window_outputs(&args->window);
    const int64_t taps = skf__window_taps(&args->window), channels = args->in_channels / args->groups;
    const int64_t filters = args->out_channels / args->groups;
    const bool last = args->channels_last, pointwise = skf__is_pointwise(&args->window);
    const int64_t y_cell = last ? args->out_channels : 1, y_channel = last ? 1 : outputs;
    chunk c = {.window = &args->window,
               .channels = channels,
               .length = channels * taps,
               .x_channel = last ? 1 : inputs,
               .x_cell = last ? args->in_channels : 1,
               .patch_channel = last ? 1 : taps,
               .patch_tap = last ? channels : 1};
    const int64_t most = pointwise ? outputs : skf__min(skf__max(WORKSPACE_DOUBLES / c.length, 1), outputs);
    skf__note_kernel("im2col");
    SKF__WORKSPACE skf__memory memory = {0};
    if (!pointwise) {
        memory = skf__allocate(device, (size_t)(most * c.length) * sizeof(double));
        c.patches = memory.data;
        if (!memory.data)
            return false;
    }
    if (args->pass == SKF__CONV_WEIGHT_GRADIENT)
        memset(args->w, 0, (size_t)skf__conv_weights(args) * sizeof(double));
    if (args->pass == SKF__CONV_INPUT_GRADIENT && !pointwise)
        memset(args->x, 0, (size_t)(args->batch * args->in_channels * inputs) * sizeof(double));
    for (int64_t image = 0; image < args->batch; image++)
        for (int64_t group = 0; group < args->groups; group++) {
            c.x = (double *)args->x + image * args->in_channels * inputs + group * channels * c.x_channel;
            double *y = (double *)args->y + image * args->out_channels * outputs + group * filters * y_channel;
            for (c.first = 0; c.first < outputs; c.first += most) {
                c.count = skf__min(most, outputs - c.first);
                run_chunk(args, &c, (double *)args->w + group * filters * c.length,
                          (skf__strided){y + c.first * y_cell, y_cell, y_channel});
            }
        }
    return true;
}
