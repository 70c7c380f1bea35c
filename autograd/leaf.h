/* Leaves and their accumulated gradients, for the code that owns parameters. */
#ifndef SKF_AUTOGRAD_LEAF_H
#define SKF_AUTOGRAD_LEAF_H

#include "autograd/node.h"

bool skf__set_requires_grad(skf__tensor *t, bool on, const char *who);

/* The accumulated gradient, borrowed, or NULL. It is computed, dense in its tensor's order, and of its dtype. */
static inline skf__tensor *skf__grad_of(const skf__tensor *t)
{
    return t->node ? t->node->ports[t->slot].grad : NULL;
}

/* Replaces a leaf's gradient, taking over the reference, and clears its taint. NULL clears it. */
void skf__set_grad(skf__tensor *leaf, skf__tensor *grad);

/* Whether a backward pass that could reach this leaf has failed since its gradient was last cleared. A pass that
 * failed before it found its graph shows only in skf__thread.failed_backwards. */
static inline bool skf__grad_tainted(const skf__tensor *t)
{
    return t->node && t->node->ports[t->slot].tainted;
}

/* Gives an untracked tensor or a leaf the storage, dtype, device and strides of `value`, which has its shape, so that
 * its handles stay valid. Clears its gradient. Cannot fail. */
void skf__adopt(skf__tensor *t, const skf__tensor *value);

#endif
