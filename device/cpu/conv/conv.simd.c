/* The convolution kernel: picks an algorithm by fixed rules, and brings other dtypes and orders to channels-last f32.
 */
#include "device/cpu/conv/conv.h"

#include "core/observe/profile.h"
#include "device/allocator.h"
#include "device/cpu/runtime/onednn.h"

enum { STAGED_FLOATS = 1 << 22 }; /* of x and y together, or one image if that is more */

/* Groups so narrow would leave most of a matrix product's tiles empty. */
static bool has_narrow_groups(const skf__conv_args *args)
{
    const int64_t members = args->in_channels / args->groups;
    return args->groups > 1 && args->in_channels == args->out_channels && members <= skf__min(SKF__LANES, 8) &&
           (members & (members - 1)) == 0;
}

static bool fits_winograd(const skf__conv_args *args)
{
    const skf__window_axis *axis = args->window.axis;
    for (int32_t i = 1; i < SKF__WINDOW_AXES; i++)
        if (axis[i].kernel != 3 || axis[i].stride != 1 || axis[i].dilation != 1)
            return false;
    return !args->direct && args->groups == 1 && axis[0].stride == 1 && axis[0].dilation == 1;
}

/* Compares the time of the two ways, counted in multiply-adds. */
static bool winograd_pays(const skf__conv_args *args)
{
    enum { GATHER = 4, TRANSFORM = 12, FILTER_TRANSFORM = 10, MOST_REDUCED = 4096, LEAST_MULTIPLIES = 1 << 20 };
    const skf__window_axis *axis = args->window.axis;
    const bool backwards = args->pass == SKF__CONV_INPUT_GRADIENT;
    const int64_t read = backwards ? args->out_channels : args->in_channels;
    const int64_t written = skf__round_up(backwards ? args->in_channels : args->out_channels, SKF__LANES);
    const double reduced = (double)(axis[0].kernel * read), columns = (double)skf__max(written, SKF__LANES * 3 / 2);
    const double transformed = (double)(axis[0].kernel * skf__round_up(read, SKF__LANES) + written);
    const double planes = (double)(args->batch * axis[0].output);
    const double tiles = planes * (double)(skf__ceil_div(axis[1].output, 4) * skf__ceil_div(axis[2].output, 4));
    const double direct = 9 * planes * (double)(axis[1].output * axis[2].output) * reduced * (columns + GATHER);
    const double winograd = 36 * ((tiles + FILTER_TRANSFORM) * reduced * columns + tiles * TRANSFORM * transformed);
    return winograd < direct && reduced <= MOST_REDUCED && skf__conv_multiplies(args) >= LEAST_MULTIPLIES;
}

static skf__conv_algorithm choose(const skf__conv_args *args)
{
    const skf__conv_algorithm forced = *skf__forced_conv_algorithm();
    if (forced == SKF__CONV_GEMM)
        return forced;
    if (skf__is_depthwise(args) || has_narrow_groups(args))
        return SKF__CONV_DEPTHWISE;
    return fits_winograd(args) && (forced == SKF__CONV_WINOGRAD || winograd_pays(args)) ? SKF__CONV_WINOGRAD
                                                                                        : SKF__CONV_GEMM;
}

static bool tries_onednn(skf__device *device, const skf__conv_args *args)
{
    const skf__conv_algorithm forced = *skf__forced_conv_algorithm();
    if (args->dtype != SKF_F32 && (args->dtype != SKF_BF16 || !device->backend->accelerates(device, SKF_BF16)))
        return false;
    if (forced != SKF__CONV_BY_RULE)
        return forced == SKF__CONV_ONEDNN;
    if (skf__conv_multiplies(args) < (1 << 20) || !args->channels_last || skf__is_depthwise(args))
        return false;
    /* oneDNN adds a weight's gradient up in a few running sums of f32, whose roundings grow with their length. */
    const bool correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    if (args->dtype == SKF_BF16)
        return !correlates || args->batch * skf__window_outputs(&args->window) <= 1 << 21;
    if (SKF__LANES < 8 || correlates || choose(args) != SKF__CONV_GEMM)
        return false;
    if (args->groups > 1 || args->out_channels < 16 || skf__window_taps(&args->window) == 1)
        return false;
    /* With AVX-512, oneDNN's direct kernels come close to the peak without gathering patches. */
    return (args->pass == SKF__CONV_INPUT_GRADIENT && args->in_channels <= 4) ||
           (SKF__LANES == 16 && args->in_channels >= 16);
}

static bool run(skf__device *device, const skf__conv_args *args, skf__conv_algorithm algorithm)
{
    skf__note_kernel(algorithm == SKF__CONV_WINOGRAD ? "winograd" : algorithm == SKF__CONV_GEMM ? "gemm" : "depthwise");
    bool finite = true;
    if (algorithm == SKF__CONV_WINOGRAD)
        return SKF__SIMD(conv_winograd)(device, args, &finite) && (finite || run(device, args, SKF__CONV_GEMM));
    return (algorithm == SKF__CONV_DEPTHWISE ? SKF__SIMD(conv_depthwise) : SKF__SIMD(conv_gemm))(device, args);
}

