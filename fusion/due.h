/* The deferred buffers that a thread is sure to need: reductions, writes in place, and finished gradients. A program
 * that shares work or inputs with one of them computes it on the way. */
#ifndef SKF_FUSION_DUE_H
#define SKF_FUSION_DUE_H

#include "core/thread.h"
#include "fusion/recipe.h"

/* Lists a buffer whose recipe a program can run. If the list is full, the oldest is computed first. A write is made
 * before its thread's next op that is no formula, and at the latest when the caller's innermost scope ends. */
bool skf__make_due(skf__buffer *buffer, bool is_write);
void skf__cancel_due(skf__buffer *buffer);
/* Forgets those that are computed, or that nothing else holds. */
void skf__prune_due(skf__thread *self);
bool skf__finish_writes(skf__thread *self);

/* Other threads may use a tensor whose write is still to be made, and so run recipes of its thread. While a thread has
 * such writes, or works on another's, it holds one lock whenever it reads a recipe. Entering nests. */
void skf__enter_fusion(skf__thread *self, bool is_shared);
void skf__leave_fusion(skf__thread *self);

#endif
