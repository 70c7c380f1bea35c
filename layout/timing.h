/* Which memory order a device's convolutions run fastest in. */
#ifndef SKF_LAYOUT_TIMING_H
#define SKF_LAYOUT_TIMING_H

#include "core/device.h"
#include "skiff/tensor.h"

/* Whether activations should be channels-last rather than row-major. `channels` is the most that an op reads or writes.
 *
 * Where that is not obvious it times a small convolution both ways, once per device, dtype and rank. It times nothing
 * in deterministic mode, during a capture, or on the host, whose row-major kernels are the channels-last ones between
 * two reorders. If the timing fails, it has raised an error and the answer is true. */
bool skf__conv_prefers_channels_last(skf__device *device, skf_dtype dtype, int32_t spatial_rank, int64_t channels);

#endif
