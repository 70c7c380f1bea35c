/* Gradients of adjacent views, which a kernel writes side by side so that the gradient of their base needs no copy. */
#ifndef SKF_OPS_SHAPE_ADJACENT_H
#define SKF_OPS_SHAPE_ADJACENT_H

#include "autograd/node.h"

/* If these inputs of a backward kernel are equal parts that together cover one buffer, replaces their gradients, which
 * are not written yet, with windows that lie in a new buffer as the inputs lie in theirs. False after an error. */
bool skf__lay_out_like_views(skf__tensor *const *inputs, skf__tensor **grads, int32_t count);

/* For the rule of split, or of unbind: the parts' gradients joined along `axis`, if they lie side by side and together
 * cover one buffer. Otherwise SKF_NONE. */
skf_tensor skf__rejoin_gradients(const skf__backward *pass, int32_t axis, bool unbinds);

#endif
