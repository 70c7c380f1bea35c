/* Which memory order a device's convolutions run fastest in. */
#include "device/order_probe.h"

bool skf__conv_prefers_channels_last(skf__device *device, skf_dtype dtype, int32_t spatial_rank, int64_t channels)
{
    (void)device, (void)dtype, (void)spatial_rank, (void)channels;
    return true;
}
