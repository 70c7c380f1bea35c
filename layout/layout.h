/* Layout: the memory order in which an op reads its activations and writes its outputs. */
#ifndef SKF_LAYOUT_LAYOUT_H
#define SKF_LAYOUT_LAYOUT_H

#include "core/stage.h"

/* Sets call.channels_last and the order of each output that has none yet, and reorders the inputs that need it. */
bool skf__layout_stage(skf__dispatching *d);
/* A copy has the input's value, so it stands at the same place in the graph with no node of its own. */
bool skf__replace_with_copy(skf__dispatching *d, int32_t input, skf_dtype dtype, skf__order order);

#endif
