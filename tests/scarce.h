/* Failing one host allocation, or any other request, when a countdown reaches it. */
#ifndef SKF_TESTS_SCARCE_H
#define SKF_TESTS_SCARCE_H

#include "tests/test.h"

/* Lets `allowed` more requests succeed, on any thread, and refuses the one after; if `lasting`, all those after. */
void countdown_start(int64_t allowed, bool lasting);
/* Counts a request. */
bool countdown_refuses(void);
/* Stops it, and says whether any request was refused. */
bool countdown_stop(void);

/* Empties the cache, and counts down skiff's host allocations. */
void fail_allocation_after(int64_t allowed);
/* The same, lasting. */
void fail_allocations_after(int64_t allowed);
/* Stops either, and says whether the allocation was reached. */
bool allocation_failed(void);

#endif
