/* Collectives on tensors, for the rest of dist/. */
#ifndef SKF_DIST_COLLECTIVES_H
#define SKF_DIST_COLLECTIVES_H

#include "dist/transfer.h"

/* Overwrites t, in any layout, with the root's. */
bool skf__broadcast_tensor(skf__world *world, skf__tensor *t, int32_t root, const char *who);

#endif
