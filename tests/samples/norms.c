/* Samples of norms. */
#include "tests/samples/sample.h"

#define AFFINE .weight = x[1], .bias = x[2]
#define RUNNING .running_mean = x[3], .running_var = x[4]
#define CHANNEL_TENSORS SCALE(20), SHIFT(20), STATISTIC(20), STATISTIC(20)

SAMPLE(batch_norm, skf_batch_norm(x[0]), REAL(60, 19));
SAMPLE(batch_norm, skf_batch_norm(x[0], AFFINE, .eps = 0.01), REAL(2, 5, 3, 4, 3), SCALE(5), SHIFT(5));
SAMPLE(batch_norm, skf_batch_norm(x[0], .weight = x[1], .data_format = SKF_NHWC), REAL(2, 7, 5, 20), SCALE(20));
SAMPLE_WITH(SAMPLE_WRITES, batch_norm, skf_batch_norm(x[0], AFFINE, RUNNING), REAL(IMAGE), CHANNEL_TENSORS);
SAMPLE(batch_norm, skf_batch_norm(x[0], AFFINE, RUNNING, .eval = true), REAL(IMAGE), CHANNEL_TENSORS);
SAMPLE(instance_norm, skf_instance_norm(x[0]), REAL(3, 4, 17));
SAMPLE(instance_norm, skf_instance_norm(x[0], AFFINE), REAL(IMAGE), SCALE(20), SHIFT(20));
SAMPLE_WITH(SAMPLE_WRITES, instance_norm, skf_instance_norm(x[0], AFFINE, RUNNING), REAL(IMAGE), CHANNEL_TENSORS);
SAMPLE(instance_norm, skf_instance_norm(x[0], AFFINE, RUNNING, .eval = true), REAL(IMAGE), CHANNEL_TENSORS);
SAMPLE(group_norm, skf_group_norm(x[0], 4, AFFINE), REAL(IMAGE), SCALE(20), SHIFT(20));
SAMPLE(group_norm, skf_group_norm(x[0], 1), REAL(5, 12));
SAMPLE(group_norm, skf_group_norm(x[0], 2, .bias = x[1], .data_format = SKF_NHWC), REAL(2, 9, 6), SHIFT(6));
SAMPLE(layer_norm, skf_layer_norm(x[0], -1, AFFINE), REAL(3, 10, 37), SCALE(37), SHIFT(37));
SAMPLE(layer_norm, skf_layer_norm(x[0], 2, AFFINE), REAL(IMAGE), SCALE(7, 5), SHIFT(7, 5));
SAMPLE(layer_norm, skf_layer_norm(x[0], 1), REAL(IMAGE));
SAMPLE(rms_norm, skf_rms_norm(x[0], -1, .weight = x[1]), REAL(3, 10, 37), SCALE(37));
SAMPLE(rms_norm, skf_rms_norm(x[0], 1, .eps = 0.01), REAL(IMAGE));
