/* The clock, resident memory, the switch of a GPU's profiler, and the processor's peak rate of arithmetic. */
#include "machine.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

long peak_resident_mib(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    long kib = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            kib = strtol(line + 6, NULL, 10);
    if (status)
        fclose(status);
    return kib >> 10;
}

void reset_peak_resident(void)
{
    FILE *control = fopen("/proc/self/clear_refs", "w");
    if (control) {
        fputs("5", control);
        fclose(control);
    }
}

void switch_gpu_profiler(bool on)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return;
    int (*call)(void) = NULL;
    *(void **)&call = dlsym(driver, on ? "cuProfilerStart" : "cuProfilerStop");
    if (call)
        call();
    dlclose(driver);
}

int usable_threads(void)
{
    cpu_set_t cores;
    const int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    const char *text = getenv("OMP_NUM_THREADS");
    const long asked = text ? strtol(text, NULL, 10) : 0;
    return asked > 0 && asked < count ? (int)asked : count;
}

enum { CHAINS = 12, ROUNDS = 100000 }; /* enough chains to hide the latency of two or three units */

/* Defines a function that does a burst of multiply-adds and returns their floating-point operations. `pin` keeps the
 * compiler from merging the chains, dropping them, or moving them out of registers. */
#define BURST(name, lanes, multiply_add, pin)                           \
    static double name(void)                                            \
    {                                                                   \
        typedef float vector __attribute__((vector_size(4 * (lanes)))); \
        vector sums[CHAINS] = {{0}}, half = (vector){0} + 0.5F;         \
        __asm__ volatile("" : pin(half));                               \
        for (int round = 0; round < ROUNDS; round++) {                  \
            _Pragma("GCC unroll 12")                                    \
            for (int i = 0; i < CHAINS; i++) {                          \
                sums[i] = multiply_add(half, half, sums[i]);            \
                __asm__ volatile("" : pin(sums[i]));                    \
            }                                                           \
        }                                                               \
        return 2.0 * (lanes)*CHAINS * ROUNDS;                           \
    }
#define MULTIPLY_THEN_ADD(a, b, sum) ((sum) * (a) + (b))

#if defined(__x86_64__)
#include <immintrin.h>
/* clang-format off */
__attribute__((target("avx512f"))) BURST(burst_avx512, 16, _mm512_fmadd_ps, "+v")
__attribute__((target("avx2,fma"))) BURST(burst_avx2, 8, _mm256_fmadd_ps, "+x")
BURST(burst_sse, 4, MULTIPLY_THEN_ADD, "+x")

static double burst(void)
/* clang-format on */
{
    return __builtin_cpu_supports("avx512f") ? burst_avx512()
           : __builtin_cpu_supports("fma")   ? burst_avx2()
                                             : burst_sse();
}
#elif defined(__aarch64__)
#include <arm_neon.h>
#define NEON_MULTIPLY_ADD(a, b, sum) vfmaq_f32(sum, a, b)
BURST(burst, 4, NEON_MULTIPLY_ADD, "+w")
#else
BURST(burst, 4, MULTIPLY_THEN_ADD, "+m")
#endif

typedef struct {
    pthread_t thread;
    double deadline, operations;
} worker;

static void *work(void *argument)
{
    worker *self = argument;
    while (now() < self->deadline)
        self->operations += burst();
    return NULL;
}

double fma_peak(int threads, double seconds)
{
    worker *workers = calloc((size_t)threads, sizeof *workers);
    double best = 0;
    bool ok = workers != NULL;
    for (int window = 0; ok && window < 5; window++) {
        const double start = now();
        int started = 0;
        for (; ok && started < threads; started += ok) {
            workers[started] = (worker){.deadline = start + seconds / 5};
            ok = pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0;
        }
        double operations = 0;
        for (int i = 0; i < started; i++) {
            pthread_join(workers[i].thread, NULL);
            operations += workers[i].operations;
        }
        best = fmax(best, operations / (now() - start) * 1e-9);
    }
    free(workers);
    return ok ? best : 0;
}
