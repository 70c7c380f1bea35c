/* Activation checkpointing. A segment is one call of a function whose nodes are recorded as usual, except that they
 * hold no saved tensors until the function has run a second time.
 *
 * Each op is a step. The first run takes a copy of its attrs and a snapshot of every operand that comes from outside
 * the function, and the second run uses those in their place. It therefore sees the same values, and its writes reach
 * only the snapshots. */
#ifndef SKF_AUTOGRAD_SEGMENT_H
#define SKF_AUTOGRAD_SEGMENT_H

#include "autograd/node.h"
#include "core/thread.h"

/* Before an op inside a segment. In the second run it overwrites the attrs, and replaces some of `inputs` with new
 * handles. */
bool skf__segment_step(const skf__call *call, bool in_place, skf_tensor *inputs, size_t *step);
/* After that op has been recorded. */
bool skf__segment_recorded(size_t step, skf__node *node);
/* For a new tensor that holds a copy of the caller's memory: t, or in a second run the value that the first run read.
 */
skf_tensor skf__segment_constant(skf_tensor t);
/* Adds something besides ops that the two runs must agree on. */
void skf__segment_expect(uint64_t value);
/* For skf_full(), which is no op: a second run that fills with another value fails at its next step. */
void skf__segment_note_fill(double value);

/* Gives a node that needs recomputing its saved tensors, and with it the other nodes of its segment. */
bool skf__segment_fill(skf__node *node);
/* Lets go of what a segment's node has saved. */
void skf__segment_drop_saved(skf__node *node);
/* For a node that will not run again. */
void skf__segment_leave(skf__node *node);

#endif
