/* A stand-in for a GPU, its runtime, cuDNN and cuBLASLt, on which the CUDA backend's own code runs on the CPU.
 *
 * It checks arithmetic, indexing, alignment, barriers, the order of streams, and the bookkeeping around the libraries
 * and graphs. It knows nothing of real timing, and its libraries do what their manuals say, and no more. */
#ifndef SKF_TESTS_CUDA_EMULATOR_H
#define SKF_TESTS_CUDA_EMULATOR_H

#include "device/cuda/runtime/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    struct {
        unsigned x;
    } thread, block, threads, blocks;
} emulated_indices;
extern emulated_indices emulated_place;

/* Runs `run` on a copy of `state`, in its turn or in each launch of the graph being captured: once in each thread of a
 * grid, or just once if `blocks` is 0. Only then can device memory be touched. */
cudaError_t emulate_queue(cudaStream_t stream, void (*run)(const void *state), const void *state, size_t bytes,
                          unsigned blocks, unsigned threads);
/* Moves the clock that events read. A grid moves it by a microsecond, so a test can count launches. */
void emulate_delay(double milliseconds);
/* Runs all that is queued on one GPU. It is a fault during a capture. */
void emulate_wait(int device);

int emulated_device(void); /* the thread's current one */
void emulate_access(int device, bool allowed);
/* Whether the variable EMULATED_QUIRKS names this way in which real libraries may differ. */
bool emulated_quirk(const char *name);

struct cudnnContext {
    cudaStream_t stream;
};

void emulate_grid(void (*run)(const void *state), const void *state, unsigned blocks, unsigned threads);
void emulate_barrier(void);
uint64_t emulate_shuffle(uint64_t value, unsigned distance);

/* Ends the process, for what would be undefined on a GPU. */
__attribute__((noreturn)) void emulate_fault(const char *what);

#ifdef __cplusplus
}
#endif

#endif
