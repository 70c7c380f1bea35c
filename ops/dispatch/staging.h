/* Outputs of kernels that write only some dtypes and orders. */
#ifndef SKF_OPS_DISPATCH_STAGING_H
#define SKF_OPS_DISPATCH_STAGING_H

#include "device/data.h"

/* A new reference to where a kernel can write `out` in this dtype and order: out itself if it has them. */
static inline skf__tensor *skf__room_as(skf__tensor *out, skf_dtype dtype, skf__order order)
{
    return out->dtype == dtype && skf__is_in_order(out, order) ? skf__retain(out)
                                                               : skf__empty(&out->shape, dtype, out->device, order);
}

/* Brings what was written to `room` into `out`. */
static inline bool skf__deliver(const skf__tensor *out, const skf__tensor *room)
{
    return room == out || skf__copy(out, room);
}

#endif
