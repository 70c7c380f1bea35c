/* Random small programs, which must give the same results whatever autotune and fusion do. */
#ifndef SKF_TESTS_PROGRAMS_PROGRAM_H
#define SKF_TESTS_PROGRAMS_PROGRAM_H

#include "tests/numbers.h"

enum { MOST_VALUES = 128, MOST_LEAVES = 128, MOST_RECORDS = 1024, MOST_VERDICTS = 128 };

/* Something that a user could see: a tensor's values, or a status. */
typedef struct {
    const char *what;
    int subject; /* the number of a value or leaf */
    int64_t count;
    double *values;
} record;

/* The plain run decides from its values where a kink is safe to use, and the other runs repeat its verdicts. */
typedef struct {
    bool decided;
    bool safe[MOST_VERDICTS];
} verdicts;

typedef struct program program;
typedef struct {
    program *owner;
    skf_tensor tensor; /* SKF_NONE once it is forgotten */
    const char *step;  /* that made it */
    bool retained, written;
} value;

struct program {
    uint64_t state;
    skf_dtype dtype;
    bool tracked; /* the leaves require gradients */
    bool finished_backward;
    bool refused;        /* a backward pass met a saved tensor which had been written */
    int forward_records; /* those from before any backward pass */
    const char *step;
    verdicts *verdicts;
    value values[MOST_VALUES];
    skf_tensor leaves[MOST_LEAVES];
    record records[MOST_RECORDS];
    int value_count, leaf_count, record_count, verdict_count;
};

/* Runs the program that a seed stands for, in the present modes. Its choices depend on no value but by `shared`. */
program *run_program(uint64_t seed, verdicts *shared);
void free_program(program *p);

static inline bool chance(program *p, double probability)
{
    return draw_between(&p->state, 0, 1) < probability;
}

static inline int below(program *p, int64_t limit)
{
    return draw_below(&p->state, limit);
}

/* A new input, in a random layout. A parameter requires a gradient, mostly; a buffer never does. */
skf_tensor new_parameter(program *p, skf_dims shape, double low, double high);
skf_tensor new_buffer(program *p, skf_dims shape, double low, double high);
/* Lists an intermediate, which may get a hook, retain its gradient or be read. Returns it. */
skf_tensor remember(program *p, skf_tensor t);
/* An earlier value of this shape, or a new parameter. */
skf_tensor partner(program *p, skf_dims shape);
/* Records a write's or a backward pass's status. Breaking a rule of autograd is a result like any other. */
bool record_status(program *p, const char *what, skf_status status);
/* Writes, unrecorded, to an earlier value or a leaf, which deferred tensors may depend on. */
void write_behind(program *p);
/* One random step from an [N, C, H, W] tensor to another. */
skf_tensor take_step(program *p, skf_tensor x);

#endif
