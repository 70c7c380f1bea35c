/* Searches a graph, without recursion, for the nodes that a backward pass has to run. */
#include "autograd/graph_task.h"

#include "core/memory.h"

static uint32_t *place_of(const skf__plan *plan, const skf__node *node)
{
    const size_t mask = plan->index_size - 1;
    size_t at = (size_t)(((uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & mask;
    while (plan->index[at] != SKF__NO_VISIT && plan->visits[plan->index[at]].node != node)
        at = (at + 1) & mask;
    return &plan->index[at];
}

uint32_t skf__plan_find(const skf__plan *plan, const skf__node *node)
{
    return plan->index ? *place_of(plan, node) : SKF__NO_VISIT;
}

static bool grow_index(skf__plan *plan)
{
    const size_t size = plan->index_size ? plan->index_size * 8 : 128;
    uint32_t *index = skf__malloc(size * sizeof *index);
    if (!index)
        return false;
    skf__free(plan->index);
    plan->index = memset(index, 0xff, size * sizeof *index);
    plan->index_size = size;
    for (uint32_t i = 0; i < plan->count; i++)
        *place_of(plan, plan->visits[i].node) = i;
    return true;
}

/* The node's visit, which it makes if there is none. SKF__NO_VISIT after an error. */
static uint32_t visit_of(skf__plan *plan, skf__node *node, bool accumulates)
{
    if (2 * plan->count >= plan->index_size && !grow_index(plan))
        return SKF__NO_VISIT;
    uint32_t *place = place_of(plan, node);
    if (*place != SKF__NO_VISIT)
        return *place;
    const size_t edges = plan->edge_count + (size_t)node->input_count,
                 ports = plan->port_count + (size_t)node->output_count;
    if (edges >= SKF__NO_VISIT || ports >= SKF__NO_VISIT) {
        skf__raise(SKF_ELIMIT, "backward", "the graph has more than 2^32 edges");
        return SKF__NO_VISIT;
    }
    if (!SKF__RESERVE(plan->visits, plan->capacity, plan->count + 1) ||
        !SKF__RESERVE(plan->targets, plan->edge_capacity, edges) ||
        !SKF__RESERVE(plan->kept, plan->port_capacity, ports))
        return SKF__NO_VISIT;
    uint32_t *kept = plan->kept + plan->port_count;
    for (int32_t i = 0; i < node->output_count; i++)
        kept[i] = accumulates && node->ports[i].accumulates;
    plan->visits[plan->count] =
        (skf__visit){node, (uint32_t)plan->edge_count, (uint32_t)plan->port_count, .parent = SKF__NO_VISIT};
    plan->edge_count = edges;
    plan->port_count = ports;
    return *place = (uint32_t)plan->count++;
}

/* Everything under the visit has been settled. */
static void settle(skf__plan *plan, skf__visit *visit)
{
    for (int32_t i = 0; i < visit->node->input_count; i++) {
        if (skf__plan_wants(plan, visit, i)) {
            visit->runs = true;
            plan->visits[plan->targets[visit->first_edge + (uint32_t)i]].waiting++;
        }
    }
}

/* Goes through what lies under a visit, down to the nodes of this serial. */
static bool search(skf__plan *plan, uint32_t at, uint64_t oldest, bool accumulates)
{
    plan->visits[at].reached = true;
    while (at != SKF__NO_VISIT) {
        skf__visit *visit = &plan->visits[at];
        if (visit->cursor == (uint32_t)visit->node->input_count) {
            settle(plan, visit);
            at = visit->parent;
            continue;
        }
        const uint32_t edge = visit->first_edge + visit->cursor;
        skf__node *next = visit->node->edges[visit->cursor++].node;
        if (!next || next->serial < oldest) {
            plan->targets[edge] = SKF__NO_VISIT;
            continue;
        }
        const uint32_t target = visit_of(plan, next, accumulates);
        if (target == SKF__NO_VISIT)
            return false;
        plan->targets[edge] = target;
        if (!plan->visits[target].reached) {
            plan->visits[target].reached = true;
            plan->visits[target].parent = at;
            at = target;
        }
    }
    return true;
}

bool skf__plan_make(skf__plan *plan, const skf__edge *roots, size_t root_count, const skf__edge *inputs,
                    size_t input_count)
{
    uint64_t oldest = inputs ? UINT64_MAX : 0;
    for (size_t i = inputs ? input_count : 0; i-- > 0;) {
        const uint32_t at = visit_of(plan, inputs[i].node, false);
        if (at == SKF__NO_VISIT)
            return false;
        plan->kept[plan->visits[at].first_port + (uint32_t)inputs[i].slot] = (uint32_t)i + 1;
        oldest = inputs[i].node->serial < oldest ? inputs[i].node->serial : oldest;
    }
    for (size_t i = 0; i < root_count; i++) {
        const uint32_t at = visit_of(plan, roots[i].node, !inputs);
        if (at == SKF__NO_VISIT || (!plan->visits[at].reached && !search(plan, at, oldest, !inputs)))
            return false;
    }
    return true;
}

void skf__plan_free(skf__plan *plan)
{
    skf__free(plan->visits);
    skf__free(plan->targets);
    skf__free(plan->kept);
    skf__free(plan->index);
}
