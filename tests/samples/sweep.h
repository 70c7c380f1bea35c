/* Runs every sample where arithmetic tends to lose the answer, and compares it with f64 on the same values. */
#ifndef SKF_TESTS_SAMPLES_SWEEP_H
#define SKF_TESTS_SAMPLES_SWEEP_H

#include "tests/test.h"

typedef enum {
    SWEEP_TAILS,       /* far out on exponentials and gates */
    SWEEP_HUGE,        /* squares overflow */
    SWEEP_TINY,        /* squares underflow */
    SWEEP_TOP,         /* sums overflow */
    SWEEP_OFFSET,      /* the first input varies only in its last digits */
    SWEEP_PLUS_LIMIT,  /* the first input holds +inf, and f64 gives the limit by way of large numbers */
    SWEEP_MINUS_LIMIT, /* the same with -inf */
    SWEEP_LONG,        /* each axis in turn is very long, and its terms are steady */
    SWEEP_COUNT
} sweep;

/* Checks values and gradients on a device, and fails the test if any is wrong. A `quick` sweep gives each sample
 * one dtype and one shorter axis, and leaves out the rules that create a graph. */
void sweep_samples(sweep kind, const char *device, bool quick);

#endif
