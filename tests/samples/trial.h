/* Runs a sample forward, backward and backward again under chosen conditions, and compares two such trials. */
#ifndef SKF_TESTS_SAMPLES_TRIAL_H
#define SKF_TESTS_SAMPLES_TRIAL_H

#include "tests/numbers.h"
#include "tests/samples/sample.h"

/* The inputs take the layouts in turn. */
enum { MIXED_LAYOUTS = LAYOUT_COUNT };

typedef struct {
    skf_dtype dtype;
    int layout; /* of the inputs and of the output's gradient: a memory_layout, or MIXED_LAYOUTS */
    bool autotune, fusion;
    bool inference;           /* record nothing */
    int only_input;           /* if not 0, input number only_input - 1 alone requires a gradient */
    const char *device;       /* "cpu" */
    const skf_tensor *values; /* to use in place of the row's own, in f64 */
} conditions;

/* With a fixed seed s and fixed directions d, `first` is the gradient of <output, s>, and `second` is that of the sum
 * of <first[i], d[i]>. An absent gradient is SKF_NONE. */
typedef struct {
    conditions how;
    skf_tensor inputs[SAMPLE_INPUTS], output, seed;
    skf_tensor first[SAMPLE_INPUTS];
    skf_tensor recorded[SAMPLE_INPUTS]; /* `first` again, by the rules that create a graph */
    skf_tensor directions[SAMPLE_INPUTS];
    skf_tensor second[SAMPLE_INPUTS + 1]; /* by each input, and then by the seed */
} trial;

/* Its tensors belong to the caller's scope, and so do the modes that it sets. */
trial run_trial(const sample *row, conditions how);
/* The error that a dtype may have, as relative_error() measures it. */
double tolerance_of(skf_dtype dtype);
/* Reports each part of a trial that is further from the expected one than `precision` allows. */
void compare_trials(const sample *row, const char *label, const trial *actual, const trial *expected,
                    skf_dtype precision);

/* Prints a fault of a row, and lets the walk go on. */
__attribute__((format(printf, 2, 3))) void report_sample(const sample *row, const char *format, ...);
/* Reports and clears a pending error. */
bool report_error(const sample *row, const char *label);
/* Calls `check` on every row, each in a scope, and then fails the test if anything was reported. */
void walk_samples(void (*check)(const sample *row, int variant), int variant);

#endif
