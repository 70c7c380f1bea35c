/* Random numbers, layouts and comparisons for the generic tests, computed apart from the library's own. */
#ifndef SKF_TESTS_NUMBERS_H
#define SKF_TESTS_NUMBERS_H

#include "tests/test.h"

/* Uniform in [low, high), from a state that starts as any seed. */
double draw_between(uint64_t *state, double low, double high);
int draw_below(uint64_t *state, int64_t limit);
int64_t count_elements(skf_dims shape);
/* A tensor on the CPU, uniform in [low, high). */
skf_tensor draw_tensor(uint64_t *state, skf_dims shape, double low, double high, skf_dtype dtype);

typedef enum {
    ROW_MAJOR,
    CHANNELS_LAST,
    REVERSED, /* the first axis is innermost */
    STRIDED,  /* every second cell of a larger tensor, along each axis */
    LAYOUT_COUNT
} memory_layout;
/* An untracked copy of t in a layout. */
skf_tensor lay_out(skf_tensor t, memory_layout layout);

/* The largest |value - expected| / (|expected| + the root mean square of all expected + floor). NaN matches NaN. */
double relative_error(const double *values, const double *expected, int64_t count, double floor);

#endif
