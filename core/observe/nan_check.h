/* Searching a tensor for NaNs and infinities. */
#ifndef SKF_CORE_OBSERVE_NAN_CHECK_H
#define SKF_CORE_OBSERVE_NAN_CHECK_H

#include "core/tensor.h"

enum { SKF__HAS_NAN = 1, SKF__HAS_PLUS_INFINITY = 2, SKF__HAS_MINUS_INFINITY = 4, SKF__HAS_INFINITY = 6 };

/* Adds the SKF__HAS bits of t, which may be NULL, to `found`. Waits for the device. */
bool skf__find_nonfinite(const skf__tensor *t, uint32_t *found);

static inline const char *skf__nonfinite_name(uint32_t found)
{
    return found & SKF__HAS_NAN ? "a NaN" : "an infinity";
}

#endif
