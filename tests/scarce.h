/* Failing one host allocation. */
#ifndef SKF_TESTS_SCARCE_H
#define SKF_TESTS_SCARCE_H

#include "tests/test.h"

/* Empties the cache, lets `allowed` more allocations succeed, on any thread, and fails the one after. */
void fail_allocation_after(int64_t allowed);
/* Stops that, and says whether the allocation was reached. */
bool allocation_failed(void);

#endif
