/* A linear layer and its cross-entropy as one op, whose kernel takes a piece of the batch at a time. */
#ifndef SKF_OPS_NN_HEAD_LOSS_H
#define SKF_OPS_NN_HEAD_LOSS_H

#include "ops/linalg/weight.h"

/* The inputs. Output 0 is the loss, and output 1 + i, if it is produced, is the gradient of input i. The optional
 * factors, like the labels, scale each position's part of those gradients. */
enum { SKF__HEAD_X, SKF__HEAD_WEIGHT, SKF__HEAD_BIAS, SKF__HEAD_SCALES, SKF__HEAD_LABELS, SKF__HEAD_FACTORS };
enum { SKF__HEAD_GRADIENTS = 3 };

typedef struct {
    bool sums; /* the losses of all positions; then there are no factors */
    double smoothing;
    uint32_t gradients; /* SKF__IN bits */
} skf__head_attrs;

bool skf__head_loss_kernel(skf__call *call);

/* skf_linear_cross_entropy() for a weight as skf__compressed_linear() takes it. */
skf_tensor skf__head_loss(skf_tensor x, skf_tensor weight, skf_tensor scales, skf_tensor labels,
                          const skf_linear_cross_entropy_options *options);

#endif
