/* Measurements of the machine and of this process. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include <stdbool.h>

/* Seconds on a monotonic clock. */
double now(void);

/* The most memory that has been resident since the start or the last reset; 0 if the system does not say. */
long peak_resident_mib(void);
void reset_peak_resident(void);

/* Starts or stops the recording of an NVIDIA profiler that this process runs under, if there is one. */
void switch_gpu_profiler(bool on);

/* The cores that this process may use, or OMP_NUM_THREADS if that is fewer. */
int usable_threads(void);
/* The f32 GFLOP/s of independent multiply-adds in the widest vectors: the best of five windows. 0 on failure. */
double fma_peak(int threads, double seconds);

#endif
