/* The model that fashion_mnist trains and quantize quantizes. */
#ifndef EXAMPLES_FASHION_CONVNET_H
#define EXAMPLES_FASHION_CONVNET_H

#include <skiff.h>

static inline skf_module *fashion_convnet(void)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_conv2d(1, 32, .kernel = 3, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(32), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2),
        skf_nn_conv2d(32, 64, .kernel = 3, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(64), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2),
        skf_nn_flatten(), skf_nn_linear(64 * 7 * 7, 128), skf_nn_relu(),
        skf_nn_dropout(0.25), skf_nn_linear(128, 10));
    // clang-format on
}

#endif
