/* Layout: the memory order in which an op reads its activations and writes its outputs. */
#ifndef SKF_LAYOUT_LAYOUT_H
#define SKF_LAYOUT_LAYOUT_H

#include "core/op.h"

/* Sets call->channels_last, and the order of each output that has none yet. */
void skf__choose_layout(skf__call *call);
/* Whether an input has to be reordered first, and if so to which order. */
bool skf__must_reorder(const skf__call *call, int32_t input, skf__order *order);

#endif
