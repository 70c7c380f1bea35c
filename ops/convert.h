/* The ops that change a tensor's dtype or device. */
#ifndef SKF_OPS_CONVERT_H
#define SKF_OPS_CONVERT_H

#include "core/op.h"

/* Of "to". */
typedef struct {
    skf_dtype dtype;
    skf__device *device;
} skf__to_attrs;

/* t in that dtype and on that device; a new handle to t itself if it is. */
skf_tensor skf__move(skf_tensor t, skf_dtype dtype, skf__device *device);
/* A cast for the AMP stage, which takes a weight's bytes from the cache and still records a node. */
skf_tensor skf__autocast(skf_tensor t, skf_dtype dtype);

#endif
