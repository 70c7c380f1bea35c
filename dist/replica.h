/* The modules whose gradients are averaged over the ranks. */
#ifndef SKF_DIST_REPLICA_H
#define SKF_DIST_REPLICA_H

#include "autograd/engine.h"

/* A parameter, in the order in which gradients are expected: the last one first. */
typedef struct {
    skf__tensor *tensor; /* a reference */
    skf__order order;    /* rank 0's, in which its gradient travels */
    size_t bucket_bytes;
    bool bf16;
    bool unsent;    /* its gradient holds something that no average has covered */
    uint32_t visit; /* in one pass's copy: its leaf's, or SKF__NO_VISIT */
} skf__shared_parameter;

/* Copies the parameters of all replicas for a pass that reaches any of them, and otherwise sets `count` to 0. A pass
 * that does not `send` gets none either, and leaves those that it reaches unsent. */
bool skf__list_shared(const skf__graph_task *task, bool sends, skf__shared_parameter **list, size_t *count);
void skf__shared_list_free(skf__shared_parameter *list, size_t count);
bool skf__has_replicas(void);

#endif
