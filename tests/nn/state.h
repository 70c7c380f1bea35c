/* Reading and setting a module's state in tests. */
#ifndef SKF_TESTS_NN_STATE_H
#define SKF_TESTS_NN_STATE_H

#include "tests/test.h"

/* "name[2,3] other[]" for every tensor, in order. Valid until the next call. */
const char *state_of(skf_module *m);
/* Asserts state_of(m), and frees m. */
#define ASSERT_STATE_AND_FREE(m, expected)             \
    do {                                               \
        skf_module *checked = m;                       \
        ck_assert_str_eq(state_of(checked), expected); \
        skf_module_free(checked);                      \
    } while (0)

/* Overwrites a tensor of m with these values, in logical order. */
void set_tensor(skf_module *m, const char *name, const float *values);
/* The output of a module that is then freed. */
skf_tensor run_once(skf_module *m, skf_tensor x);

#endif
