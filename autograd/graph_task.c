/* Searches a graph, without recursion, for the nodes that a backward pass has to run. */
#include "autograd/graph_task.h"

#include "core/hash.h"
#include "core/memory.h"

static uint32_t *place_of(const skf__graph_task *task, const skf__node *node)
{
    const size_t mask = task->index_size - 1;
    size_t at = (size_t)(skf__mix(0, (uintptr_t)node) >> 32) & mask;
    while (task->index[at] != SKF__NO_VISIT && task->visits[task->index[at]].node != node)
        at = (at + 1) & mask;
    return &task->index[at];
}

uint32_t skf__graph_task_find(const skf__graph_task *task, const skf__node *node)
{
    return task->index ? *place_of(task, node) : SKF__NO_VISIT;
}

static bool grow_index(skf__graph_task *task)
{
    const size_t size = task->index_size ? task->index_size * 8 : 128;
    uint32_t *index = skf__malloc(size * sizeof *index);
    if (!index)
        return false;
    skf__free(task->index);
    task->index = memset(index, 0xff, size * sizeof *index);
    task->index_size = size;
    for (uint32_t i = 0; i < task->count; i++)
        *place_of(task, task->visits[i].node) = i;
    return true;
}

/* The node's visit, which it makes if there is none. SKF__NO_VISIT after an error. */
static uint32_t visit_of(skf__graph_task *task, skf__node *node, bool accumulates)
{
    if (2 * task->count >= task->index_size && !grow_index(task))
        return SKF__NO_VISIT;
    uint32_t *place = place_of(task, node);
    if (*place != SKF__NO_VISIT)
        return *place;
    const size_t edges = task->edge_count + (size_t)node->input_count,
                 ports = task->port_count + (size_t)node->output_count;
    if (edges >= SKF__NO_VISIT || ports >= SKF__NO_VISIT) {
        skf__raise(SKF_ELIMIT, "backward", "the graph has more than 2^32 edges");
        return SKF__NO_VISIT;
    }
    if (!SKF__RESERVE(task->visits, task->capacity, task->count + 1) ||
        !SKF__RESERVE(task->targets, task->edge_capacity, edges) ||
        !SKF__RESERVE(task->kept, task->port_capacity, ports))
        return SKF__NO_VISIT;
    uint32_t *kept = task->kept + task->port_count;
    for (int32_t i = 0; i < node->output_count; i++)
        kept[i] = accumulates && node->ports[i].accumulates;
    task->visits[task->count] =
        (skf__visit){node, (uint32_t)task->edge_count, (uint32_t)task->port_count, .parent = SKF__NO_VISIT};
    task->edge_count = edges;
    task->port_count = ports;
    return *place = (uint32_t)task->count++;
}

/* Everything under the visit has been settled. */
static void settle(skf__graph_task *task, skf__visit *visit)
{
    for (int32_t i = 0; i < visit->node->input_count; i++) {
        if (skf__graph_task_wants(task, visit, i)) {
            visit->runs = true;
            task->visits[task->targets[visit->first_edge + (uint32_t)i]].waiting++;
        }
    }
}

/* Goes through what lies under a visit, down to the nodes of this serial. */
static bool search(skf__graph_task *task, uint32_t at, uint64_t oldest, bool accumulates)
{
    task->visits[at].reached = true;
    while (at != SKF__NO_VISIT) {
        skf__visit *visit = &task->visits[at];
        if (visit->cursor == (uint32_t)visit->node->input_count) {
            settle(task, visit);
            at = visit->parent;
            continue;
        }
        const uint32_t edge = visit->first_edge + visit->cursor;
        skf__node *next = visit->node->edges[visit->cursor++].node;
        if (!next || next->serial < oldest) {
            task->targets[edge] = SKF__NO_VISIT;
            continue;
        }
        const uint32_t target = visit_of(task, next, accumulates);
        if (target == SKF__NO_VISIT)
            return false;
        task->targets[edge] = target;
        if (!task->visits[target].reached) {
            task->visits[target].reached = true;
            task->visits[target].parent = at;
            at = target;
        }
    }
    return true;
}

bool skf__graph_task_make(skf__graph_task *task, const skf__edge *roots, size_t root_count, const skf__edge *inputs,
                          size_t input_count)
{
    uint64_t oldest = inputs ? UINT64_MAX : 0;
    for (size_t i = inputs ? input_count : 0; i-- > 0;) {
        const uint32_t at = visit_of(task, inputs[i].node, false);
        if (at == SKF__NO_VISIT)
            return false;
        task->kept[task->visits[at].first_port + (uint32_t)inputs[i].slot] = (uint32_t)i + 1;
        oldest = inputs[i].node->serial < oldest ? inputs[i].node->serial : oldest;
    }
    for (size_t i = 0; i < root_count; i++) {
        const uint32_t at = visit_of(task, roots[i].node, !inputs);
        if (at == SKF__NO_VISIT || (!task->visits[at].reached && !search(task, at, oldest, !inputs)))
            return false;
    }
    return true;
}

void skf__graph_task_free(skf__graph_task *task)
{
    skf__free(task->visits);
    skf__free(task->targets);
    skf__free(task->kept);
    skf__free(task->index);
}
