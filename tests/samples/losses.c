/* Samples of losses. */
#include "tests/samples/sample.h"

SAMPLE(cross_entropy, skf_cross_entropy(x[0], x[1]), REAL(30, 37), INDEX(37, 30));
SAMPLE(cross_entropy, skf_cross_entropy(x[0], x[1], .reduction = SKF_REDUCE_NONE), REAL(IMAGE), INDEX(20, 2, 7, 5));
SAMPLE(cross_entropy, skf_cross_entropy(x[0], x[1], .weight = x[2], .label_smoothing = 0.25), REAL(IMAGE),
       INDEX(20, 2, 7, 5), CONSTANT(0.5, 2, 20));
SAMPLE(cross_entropy, skf_cross_entropy(x[0], skf_masked_fill(x[1], x[2], SKF_IGNORE), .reduction = SKF_REDUCE_SUM),
       REAL(30, 37), INDEX(37, 30), MASK(30));
SAMPLE(soft_cross_entropy, skf_cross_entropy(x[0], x[1]), REAL(30, 37), RANGE(0, 1, 30, 37));
SAMPLE(soft_cross_entropy, skf_cross_entropy(x[0], x[1], .weight = x[2], .label_smoothing = 0.25), REAL(IMAGE),
       RANGE(0, 1, IMAGE), CONSTANT(0.5, 2, 20));
SAMPLE(nll_loss, skf_nll_loss(x[0], x[1]), RANGE(-4, 0, 30, 37), INDEX(37, 30));
SAMPLE(nll_loss, skf_nll_loss(x[0], x[1], .weight = x[2], .reduction = SKF_REDUCE_NONE), RANGE(-4, 0, IMAGE),
       INDEX(20, 2, 7, 5), CONSTANT(0.5, 2, 20));
SAMPLE(mse_loss, skf_mse_loss(x[0], x[1]), REAL(IMAGE), REAL(IMAGE));
SAMPLE(mse_loss, skf_mse_loss(x[0], x[1], .reduction = SKF_REDUCE_NONE), REAL(IMAGE), REAL(7, 1));
SAMPLE(l1_loss, skf_l1_loss(x[0], x[1], .reduction = SKF_REDUCE_SUM), REAL(IMAGE), REAL(IMAGE));
SAMPLE(huber_loss, skf_huber_loss(x[0], x[1], .delta = 0.7), REAL(IMAGE), REAL(IMAGE));
SAMPLE(bce_with_logits, skf_bce_with_logits(x[0], x[1]), RANGE(-4, 4, IMAGE), RANGE(0, 1, IMAGE));
SAMPLE(bce_with_logits,
       skf_bce_with_logits(x[0], x[1], .weight = x[2], .pos_weight = x[3], .reduction = SKF_REDUCE_NONE), REAL(30, 37),
       RANGE(0, 1, 30, 37), POSITIVE(30, 1), POSITIVE(37));
SAMPLE(kl_div, skf_kl_div(x[0], x[1], .batch_mean = true), RANGE(-4, -1, 30, 37), RANGE(0.125, 1, 30, 37));
SAMPLE(kl_div, skf_kl_div(x[0], x[1], .log_target = true, .reduction = SKF_REDUCE_NONE), RANGE(-2, 0, 30, 37),
       RANGE(-2, 0, 30, 37));