static bool is_ready(skf__channels operand)
{
    return operand.dtype == SKF_F32 && (operand.channels == 1 || operand.inner == 1);
}

static int64_t size_of(skf__channels operand)
{
    return operand.outer * operand.channels * operand.inner;
}

static bool stage(skf__device *device, void *staged, skf__channels operand)
{
    return staged == operand.data || skf__convert_channels(device, staged, SKF_F32, operand, true);
}

static bool unstage(skf__device *device, void *staged, skf__channels operand)
{
    const skf__channels source = {staged, SKF_F32, operand.outer, operand.inner, operand.channels};
    return staged == operand.data || skf__convert_channels(device, operand.data, operand.dtype, source, true);
}

/* Runs images first..first+count-1. `staged` has the weights, the bias, and room for the activations that need it. */
static bool run_images(skf__device *device, const skf__conv_args *args, skf__conv_args staged, int64_t first,
                       int64_t count)
{
    skf__conv_args part = *args;
    part.batch = staged.batch = count;
    part.x = skf__element(args->x, args->dtype, first * args->in_channels * skf__window_inputs(&args->window));
    part.y = skf__element(args->y, args->dtype, first * args->out_channels * skf__window_outputs(&args->window));
    const skf__channels x = skf__conv_operand(&part, SKF__CONV_INPUT_GRADIENT);
    const skf__channels y = skf__conv_operand(&part, SKF__CONV_FORWARD);
    staged.x = is_ready(x) ? x.data : staged.x;
    staged.y = is_ready(y) ? y.data : staged.y;
    const bool writes_x = args->pass == SKF__CONV_INPUT_GRADIENT, writes_y = args->pass == SKF__CONV_FORWARD;
    return (writes_x || stage(device, staged.x, x)) && (writes_y || stage(device, staged.y, y)) &&
           run(device, &staged, choose(&staged)) && (!writes_x || unstage(device, staged.x, x)) &&
           (!writes_y || unstage(device, staged.y, y));
}

static bool run_staged(skf__device *device, const skf__conv_args *args)
{
    const bool correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    const skf__channels w = skf__conv_operand(args, SKF__CONV_WEIGHT_GRADIENT);
    const skf__channels x = skf__conv_operand(args, SKF__CONV_INPUT_GRADIENT);
    const skf__channels y = skf__conv_operand(args, SKF__CONV_FORWARD);
    const skf__channels bias = {(void *)args->bias, args->dtype, 1, skf__conv_operand(args, args->pass).channels, 1};
    const int64_t x_image = is_ready(x) ? 0 : size_of(x) / args->batch;
    const int64_t y_image = is_ready(y) ? 0 : size_of(y) / args->batch;
    const int64_t images = skf__even_block(args->batch, 1, skf__max(STAGED_FLOATS / (x_image + y_image + 1), 1));
    const int64_t x_floats = skf__spread(images * x_image), y_floats = skf__spread(images * y_image);
    /* A weight gradient in several rounds has a total, and after it the present round's share. */
    const int64_t w_floats = skf__spread(size_of(w)), w_copies = correlates && images < args->batch ? 2 : 1;
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(x_floats + y_floats + w_copies * w_floats + bias.channels) * sizeof(float));
    if (!memory.data)
        return false;
    float *weights = (float *)memory.data + x_floats + y_floats, *staged_bias = weights + w_copies * w_floats;
    skf__conv_args staged = *args;
    staged.dtype = SKF_F32;
    staged.channels_last = true;
    staged.x = memory.data;
    staged.y = (float *)memory.data + x_floats;
    staged.bias = args->bias ? staged_bias : NULL;
    if ((!correlates && !stage(device, weights, w)) || (args->bias && !stage(device, staged_bias, bias)))
        return false;
    for (int64_t first = 0; first < args->batch; first += images) {
        const bool adds = correlates && first > 0;
        staged.w = adds ? weights + w_floats : weights;
        if (!run_images(device, args, staged, first, skf__min(images, args->batch - first)))
            return false;
        if (adds)
            SKF__SIMD(sum_parts)(weights, weights, w_floats, 2, size_of(w));
    }
    return !correlates || unstage(device, weights, w);
}

bool SKF__SIMD(conv)(skf__device *device, const skf__conv_args *args)
{
    if (args->dtype == SKF_F64)
        return skf__im2col_conv(device, args) &&
               skf__finish_product(device, skf__conv_operand(args, args->pass), args->bias, args->epilogue);
    const skf__onednn_result result =
        tries_onednn(device, args) ? skf__onednn_conv(device, args) : SKF__ONEDNN_DECLINED;
    if (result != SKF__ONEDNN_DECLINED)
        return result == SKF__ONEDNN_DONE;
    const bool as_it_is =
        args->dtype == SKF_F32 || (args->dtype == SKF_BF16 && choose(args) == SKF__CONV_DEPTHWISE &&
                                   args->out_channels == args->groups && args->groups % SKF__LANES == 0);
    return as_it_is && args->channels_last ? run(device, args, choose(args)) : run_staged(device, args);
}
