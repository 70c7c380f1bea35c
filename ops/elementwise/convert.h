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
/* A cast for the AMP stage, which takes a weight's bytes from the cache and still records a node. */
skf_tensor skf__autocast(skf_tensor t, skf_dtype dtype);

/* For a kernel that has written t, which is f32 and new, in f16 or bf16 too: until t is written, its casts share that.
 */
void skf__attach_cast(const skf__tensor *t, const skf__tensor *low);
/* The row-major f16 or bf16 tensor of which t is a cast that is still deferred, or else t. Borrowed. */
skf__tensor *skf__before_widening(skf__tensor *t);

#endif
