/* Samples of pools. */
#include "tests/samples/sample.h"

#define POOLS(kind)                                                                                                   \
    SAMPLE(kind##_pool1d, skf_##kind##_pool1d(x[0], .kernel = 3, .stride = 2, .ceil_mode = true), REAL(2, 5, 12));    \
    SAMPLE(kind##_pool2d, skf_##kind##_pool2d(x[0], .kernel = 2), REAL(2, 20, 8, 6));                                 \
    SAMPLE(kind##_pool2d, skf_##kind##_pool2d(x[0], .kernel = 3, .stride = 2, .padding = 1), REAL(IMAGE));            \
    SAMPLE(                                                                                                           \
        kind##_pool2d,                                                                                                \
        skf_##kind##_pool2d(x[0], .kernels = {2, 3}, .stride = 1, .paddings = {{1, 0}, {0, 1}}, .dilations = {2, 1}), \
        REAL(IMAGE));                                                                                                 \
    SAMPLE(kind##_pool2d,                                                                                             \
           skf_##kind##_pool2d(x[0], .kernel = 3, .stride = 2, .pad_mode = SKF_PAD_SAME, .data_format = SKF_NHWC),    \
           REAL(2, 6, 7, 9));                                                                                         \
    SAMPLE(kind##_pool3d, skf_##kind##_pool3d(x[0], .kernels = {2, 3, 2}, .stride = 2, .padding = 1),                 \
           REAL(2, 9, 4, 5, 3));                                                                                      \
    SAMPLE(adaptive_##kind##_pool1d, skf_adaptive_##kind##_pool1d(x[0], .size = 4), REAL(2, 5, 12));                  \
    SAMPLE(adaptive_##kind##_pool2d, skf_adaptive_##kind##_pool2d(x[0], .sizes = {3, 7}), REAL(IMAGE));               \
    SAMPLE(adaptive_##kind##_pool3d, skf_adaptive_##kind##_pool3d(x[0], .size = 2), REAL(2, 9, 4, 5, 3));             \
    SAMPLE(global_##kind##_pool, skf_global_##kind##_pool(x[0]), REAL(IMAGE));                                        \
    SAMPLE(global_##kind##_pool, skf_global_##kind##_pool(x[0], .data_format = SKF_NHWC), REAL(2, 11, 6))

POOLS(max);
POOLS(avg);
SAMPLE(avg_pool2d, skf_avg_pool2d(x[0], .kernel = 3, .stride = 2, .padding = 1, .exclude_padding = true), REAL(IMAGE));

static skf_tensor positions_of_maxima(skf_tensor t)
{
    skf_tensor positions = SKF_NONE;
    skf_max_pool2d(t, .kernel = 3, .stride = 2, .padding = 1, .indices = &positions);
    return positions;
}

SAMPLE(max_pool2d, positions_of_maxima(x[0]), REAL(IMAGE));
