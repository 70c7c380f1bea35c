/* Custom ops, as a tracer sees them: skf__op.is_custom is set, and the name is the caller's. The ops inside one come
 * first, with SKF__MODE_CUSTOM in their flags, and its outputs carry the trace values of their results. */
#ifndef SKF_OPS_DISPATCH_CUSTOM_H
#define SKF_OPS_DISPATCH_CUSTOM_H

#include "skiff/custom.h"

typedef struct {
    skf_context *context; /* skf_context_state() gives the caller's state */
} skf__custom_attrs;

#endif
