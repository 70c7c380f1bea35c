/* Samples of convolutions, matrix products and attention. */
#include "tests/samples/sample.h"

SAMPLE(conv1d, skf_conv1d(x[0], x[1], .bias = x[2], .padding = 1), REAL(2, 5, 17), REAL(7, 5, 3), REAL(7));
SAMPLE(conv1d, skf_conv1d(x[0], x[1], .stride = 2, .dilation = 3, .groups = 2), REAL(2, 4, 17), REAL(6, 2, 4));
SAMPLE(conv1d, skf_conv1d(x[0], x[1], .bias = x[2]), REAL(0, 2, 9), REAL(3, 2, 3), REAL(3));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .bias = x[2], .padding = 1), REAL(IMAGE), REAL(18, 20, 3, 3), REAL(18));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .padding = 1), REAL(2, 32, 9, 8), REAL(32, 32, 3, 3));
SAMPLE(conv2d, skf_conv2d(x[0], x[1]), REAL(IMAGE), REAL(24, 20, 1, 1));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .stride = 2), REAL(IMAGE), REAL(9, 20, 1, 1));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .stride = 2, .padding = 3), REAL(2, 3, 12, 11), REAL(16, 3, 7, 7));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .bias = x[2], .padding = 1), REAL(2, 1, 8, 9), REAL(8, 1, 3, 3), REAL(8));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .groups = 20, .padding = 1), REAL(IMAGE), REAL(20, 1, 3, 3));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .bias = x[2], .groups = 20, .stride = 2, .padding = 2), REAL(IMAGE),
       REAL(20, 1, 5, 5), REAL(20));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .groups = 20), REAL(IMAGE), REAL(40, 1, 2, 3));
SAMPLE(conv2d,
       skf_conv2d(x[0], x[1], .groups = 4, .strides = {2, 1}, .paddings = {{0, 2}, {1, 0}}, .dilations = {1, 2}),
       REAL(IMAGE), REAL(12, 5, 3, 2));
SAMPLE(conv2d, skf_conv2d(x[0], x[1], .pad_mode = SKF_PAD_SAME, .stride = 2, .data_format = SKF_NHWC), REAL(2, 7, 6, 5),
       REAL(4, 5, 4, 3));
SAMPLE(conv3d, skf_conv3d(x[0], x[1], .bias = x[2], .padding = 1, .strides = {1, 2, 1}), REAL(2, 3, 4, 5, 4),
       REAL(5, 3, 3, 2, 3), REAL(5));
SAMPLE(conv3d, skf_conv3d(x[0], x[1], .groups = 4, .pad_mode = SKF_PAD_SAME), REAL(1, 4, 3, 4, 5), REAL(4, 1, 3, 3, 2));
SAMPLE(conv_transpose1d,
       skf_conv_transpose1d(x[0], x[1], .stride = 2, .padding = 1, .output_padding = 1, .dilation = 2), REAL(2, 5, 6),
       REAL(5, 4, 3));
SAMPLE(conv_transpose2d, skf_conv_transpose2d(x[0], x[1], .bias = x[2], .stride = 2), REAL(IMAGE), REAL(20, 9, 2, 2),
       REAL(9));
SAMPLE(conv_transpose2d, skf_conv_transpose2d(x[0], x[1], .padding = 1), REAL(IMAGE), REAL(20, 16, 3, 3));
SAMPLE(conv_transpose2d,
       skf_conv_transpose2d(x[0], x[1], .bias = x[2], .groups = 4, .stride = 3, .paddings = {{1, 0}, {0, 2}},
                            .output_paddings = {2, 1}),
       REAL(IMAGE), REAL(20, 2, 3, 4), REAL(8));
SAMPLE(conv_transpose2d, skf_conv_transpose2d(x[0], x[1], .groups = 20, .stride = 2, .pad_mode = SKF_PAD_SAME),
       REAL(IMAGE), REAL(20, 1, 3, 3));
SAMPLE(conv_transpose3d, skf_conv_transpose3d(x[0], x[1], .bias = x[2], .stride = 2, .data_format = SKF_NHWC),
       REAL(1, 3, 2, 3, 4), REAL(4, 3, 2, 3, 2), REAL(3));

SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(33, 19), REAL(19, 37));
SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(2, 1, 7, 9), REAL(3, 9, 5));
SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(IMAGE), REAL(5, 6));
SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(9), REAL(3, 9, 5));
SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(3, 5, 9), REAL(9));
SAMPLE(matmul, skf_matmul(x[0], x[1]), POSITIVE(9), POSITIVE(9));
SAMPLE(matmul, skf_matmul(x[0], x[1]), REAL(3, 0), REAL(0, 4));
SAMPLE(linear, skf_linear(x[0], x[1], x[2]), REAL(33, 19), REAL(37, 19), REAL(37));
SAMPLE(linear, skf_linear(x[0], x[1], SKF_NONE), REAL(IMAGE), REAL(6, 5));
SAMPLE(linear, skf_linear(x[0], x[1], x[2]), REAL(9), REAL(4, 9), REAL(4));

#define HEADS(length, width) RANGE(-1, 1, 2, 3, length, width)
SAMPLE(attention, skf_attention(x[0], x[1], x[2]), HEADS(9, 8), HEADS(13, 8), HEADS(13, 5));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .causal = true), RANGE(-1, 1, 1, 2, 70, 16),
       RANGE(-1, 1, 1, 2, 70, 16), RANGE(-1, 1, 1, 2, 70, 16));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .mask = x[3], .causal = true), HEADS(9, 8), HEADS(9, 8), HEADS(9, 8),
       MASK(2, 1, 9, 9));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .mask = x[3], .scale = 0.5), HEADS(9, 8), RANGE(-1, 1, 2, 1, 7, 8),
       RANGE(-1, 1, 7, 4), REAL(3, 9, 7));
SAMPLE_WITH(SAMPLE_RANDOM, attention, skf_attention(x[0], x[1], x[2], .dropout = 0.25), HEADS(9, 8), HEADS(13, 8),
            HEADS(13, 8));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .mask = x[3], .causal = true, .offset = 4), RANGE(-1, 1, 2, 4, 5, 8),
       RANGE(-1, 1, 2, 2, 9, 8), RANGE(-1, 1, 2, 2, 9, 8), MASK(2, 4, 1, 9));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .causal = true, .offset = 2, .window = 3), HEADS(7, 8), HEADS(9, 8),
       HEADS(9, 8));
SAMPLE(attention, skf_attention(x[0], x[1], x[2], .causal = true, .offset = 7), RANGE(-1, 1, 2, 6, 4, 16),
       RANGE(-1, 1, 2, 2, 11, 16), RANGE(-1, 1, 2, 2, 11, 16));
SAMPLE(rotary, skf_rotary(x[0], x[1], x[2]), REAL(2, 3, 17, 16), SHIFT(17, 8), SHIFT(17, 8));
SAMPLE(rotary, skf_rotary(x[0], x[1], x[2]), REAL(2, 3, 5, 7), SHIFT(2, 1, 5, 2), SHIFT(2, 1, 5, 2));
