/* Searches a graph, without recursion, for the nodes that a backward pass has to run. */
#include "autograd/plan.h"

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

/* The node's visit, which is the last one if it is new. SKF__NO_VISIT after an error. */
static uint32_t visit_of(skf__plan *plan, skf__node *node, const skf__edge *inputs, size_t input_count)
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
    bool *kept = plan->kept + plan->port_count;
    for (int32_t i = 0; i < node->output_count; i++)
        kept[i] = !inputs && node->ports[i].accumulates;
    for (size_t i = 0; inputs && i < input_count; i++)
        if (inputs[i].node == node)
            kept[inputs[i].slot] = true;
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

bool skf__plan_make(skf__plan *plan, const skf__edge *roots, size_t root_count, const skf__edge *inputs,
                    size_t input_count)
{
    for (size_t root = 0; root < root_count; root++) {
        size_t known = plan->count;
        uint32_t at = visit_of(plan, roots[root].node, inputs, input_count);
        if (at == SKF__NO_VISIT)
            return false;
        if (at < known)
            continue;
        while (at != SKF__NO_VISIT) {
            skf__visit *visit = &plan->visits[at];
            if (visit->cursor == (uint32_t)visit->node->input_count) {
                settle(plan, visit);
                at = visit->parent;
                continue;
            }
            const uint32_t edge = visit->first_edge + visit->cursor;
            skf__node *next = visit->node->edges[visit->cursor++].node;
            known = plan->count;
            const uint32_t target = next ? visit_of(plan, next, inputs, input_count) : SKF__NO_VISIT;
            if (next && target == SKF__NO_VISIT)
                return false;
            plan->targets[edge] = target;
            if (plan->count > known) {
                plan->visits[target].parent = at;
                at = target;
            }
        }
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
