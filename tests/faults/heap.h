/* This program's malloc, which skiff and the libraries under it call: it keeps count, and fails on demand. */
#ifndef SKF_TESTS_FAULTS_HEAP_H
#define SKF_TESTS_FAULTS_HEAP_H

#include "tests/scarce.h"

/* Counts from here on. oneDNN, OpenBLAS and libgomp, which cannot survive a failure, are left alone. */
void heap_watch(void);
/* The blocks allocated since then that are still there, once skiff's caches are empty. */
size_t heap_live_blocks(void);
/* The bytes asked for since the last call, whether or not they were freed again. */
size_t heap_requested_bytes(void);

/* Puts every allocation under the countdown, also those that a pool, the cache or the table of handles would serve. */
void heap_fail_after(int64_t allowed, bool lasting);
/* Stops that, and says whether one failed. */
bool heap_failed(void);

#endif
