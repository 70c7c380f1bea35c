/* The kernel of connectionist temporal classification.
 *
 * A target of n labels has 2 n + 1 states: a blank before, between and after them. A path starts in one of the first
 * two and ends in one of the last two. At each step it stays, moves on, or skips a blank between different labels. */
#ifndef SKF_DEVICE_KERNELS_CTC_H
#define SKF_DEVICE_KERNELS_CTC_H

#include "device/backend.h"

/* Without `grad` it fills `alphas` and `losses`; a length that is out of range, or a label that is no class or is the
 * blank, is SKF_EINVAL. With `grad` it reads `alphas`, and fills `gradient`. The batch is not empty. */
struct skf__ctc_args {
    skf_dtype dtype; /* SKF_F32 or SKF_F64 */
    int64_t steps, batch, classes, labels, blank;
    int64_t step_stride, batch_stride; /* of the log-probabilities and of their gradient, whose classes are dense */
    const void *log_probabilities;
    const int64_t *targets; /* [batch, labels] */
    const int64_t *input_lengths, *target_lengths;
    double *alphas; /* [batch, steps, 2 labels + 1]: the log-probability of all paths into each state */
    void *losses;   /* [batch], as `grad` is */
    const void *grad;
    void *gradient;
};

#endif
