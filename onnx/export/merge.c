/* Merges traces that have the same nodes, and differ only in constants that follow the dynamic axes by a rule. */
#include "onnx/export/merge.h"

#include "core/memory.h"

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_attribute(const skf_onnx_attribute *a, const skf_onnx_attribute *b)
{
    if (!same_text(a->name, b->name) || a->kind != b->kind || a->integer != b->integer || a->count != b->count ||
        skf__float_bits(a->real) != skf__float_bits(b->real) || !same_text(a->string, b->string))
        return false;
    if (a->kind == SKF_ONNX_INTS)
        return memcmp(a->integers, b->integers, a->count * sizeof *a->integers) == 0;
    for (size_t i = 0; a->kind == SKF_ONNX_FLOATS && i < a->count; i++)
        if (skf__float_bits(a->reals[i]) != skf__float_bits(b->reals[i]))
            return false;
    return true;
}

/* Compares a node with its counterpart in another trace, and pairs their values. */
static bool pair_nodes(const skf__merger *m, size_t trace, const skf__graph_node *a, const skf__graph_node *b)
{
    if (!same_text(a->type, b->type) || !same_text(a->domain, b->domain) || a->input_count != b->input_count ||
        a->output_count != b->output_count)
        return false;
    const skf__graph_attribute *x = a->attributes, *y = b->attributes;
    for (; x && y && same_attribute(&x->value, &y->value); y = y->next)
        x = x->next;
    if (x || y)
        return false;
    skf_onnx_value *twins = m->twins[trace];
    for (size_t i = 0; i < a->input_count; i++) {
        if (!twins[a->inputs[i]] && m->graphs->values[a->inputs[i]].constant &&
            m->graphs[trace].values[b->inputs[i]].constant)
            twins[a->inputs[i]] = b->inputs[i];
        if (twins[a->inputs[i]] != b->inputs[i] || !a->inputs[i] != !b->inputs[i])
            return false;
    }
    for (size_t i = 0; i < a->output_count; i++)
        twins[a->outputs[i]] = b->outputs[i];
    return true;
}

static bool pair_graphs(skf__merger *m, size_t trace)
{
    skf_onnx_graph *g = m->graphs;
    skf_onnx_graph *other = &m->graphs[trace];
    skf_onnx_value *twins = m->twins[trace] = skf__graph_allocate(g, NULL, g->value_count, sizeof *twins);
    if (!twins)
        return false;
    for (size_t i = 0; i < g->job->input_count; i++)
        twins[g->ports[i].value] = other->ports[i].value;
    size_t paired = 0;
    while (paired < g->node_count && paired < other->node_count &&
           pair_nodes(m, trace, g->nodes[paired], other->nodes[paired]))
        paired++;
    bool same = paired == g->node_count && paired == other->node_count;
    for (size_t i = 0; i < g->job->input_count + g->job->output_count; i++)
        same &=
            twins[g->ports[i].value] == other->ports[i].value && g->ports[i].shape.rank == other->ports[i].shape.rank;
    return same || skf__refuse_axes(g->job, "the forward pass differs between %ss %s and %s, from %s on",
                                    skf__lengths_noun(g->job), skf__lengths_text(g), skf__lengths_text(other),
                                    paired < g->node_count ? g->nodes[paired]->op : "its end");
}

/* `general` has what takes the place of each constant that has been met. */
static bool generalize_inputs(skf__merger *m, skf__graph_node *node, skf_onnx_value *general)
{
    skf_onnx_graph *g = m->graphs;
    for (size_t i = node->input_count; i-- > 0;)
        skf__note_lengths(m, node->inputs[i]);
    for (size_t i = 0; i < node->input_count; i++) {
        const skf_onnx_value value = node->inputs[i];
        if (!g->values[value].constant)
            continue;
        general[value] = general[value] ? general[value] : skf__follow_constant(m, node, i);
        m->lacks_rule = !general[value] && skf_error() == SKF_OK;
        if (!general[value])
            return skf__refuse_axes(
                g->job, "a constant %s that %s takes changes with the %s by no rule that export can follow",
                SKF__DIMS_TEXT(&g->values[value].constant->shape), node->op, skf__lengths_noun(g->job));
    }
    for (size_t i = 0; i < node->output_count; i++)
        skf__note_lengths(m, node->outputs[i]);
    for (size_t i = 0; i < node->input_count; i++)
        node->inputs[i] = general[node->inputs[i]] ? general[node->inputs[i]] : node->inputs[i];
    return true;
}

static void name_axes(const skf__merger *m, size_t index)
{
    const skf__export *job = m->graphs->job;
    skf__graph_port *port = &m->graphs->ports[index];
    for (int32_t axis = 0; axis < port->shape.rank; axis++) {
        uint32_t unlike = 0;
        for (const skf_onnx_graph *g = m->graphs; g < m->graphs + m->count; g++) {
            const int64_t length = g->ports[index].shape.dim[axis];
            port->varying |= (uint32_t)(length != port->shape.dim[axis]) << axis;
            for (size_t i = 0; i < job->axis_count; i++)
                unlike |= (uint32_t)(length != g->lengths[i]) << i;
        }
        for (size_t i = 0; i < job->axis_count; i++)
            port->names[axis] = unlike >> i & 1 ? port->names[axis] : job->axes[i].name;
    }
}

bool skf__merge_traces(skf__merger *m)
{
    skf_onnx_graph *g = m->graphs;
    skf_onnx_value *general = skf__graph_allocate(g, NULL, g->value_count, sizeof *general);
    for (size_t trace = 0; trace < m->count; trace++)
        if (!general || !pair_graphs(m, trace))
            return false;
    for (; m->length_count < g->job->axis_count; m->length_count++) {
        const skf__dynamic_axis *axis = &g->job->axes[m->length_count];
        skf__varying_length *length = &m->lengths[m->length_count];
        *length = (skf__varying_length){.value = g->ports[axis->input].value, .axis = axis->axis};
        for (size_t trace = 0; trace < m->count; trace++)
            length->of[trace] = m->graphs[trace].lengths[m->length_count];
    }
    /* The list is made anew, with each node after those that now compute its constants. */
    const size_t traced = g->node_count;
    skf__graph_node **old = skf__graph_allocate(g, g->nodes, traced, sizeof *old);
    g->node_count = 0;
    for (size_t i = 0; old && i < traced; i++) {
        if (!generalize_inputs(m, old[i], general) || !SKF__RESERVE(g->nodes, g->node_capacity, g->node_count + 1))
            return false;
        g->nodes[g->node_count++] = old[i];
    }
    if (skf_error() != SKF_OK)
        return false;
    for (size_t i = 0; i < g->job->input_count + g->job->output_count; i++)
        name_axes(m, i);
    skf__prune(g);
    return true;
}
