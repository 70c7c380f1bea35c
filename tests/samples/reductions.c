/* Samples of reductions, and of the ops that work along one axis. */
#include "tests/samples/sample.h"

#define REDUCTION(op)                                                                  \
    SAMPLE(op, skf_##op(x[0]), RANGE(-1, 2, IMAGE));                                   \
    SAMPLE(op, skf_##op(x[0], .axes = SKF_DIMS(1)), REAL(IMAGE));                      \
    SAMPLE(op, skf_##op(x[0], .axes = SKF_DIMS(0, -1), .keepdim = true), REAL(IMAGE)); \
    SAMPLE(op, skf_##op(x[0], .axes = SKF_DIMS(2, 3)), REAL(IMAGE))

REDUCTION(sum);
REDUCTION(mean);
REDUCTION(max);
REDUCTION(min);
REDUCTION(amax);
REDUCTION(amin);
REDUCTION(logsumexp);
REDUCTION(var);
REDUCTION(std);
REDUCTION(vector_norm);
SAMPLE(sum, skf_sum(x[0], .axes = SKF_DIMS(0)), REAL(0, 3));
SAMPLE(sum, skf_sum(x[0], .axes = SKF_DIMS(1)), INDEX(9, IMAGE));
SAMPLE(var, skf_var(x[0], .axes = SKF_DIMS(-1), .biased = true), REAL(IMAGE));
SAMPLE(vector_norm, skf_vector_norm(x[0], .axes = SKF_DIMS(1), .p = 1), REAL(IMAGE));
SAMPLE(vector_norm, skf_vector_norm(x[0], .axes = SKF_DIMS(2), .p = 3), REAL(IMAGE));
SAMPLE(vector_norm, skf_vector_norm(x[0], .axes = SKF_DIMS(3), .p = INFINITY), REAL(IMAGE));
SAMPLE(prod, skf_prod(x[0]), POSITIVE(2, 3));
SAMPLE(prod, skf_prod(x[0], .axes = SKF_DIMS(-1), .keepdim = true), REAL(IMAGE));
SAMPLE(any, skf_any(x[0], .axes = SKF_DIMS(0)), MASK(IMAGE));
SAMPLE(all, skf_all(x[0], .axes = SKF_DIMS(0), .keepdim = true), MASK(IMAGE));

#define ALONG(op)                               \
    SAMPLE(op, skf_##op(x[0], 1), REAL(IMAGE)); \
    SAMPLE(op, skf_##op(x[0], -1), REAL(30, 37))

ALONG(argmax);
ALONG(argmin);
ALONG(cumsum);
ALONG(softmax);
ALONG(log_softmax);

static skf_tensor top_positions(skf_tensor t)
{
    skf_tensor positions = SKF_NONE;
    skf_topk(t, 4, 1, .indices = &positions);
    return positions;
}

SAMPLE(topk, skf_topk(x[0], 3, 1), REAL(IMAGE));
SAMPLE(topk, skf_topk(x[0], 5, -1, .smallest = true), REAL(IMAGE));
SAMPLE(topk, top_positions(x[0]), REAL(IMAGE));
