/* The parts of an int8 convolution that are compiled for each instruction set. */
#ifndef SKF_DEVICE_CPU_INT8_LOOPS_H
#define SKF_DEVICE_CPU_INT8_LOOPS_H

#include "device/cpu/arch/isa.h"
#include "device/kernels/int8.h"

/* A step makes (sum * FACTOR + BIAS - MEAN) * SCALE + SHIFT of a sum. */
enum { SKF__INT8_FACTOR, SKF__INT8_BIAS, SKF__INT8_MEAN, SKF__INT8_SCALE, SKF__INT8_SHIFT, SKF__INT8_TABLES };

enum { SKF__INT8_SCRATCH_RUNS = 3 }; /* that a thread needs */

/* From the sums of some images to their part of the result. Rows are cells of the result, and go `run` at a time. */
typedef struct {
    const skf__int8_args *args;
    int64_t channels, run;
    int64_t length;      /* of each table, which repeats the channels for `run` rows, and of each run of scratch */
    const float *tables; /* [steps][SKF__INT8_TABLES] */
    const float *signs;  /* -1 for a channel whose smallest sum gives its largest value, and otherwise 1 */
    float *sums;
    int64_t first; /* the element of the result that row 0 starts at */
} skf__int8_finish;

typedef struct {
    uint32_t (*quantize)(int8_t *out, const float *x, float scale, int64_t count);
    void (*dequantize)(float *out, const int8_t *x, float scale, int64_t count);
    /* Rows begin..end-1. It may overwrite their sums, and returns what it saw. */
    uint32_t (*finish)(const skf__int8_finish *job, int64_t begin, int64_t end, float *scratch);
    /* The sums as f32, where oneDNN does not find them. */
    bool (*multiply)(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept);
} skf__int8_loops;
extern const skf__int8_loops SKF__COPIES(int8_loops);

#endif
