/* The attrs of the losses, and what their two files share. */
#ifndef SKF_OPS_NN_LOSS_H
#define SKF_OPS_NN_LOSS_H

#include "ops/reduce/axes.h"

/* A loss's inputs are the prediction, the target, and then its optional weights. cross_entropy takes labels, and has
 * the kernel's statistics as a second output; soft_cross_entropy takes probabilities. */
typedef struct {
    skf_reduction reduction;
    double smoothing;            /* cross-entropy */
    double delta;                /* huber_loss */
    bool batch_mean, log_target; /* kl_div */
    int32_t class_axis;          /* from `infer`, as are the logits' */
    skf__order order;
} skf__loss_attrs;

bool skf__check_reduction(const skf__loss_attrs *attrs, const char *who);
/* A new handle to the labels, with SKF_IGNORE in place of the one that the options ignore. */
skf_tensor skf__counted_labels(skf_tensor labels, const skf_loss_options *options, const char *who);
/* Combines the losses of single positions, and rounds the result to `dtype`. */
skf_tensor skf__reduce_losses(skf_tensor losses, skf_reduction reduction, skf_dtype dtype);

#endif
