/* Samples of products with compressed weights, and of the head with its loss. */
#include "ops/nn/head_loss.h"
#include "tests/samples/sample.h"

#define CODES(low_, high_, type, ...)                                                        \
    {                                                                                        \
        SHAPED(__VA_ARGS__), .low = (low_), .high = (high_), .dtype = type, .constant = true \
    }

static skf_tensor in_bf16(skf_tensor t)
{
    return skf_to(t, .dtype = SKF_BF16);
}

SAMPLE(compressed_linear, skf__compressed_linear(x[0], x[1], SKF_NONE, x[2]), REAL(3, 5, 37), REAL(11, 37), REAL(11));
SAMPLE(compressed_linear, skf__compressed_linear(x[0], in_bf16(x[1]), SKF_NONE, x[2]), REAL(3, 37),
       CONSTANT(-2, 2, 11, 37), REAL(11));
SAMPLE(compressed_linear, skf__compressed_linear(x[0], x[1], in_bf16(x[2]), SKF_NONE), REAL(15, 64),
       CODES(-8, 8, SKF_I8, 7, 64), CONSTANT(0.125, 0.25, 7, 2));
/* No level is zero, whose product with an infinite input would be NaN. */
SAMPLE(compressed_linear, skf__compressed_linear(x[0], x[1], in_bf16(x[2]), x[3]), REAL(2, 64),
       CODES(0x88, 0x90, SKF_U8, 7, 32), CONSTANT(0.5, 2, 7, 2), REAL(7));

SAMPLE(linear_cross_entropy, skf_linear_cross_entropy(x[0], x[1], x[2]), REAL(3, 5, 8), RANGE(-1, 1, 37, 8),
       INDEX(37, 3, 5));
SAMPLE(linear_cross_entropy,
       skf_linear_cross_entropy(x[0], x[1], skf_masked_fill(x[2], x[3], SKF_IGNORE), .bias = x[4],
                                .label_smoothing = 0.25, .reduction = SKF_REDUCE_SUM),
       REAL(14, 8), RANGE(-1, 1, 37, 8), INDEX(37, 14), MASK(14), REAL(37));
SAMPLE(linear_cross_entropy,
       skf_linear_cross_entropy(x[0], x[1], skf_masked_fill(x[2], x[3], SKF_IGNORE), .bias = x[4],
                                .reduction = SKF_REDUCE_NONE),
       REAL(2, 7, 8), RANGE(-1, 1, 11, 8), INDEX(11, 2, 7), MASK(2, 7), REAL(11));
SAMPLE(linear_cross_entropy, skf__head_loss(x[0], x[1], in_bf16(x[2]), x[3], &(skf_linear_cross_entropy_options){0}),
       REAL(5, 32), CODES(0, 256, SKF_U8, 9, 16), CONSTANT(0.125, 0.5, 9, 1), INDEX(9, 5));
