/* Misuse of convolutions, pools, norms and upsampling, as ops and as layers. */
#include "tests/misuse/misuse.h"

static int64_t channels;
static skf_data_format format;

/* Makes the round's shape that of images with this many spatial axes, or any for 0. */
static void choose_images(int32_t spatial)
{
    spatial = spatial ? spatial : 1 + below(3);
    reshape_round(2 + spatial);
    format = choice(2);
    channels = length(format == SKF_NHWC ? -1 : 1);
}

#define STRAYS              \
    {                       \
        STRAY, STRAY, STRAY \
    }
#define WINDOW                                                                                                    \
    .stride = small(MAYBE(2)), .strides = {STRAY}, .padding = small(MAYBE(1)), .paddings = {{STRAY}, {0, STRAY}}, \
    .dilation = small(rarely(4) ? 2 : 0), .dilations = {0, STRAY}, .pad_mode = rarely(4) ? choice(3) : 0,         \
    .data_format = format
#define CONVOLUTION WINDOW, .output_padding = STRAY, .output_paddings = {STRAY}, .groups = small(groups)

static skf_dims weight_shape(int64_t out, int32_t groups, bool transposed)
{
    skf_dims shape = transposed ? SKF_DIMS(channels, out / groups) : SKF_DIMS(out, channels / groups);
    while (shape.rank < now.shape.rank)
        shape.dim[shape.rank++] = transposed ? 2 + below(2) : 1 + below(2) + rarely(2);
    return shape;
}

static int32_t choose_groups(void)
{
    return channels > 0 && channels < 5 && one_in(3) ? (int32_t)channels : 1;
}

