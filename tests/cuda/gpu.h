/* Where the tests in this folder run: on a GPU if there is one, and otherwise on the emulator. */
#ifndef SKF_TESTS_CUDA_GPU_H
#define SKF_TESTS_CUDA_GPU_H

#include "tests/test.h"

/* Chooses the library that "cuda" will load, so it comes before any other use of CUDA in a test. False if there is
 * neither a GPU nor the emulator, or if `emulator_only` and there is no emulator. */
bool find_gpu(bool emulator_only);
#define REQUIRE_GPU()     \
    if (!find_gpu(false)) \
    SKIP("the CUDA backend was not built")
#define REQUIRE_EMULATOR() \
    if (!find_gpu(true))   \
    SKIP("the CUDA backend was not built")

bool on_emulator(void);

/* A point in the first GPU's queue, and the time from it until the GPU has done all that is queued by now. */
void *mark_gpu(void);
double milliseconds_since(void *mark);

/* The kernels that this thread runs between these two calls, as the log names them. */
void watch_kernels(void);
const char *watched_kernels(void);

/* Between these two calls, one line goes to stderr, and has this text in it; or none does, if it is NULL. */
void watch_warnings(void);
void assert_only_warning(const char *text);

/* Whether the first GPU is new enough for flash attention. */
bool has_flash_hardware(void);

/* The size of the difference as a part of the expected tensor's. */
double distance(skf_tensor actual, skf_tensor expected);
skf_tensor on_cpu(skf_tensor t);
skf_tensor on_gpu(skf_tensor t);

#endif
