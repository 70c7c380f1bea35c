/* What L-BFGS is set to do, and what it remembers between steps. */
#ifndef SKF_TRAIN_OPTIM_LBFGS_H
#define SKF_TRAIN_OPTIM_LBFGS_H

#include "core/tensor.h"

enum { SKF__LONGEST_HISTORY = 10000 };

typedef struct {
    int64_t iterations, evaluations, history;
    double tolerance_grad, tolerance_change;
    bool searches;
} skf__lbfgs_settings;

/* A move of the parameters, and the change in the gradient that it brought. */
typedef struct {
    skf__tensor *move, *change;
    double curvature; /* their dot product, which is positive */
} skf__lbfgs_pair;

/* Each vector holds the trained parameters end to end, in logical order. All zeros is a fresh start. */
typedef struct {
    skf__tensor *move, *gradient; /* the last move, and the gradient before it */
    skf__lbfgs_pair *pairs;       /* the oldest first */
    size_t count, capacity;
    double scale;   /* the first guess at the inverse Hessian is this multiple of the identity */
    double trained; /* a digest of which parameters those are, below 2^53 */
} skf__lbfgs_memory;

void skf__lbfgs_forget(skf__lbfgs_memory *memory);

#endif
