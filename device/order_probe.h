/* Which memory order a device's convolutions run fastest in. */
#ifndef SKF_DEVICE_ORDER_PROBE_H
#define SKF_DEVICE_ORDER_PROBE_H

#include "core/device.h"
#include "skiff/tensor.h"

/* Whether activations with this many channels should be channels-last rather than row-major. Where that is not obvious
 * it times a small convolution both ways, once per device, dtype and rank, unless the thread is in deterministic mode.
 * It raises no error: the answer is true if the timing fails. */
bool skf__conv_prefers_channels_last(skf__device *device, skf_dtype dtype, int32_t spatial_rank, int64_t channels);

#endif