#define CONV(name, spatial, transposed)                                                                            \
    MISUSE(name##_with)                                                                                            \
    {                                                                                                              \
        choose_images(spatial);                                                                                    \
        const int32_t groups = choose_groups(), out = groups * (1 + below(2));                                     \
        TRY(name##_with, tensor(), shaped(weight_shape(out, groups, transposed)),                                  \
            OPTIONS(skf_conv_options, .bias = optional(SKF_DIMS(out)), CONVOLUTION));                              \
    }                                                                                                              \
    MISUSE(nn_##name##_with)                                                                                       \
    {                                                                                                              \
        choose_images(spatial);                                                                                    \
        const int32_t groups = choose_groups();                                                                    \
        TRY(nn_##name##_with, number(channels), number(2 * groups),                                                \
            OPTIONS(skf_nn_conv_options, .kernel = small(2), .kernels = {STRAY}, .no_bias = flag(), CONVOLUTION)); \
    }
CONV(conv1d, 1, false)
CONV(conv2d, 2, false)
CONV(conv3d, 3, false)
CONV(conv_transpose1d, 1, true)
CONV(conv_transpose2d, 2, true)
CONV(conv_transpose3d, 3, true)

static skf_tensor positions;
#define INDICES(max) .indices = (max ? flag() : wild()) ? &positions : NULL
#define PLAIN(max)                                                                                 \
    OPTIONS(skf_pool_options, .kernel = small(2), .kernels = {STRAY}, WINDOW, .ceil_mode = flag(), \
            .exclude_padding = flag(), INDICES(max))
#define ADAPTIVE(max) \
    OPTIONS(skf_adaptive_pool_options, .size = small(below(6)), .sizes = STRAYS, .data_format = format, INDICES(max))
#define GLOBAL(max) OPTIONS(skf_adaptive_pool_options, .size = STRAY, .data_format = format, INDICES(max))
#define POOL(name, spatial, HOW, max)         \
    MISUSE(name##_with)                       \
    {                                         \
        choose_images(spatial);               \
        positions = SKF_NONE;                 \
        TRY(name##_with, tensor(), HOW(max)); \
        follow(positions);                    \
    }                                         \
    MISUSE(nn_##name##_with)                  \
    {                                         \
        choose_images(spatial);               \
        TRY(nn_##name##_with, HOW(false));    \
    }
#define POOLS(stem, HOW, max)   \
    POOL(stem##1d, 1, HOW, max) \
    POOL(stem##2d, 2, HOW, max) \
    POOL(stem##3d, 3, HOW, max)
POOLS(max_pool, PLAIN, true)
POOLS(avg_pool, PLAIN, false)
POOLS(adaptive_max_pool, ADAPTIVE, true)
POOLS(adaptive_avg_pool, ADAPTIVE, false)
POOL(global_max_pool, 0, GLOBAL, true)
POOL(global_avg_pool, 0, GLOBAL, false)

static skf_upsample_options upsampling(void)
{
    choose_images(0);
    skf_upsample_options options = *SKF__OPTIONS(skf_upsample_options, .mode = choice(3), .data_format = format);
    options.align_corners = options.mode == SKF_UPSAMPLE_LINEAR ? flag() : wild();
    const int way = below(3);
    for (int32_t i = 0; i < now.shape.rank - 2; i++) {
        if (way == 0)
            options.size.dim[options.size.rank++] = 1 + below(6);
        options.scales[i] = real(way == 1 ? 1.5 : 0);
    }
    options.size = dims(options.size);
    options.scale = real(way == 2 ? 2 : 0);
    return options;
}

MISUSE(upsample_with)
{
    skf_upsample_options options = upsampling();
    TRY(upsample_with, tensor(), spoil_options(&options));
}

MISUSE(nn_upsample_with)
{
    skf_upsample_options options = upsampling();
    TRY(nn_upsample_with, spoil_options(&options));
}

/* Options for statistics along `shape`. */
static const skf_norm_options *norm_options(skf_dims shape, bool may_track)
{
    static skf_norm_options options;
    const bool tracks = may_track ? flag() : wild();
    options = *SKF__OPTIONS(skf_norm_options, .eps = real(0), .momentum = real(0), .eval = tracks ? flag() : wild(),
                            .data_format = format, .biased_running_var = flag());
    options.weight = optional(shape);
    options.bias = optional(shape);
    options.running_mean = tracks ? untracked(shape) : SKF_NONE;
    options.running_var = tracks ? untracked(shape) : SKF_NONE;
    return spoil_options(&options);
}

#define CHANNEL_NORM(name)                                           \
    MISUSE(name)                                                     \
    {                                                                \
        choose_images(0);                                            \
        TRY(name, tensor(), norm_options(SKF_DIMS(channels), true)); \
    }
CHANNEL_NORM(batch_norm_with)
CHANNEL_NORM(instance_norm_with)
CHANNEL_NORM(sync_batch_norm_with)

MISUSE(group_norm_with)
{
    choose_images(0);
    TRY(group_norm_with, tensor(), number(choose_groups()), norm_options(SKF_DIMS(channels), false));
}

static skf_dims last_axes(void)
{
    return now.shape.rank > 1 && flag() ? SKF_DIMS(length(-2), length(-1)) : SKF_DIMS(length(-1));
}

#define NORM_LAYER                                                                                            \
    OPTIONS(skf_nn_norm_options, .eps = real(0), .momentum = real(0), .no_affine = flag(), .no_bias = flag(), \
            .no_running_stats = flag(), .biased_running_var = flag(), .data_format = format)
#define LAST_AXES_NORM(name)                                                        \
    MISUSE(name##_with)                                                             \
    {                                                                               \
        const skf_dims shape = last_axes();                                         \
        TRY(name##_with, tensor(), small(-shape.rank), norm_options(shape, false)); \
    }                                                                               \
    MISUSE_CALL(nn_##name##_with, dims(last_axes()), NORM_LAYER)
LAST_AXES_NORM(layer_norm)
LAST_AXES_NORM(rms_norm)

MISUSE(nn_batch_norm_with)
{
    choose_images(0);
    TRY(nn_batch_norm_with, number(channels), NORM_LAYER);
}

MISUSE(nn_group_norm_with)
{
    choose_images(0);
    TRY(nn_group_norm_with, number(choose_groups()), number(channels), NORM_LAYER);
}

MISUSE(nn_instance_norm_with)
{
    choose_images(0);
    TRY(nn_instance_norm_with, number(channels),
        OPTIONS(skf_nn_instance_norm_options, .eps = real(0), .momentum = real(0), .affine = flag(),
                .running_stats = flag(), .data_format = format));
}
