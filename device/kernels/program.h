/* The program kernel: a short list of formulas and reductions over strided operands, in one pass over memory.
 *
 * Every step gives the bits that its own kernel would, so no two steps may be contracted into one rounding: a value
 * that is computed again must equal the one that an earlier program compared, or took the maximum of. */
#ifndef SKF_DEVICE_KERNELS_PROGRAM_H
#define SKF_DEVICE_KERNELS_PROGRAM_H

#include "device/kernels/formulas.h"
#include "device/kernels/reduce.h"

enum {
    SKF__PROGRAM_STEPS = 128,
    SKF__PROGRAM_OPERANDS = 32,
    SKF__PROGRAM_SWEEPS = 5,
    SKF__LONGEST_ROW = 1 << 14, /* of a program that has a SKF__STEP_REDUCE */
};

/* The program runs over a domain, whose rows lie along its last axis. `in` names earlier steps. */
typedef enum {
    SKF__STEP_LOAD,       /* reads operand `code`, and converts it to the compute type */
    SKF__STEP_CONSTANT,   /* p, in the compute type */
    SKF__STEP_FORMULA,    /* the skf__formula `code` of its inputs, with p and q */
    SKF__STEP_ROUND,      /* in[0] as the dtype `code` would hold it: SKF_F16, SKF_BF16 or SKF_BOOL */
    SKF__STEP_REDUCE,     /* the reducer of in[0] over the row, as skf__reduced() finishes it */
    SKF__STEP_STORE,      /* writes in[0] to operand `code` */
    SKF__STEP_ACCUMULATE, /* the same for its reducer over the axes along which that operand's stride is zero */
} skf__step_kind;

typedef struct {
    uint8_t kind;    /* a skf__step_kind */
    uint8_t code;    /* see each kind */
    uint8_t reducer; /* a sum or a sum of squares, or for SKF__STEP_REDUCE also a maximum or a minimum */
    uint8_t in[3];
    /* A row is swept once, and again after each reduction that something has to wait for. A reduction has the number of
     * the sweep that feeds it, and what reads it has a higher one. */
    uint8_t sweep;
    bool per_row; /* it has one value for the row; a store then has an operand whose stride along the row is zero */
    double p, q;
} skf__step;

static inline int32_t skf__step_inputs(const skf__step *step)
{
    return step->kind == SKF__STEP_FORMULA ? skf__formula_inputs(step->code) : step->kind > SKF__STEP_FORMULA;
}

/* Roughly how many additions a formula takes as long as. */
static inline int32_t skf__formula_cost(int32_t formula)
{
    switch (formula) {
    case SKF__FORMULA_COPY:
        return 0;
    case SKF__FORMULA_DIV:
    case SKF__FORMULA_RECIPROCAL:
    case SKF__FORMULA_SQRT:
    case SKF__FORMULA_RSQRT:
        return 3;
    case SKF__FORMULA_EXP:
    case SKF__FORMULA_SIGMOID:
    case SKF__FORMULA_SILU:
        return 7;
    case SKF__FORMULA_FLOOR_DIVIDE:
    case SKF__FORMULA_REMAINDER:
    case SKF__FORMULA_POW:
    case SKF__FORMULA_ATAN2:
    case SKF__FORMULA_ASIN:
    case SKF__FORMULA_ACOS:
    case SKF__FORMULA_ATAN:
    case SKF__FORMULA_SINH:
    case SKF__FORMULA_COSH:
        return 48;
    default:
        return (formula >= SKF__FORMULA_EXPM1 && formula <= SKF__FORMULA_ERF) ||
                       (formula >= SKF__FORMULA_ELU && formula <= SKF__FORMULA_LOG_SIGMOID_BACKWARD &&
                        formula != SKF__FORMULA_SIGMOID_BACKWARD && formula != SKF__FORMULA_TANH_BACKWARD)
                   ? 12
                   : 1;
    }
}

/* A reduction's total is divided by p. Where q is not zero, the result is the root of that. A negative p negates
 * the terms, whose sum is never -0. */
SKF__SHARED double skf__reduced(double total, double p, double q)
{
    return q != 0 ? sqrt(total / p) : total / p + 0.0;
}

typedef struct {
    void *data;
    skf_dtype dtype;
    /* The load step that reads the same memory, element for element, as this output writes, or -1. The store then comes
     * after all that reads that load, in the last sweep. No other output overlaps anything. */
    int32_t overwrites;
    int64_t strides[SKF_MAX_RANK]; /* in elements; never negative */
} skf__program_operand;

/* Sums keep to the rules of skf__reduce_args. */
struct skf__program_args {
    skf_dtype compute; /* SKF_F32 or SKF_F64 */
    int32_t rank;      /* at least 1; axes are merged where they can be */
    int64_t shape[SKF_MAX_RANK];
    int32_t operand_count, step_count, sweep_count;
    skf__program_operand operands[SKF__PROGRAM_OPERANDS];
    skf__step steps[SKF__PROGRAM_STEPS];
};

#endif
