/* Softmax along each line, and cross-entropy with integer labels. Every dtype here is floating-point, and "the compute
 * type" is skf__compute_dtype(dtype). */
#ifndef SKF_DEVICE_KERNELS_SOFTMAX_H
#define SKF_DEVICE_KERNELS_SOFTMAX_H

#include "device/kernels/formulas.h"
#include "device/kernels/lines.h"
#include "skiff/loss.h"

#include <math.h>

/* A line's total of exp(SKF__FROM_PEAK(x, peak)), or NaN if its softmax has no limit. */
#define SKF__SETTLED_TOTAL(total, peak) ((peak) == -INFINITY || ((peak) == INFINITY && (total) != 1) ? NAN : (total))

/* A lone +inf takes all of its line's probability. A line that holds NaN, several +inf or only -inf gives NaN. */
struct skf__softmax_args {
    skf__lines lines;
    bool log;
    skf_dtype dtype, y_dtype;
    const void *x;
    void *y;
};

/* x_grad = y * (grad - sum(grad * y)), or grad - exp(y) * sum(grad) if `log`. */
struct skf__softmax_backward_args {
    skf__lines lines;
    bool log;
    skf_dtype dtype, y_dtype, grad_dtype; /* the first is x_grad's */
    const void *y, *grad;
    void *x_grad;
};

/* What the forward and backward kernels of cross-entropy share. Each line holds the logits x of one position. With
 * label l, weights w and s = smoothing, its target is t[c] = (1 - s) w[l] (c == l) + s w[c] / length, and its loss is
 * the sum, over the classes whose t is not zero, of t[c] (log(total) + peak - x[c]). A line labelled SKF_IGNORE has
 * loss and gradient 0, whatever it holds. */
typedef struct {
    skf__lines lines;
    skf_dtype dtype;
    skf_reduction reduction;
    double smoothing;
    const void *logits;
    const int64_t *labels; /* one for each line */
    const void *weight;    /* [length] of the compute type, or NULL for ones */
    /* Of the compute type, written by the forward kernel: every line's peak, max(x); then every line's total,
     * sum(exp(x - peak)); then one factor for all losses, which is 1 unless the reduction is the mean. Then it is one
     * over the sum of w[l], or 0 if that is. */
    void *statistics;
} skf__labelled_logits;

/* A label that is neither a class nor SKF_IGNORE is SKF_EINVAL. */
struct skf__cross_entropy_args {
    skf__labelled_logits input;
    skf_dtype loss_dtype;
    void *loss; /* one for each line under SKF_REDUCE_NONE, else their sum times the factor */
};

/* logits_grad[c] = grad * factor * (exp(x[c] - peak) / total * sum(t) - t[c]). */
struct skf__cross_entropy_backward_args {
    skf__labelled_logits input;
    const void *grad;  /* of the compute type, and as many as there are losses */
    void *logits_grad; /* like the logits */
};

#endif
