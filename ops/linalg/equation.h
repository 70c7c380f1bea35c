/* The equation of an Einstein sum, as labels on the axes of its operands and its result. */
#ifndef SKF_OPS_LINALG_EQUATION_H
#define SKF_OPS_LINALG_EQUATION_H

#include "core/tensor.h"

/* The first labels are the axes under `...`, lined up at the end; then come the capitals, and the small letters. */
enum { SKF__EINSUM_OPERANDS = 32, SKF__EINSUM_LABELS = SKF_MAX_RANK + 2 * 26 };

typedef struct {
    int32_t rank;
    uint8_t label[SKF_MAX_RANK];
} skf__subscripts;

typedef struct {
    int32_t count;
    skf__subscripts operands[SKF__EINSUM_OPERANDS], result;
    int64_t lengths[SKF__EINSUM_LABELS]; /* once they are broadcast */
} skf__equation;

/* Bit i stands for label i. */
typedef uint64_t skf__label_set;

static inline skf__label_set skf__label_bit(int32_t label)
{
    return UINT64_C(1) << label;
}

static inline skf__label_set skf__labels_of(const skf__subscripts *subscripts)
{
    skf__label_set set = 0;
    for (int32_t axis = 0; axis < subscripts->rank; axis++)
        set |= skf__label_bit(subscripts->label[axis]);
    return set;
}

/* Reads `text` and checks it against the shapes of up to SKF__EINSUM_OPERANDS operands. */
bool skf__parse_equation(const char *text, skf__tensor *const *operands, int32_t count, skf__equation *equation);

#endif
