/* The ops that change a tensor's dtype or device. */
#ifndef SKF_OPS_ELEMENTWISE_CONVERT_H
#define SKF_OPS_ELEMENTWISE_CONVERT_H

#include "core/op.h"

/* Of "to". */
typedef struct {
    skf_dtype dtype;
    skf__device *device;
} skf__to_attrs;

/* t in that dtype and on that device; a new handle to t itself if it is. */
skf_tensor skf__move(skf_tensor t, skf_dtype dtype, skf__device *device);

#endif
