/* Convolutions and matrix products by oneDNN, in f32, bf16 and int8. */
#ifndef SKF_DEVICE_CPU_RUNTIME_ONEDNN_H
#define SKF_DEVICE_CPU_RUNTIME_ONEDNN_H

#include "device/kept_weights.h"
#include "device/kernels/conv.h"
#include "device/kernels/matmul.h"

typedef enum {
    SKF__ONEDNN_DONE,
    SKF__ONEDNN_DECLINED, /* it is missing, or has no fast kernel for this; nothing was written or raised */
    SKF__ONEDNN_FAILED,
} skf__onednn_result;

skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args);
skf__onednn_result skf__onednn_matmul(skf__device *device, const skf__matmul_args *args);

/* An int8 convolution that is ready to run, until the thread that prepared it next calls oneDNN for anything else. */
typedef struct {
    const struct skf__onednn_entry *entry;
    void *weights;
    skf__packing *unkept; /* for the caller to free */
    size_t scratch_bytes;
    bool alone; /* each run stays on the thread that starts it, and several may go at once */
} skf__onednn_product;

/* Prepares a forward pass or an input gradient with no bias, of int8 weights and an operand of args->dtype, SKF_I8 or
 * SKF_U8. The sums are exact. For that a SKF_U8 must be at most 128, so that a pair of products fits in the 16 bits
 * that hold it without VNNI, and SKF_I8 is declined by kernels without VNNI, which would halve the weights. Forcing
 * SKF__CONV_ONEDNN lets those run, for tests with even weights. */
skf__onednn_result skf__onednn_int8_prepare(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept,
                                            bool alone, skf__onednn_product *product);
/* Writes the sums as f32. It raises nothing, and returns oneDNN's status for skf__onednn_check(). */
int32_t skf__onednn_int8_run(const skf__onednn_product *product, const void *read, float *sums, void *scratch);
bool skf__onednn_check(int32_t status, const char *who);
bool skf__onednn_has_vnni(void);

#endif
