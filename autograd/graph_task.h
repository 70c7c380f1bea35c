/* The part of a graph that one backward pass visits. The graph itself is not marked, so passes can nest and overlap. */
#ifndef SKF_AUTOGRAD_GRAPH_TASK_H
#define SKF_AUTOGRAD_GRAPH_TASK_H

#include "autograd/node.h"

#define SKF__NO_VISIT UINT32_MAX

typedef struct {
    skf__node *node;
    uint32_t first_edge, first_port; /* its rows in `targets`, and among all the visits' ports */
    uint32_t cursor, parent;         /* of the search */
    uint32_t waiting;                /* edges that have yet to bring it a gradient */
    bool reached;                    /* by the search */
    bool done;                       /* a leaf that has its gradient */
    bool runs;                       /* its rule leads to a wanted gradient */
} skf__visit;

typedef struct skf__graph_task {
    skf__visit *visits;
    size_t count, capacity;
    uint32_t *targets; /* for each edge, the visit it leads to */
    size_t edge_count, edge_capacity;
    uint32_t *kept; /* for each port: 0, or its gradient is accumulated, or returned first for input `kept - 1` */
    size_t port_count, port_capacity;
    uint32_t *index; /* open addressing, by node */
    size_t index_size;
} skf__graph_task;

/* Finds the nodes under `roots`, and which must run to reach `inputs`, or every accumulator if `inputs` is NULL.
 * It leaves out what is older than every input, so its cost does not grow with their history. */
bool skf__graph_task_make(skf__graph_task *task, const skf__edge *roots, size_t root_count, const skf__edge *inputs,
                          size_t input_count);
void skf__graph_task_free(skf__graph_task *task);
uint32_t skf__graph_task_find(const skf__graph_task *task, const skf__node *node);

/* Whether the gradient along one edge of a visit is of any use. */
static inline bool skf__graph_task_wants(const skf__graph_task *task, const skf__visit *visit, int32_t input)
{
    const uint32_t target = task->targets[visit->first_edge + (uint32_t)input];
    if (target == SKF__NO_VISIT)
        return false;
    const skf__visit *to = &task->visits[target];
    return to->runs || task->kept[to->first_port + (uint32_t)visit->node->edges[input].slot];
}

#endif
