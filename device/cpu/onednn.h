/* Convolutions and matrix products by oneDNN, in f32 and bf16. */
#ifndef SKF_DEVICE_CPU_ONEDNN_H
#define SKF_DEVICE_CPU_ONEDNN_H

#include "device/kernels/conv.h"
#include "device/kernels/matmul.h"

typedef enum {
    SKF__ONEDNN_DONE,
    SKF__ONEDNN_DECLINED, /* it has no fast kernel for this; nothing was written or raised */
    SKF__ONEDNN_FAILED,
} skf__onednn_result;

skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args);
skf__onednn_result skf__onednn_matmul(skf__device *device, const skf__matmul_args *args);

#endif
