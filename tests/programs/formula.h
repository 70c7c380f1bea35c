/* Random formulas over a pool of tensors. Their sums have terms that add up exactly in any order, so every value of the
 * forward pass has the same bits with fusion on and off. */
#ifndef SKF_TESTS_PROGRAMS_FORMULA_H
#define SKF_TESTS_PROGRAMS_FORMULA_H

#include "tests/numbers.h"

enum { POOL = 24, MOST_INPUTS = 48, MOST_SIGHTS = 1024, MOST_WRAPPED = 8 };

/* Something that a user could see: a tensor's values, or a status. */
typedef struct {
    const char *what;
    int step, status;
    bool exact;
    int64_t count;
    double *values;
} sight;

typedef struct {
    skf_tensor tensor;
    bool writable; /* it neither repeats elements nor comes from a reshape */
    int depth;     /* of the scope that owns the handle */
} entry;

typedef struct {
    uint64_t state;
    skf_dtype dtype;    /* of most inputs */
    skf_dtype coarsest; /* that a gradient may pass through */
    bool mixed, tracked, finished_backward;
    double reading; /* the chance that a step's result is read at once */
    int step, depth;
    entry pool[POOL]; /* the newest last */
    skf_tensor inputs[MOST_INPUTS];
    float *wrapped[MOST_WRAPPED];
    int64_t wrapped_lengths[MOST_WRAPPED];
    sight sights[MOST_SIGHTS];
    int pool_count, input_count, wrapped_count, sight_count;
} formula;

/* Runs the formula that a seed stands for, in the present modes. Its choices depend on no value. */
formula *run_formula(uint64_t seed);
void free_formula(formula *f);

static inline bool happens(formula *f, double probability)
{
    return draw_between(&f->state, 0, 1) < probability;
}

static inline int pick(formula *f, int64_t limit)
{
    return draw_below(&f->state, limit);
}

void see_tensor(formula *f, const char *what, skf_tensor t, bool exact);
/* Breaking a rule of autograd is a result like any other. */
bool see_status(formula *f, const char *what, skf_status status);
/* A new floating-point tensor, in a random layout. */
skf_tensor new_input(formula *f, skf_dims shape);
/* Adds a handle of the innermost scope to the pool, and returns it. */
skf_tensor pool_add(formula *f, skf_tensor t, bool writable);
/* Mostly one of the newest. */
entry pool_pick(formula *f);
/* One random step, which adds to the pool or writes to a member. */
void extend_formula(formula *f);

#endif
