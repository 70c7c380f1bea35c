/* The values, nodes and memory of a graph under construction. */
#include "onnx/export/graph.h"

#include "core/memory.h"
#include "device/data.h"

#include <stdarg.h>
#include <stdio.h>

typedef union block {
    union block *next;
    max_align_t alignment;
} block;

bool skf__graph_begin(skf_onnx_graph *g, skf__export *job)
{
    g->job = job;
    g->opset = job->options.opset;
    g->ports = skf__graph_allocate(g, NULL, job->input_count + job->output_count, sizeof *g->ports);
    if (!g->ports || !SKF__RESERVE(g->values, g->value_capacity, 1))
        return false;
    g->values[g->value_count++] = (skf__graph_value){0};
    return true;
}

void skf__graph_free(skf_onnx_graph *g)
{
    for (size_t i = 0; i < g->value_count; i++)
        skf__release(g->values[i].constant);
    for (block *b = g->blocks, *next; b; b = next) {
        next = b->next;
        skf__free(b);
    }
    skf__free(g->values);
    skf__free(g->nodes);
    skf__free(g->captured);
    *g = (skf_onnx_graph){0};
}

void *skf__graph_allocate(skf_onnx_graph *g, const void *data, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    block *b = skf__calloc(bytes / sizeof *b + 2, sizeof *b);
    if (!b)
        return NULL;
    b->next = g->blocks;
    g->blocks = b;
    return data ? memcpy(b + 1, data, bytes) : b + 1;
}

const char *skf__graph_text(skf_onnx_graph *g, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = skf__graph_allocate(g, NULL, bytes, 1);
    if (!text)
        return "";
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

skf_dtype skf__file_dtype(const skf_onnx_graph *g, skf_dtype dtype)
{
    return dtype == SKF_BF16 || (dtype == SKF_F16 && !g->job->keeps_f16) ? SKF_F32 : dtype;
}

skf_onnx_value skf__emit_value(skf_onnx_graph *g, skf_dtype dtype)
{
    if (g->value_count >> SKF__VALUE_BITS)
        skf__raise(SKF_ELIMIT, SKF__EXPORT, "the graph has more than 2^%d values", SKF__VALUE_BITS);
    if (skf_error() != SKF_OK || !SKF__RESERVE(g->values, g->value_capacity, g->value_count + 1))
        return 0;
    g->values[g->value_count] = (skf__graph_value){.dtype = skf__file_dtype(g, dtype)};
    return (skf_onnx_value)g->value_count++;
}

skf_onnx_value skf__emit_constant(skf_onnx_graph *g, skf__tensor *t)
{
    const skf_onnx_value value = t ? skf__emit_value(g, t->dtype) : 0;
    if (value)
        g->values[value].constant = t;
    else
        skf__release(t);
    return value;
}

static bool same_window(const skf__tensor *a, const skf__tensor *b)
{
    return a->storage->buffer == b->storage->buffer && a->offset == b->offset && a->dtype == b->dtype &&
           skf__same_layout(a, b);
}

const char *skf__parameter_name(const skf_onnx_graph *g, const skf__tensor *t)
{
    const skf__tensor_list *list = &g->job->parameters;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].tensor->storage == t->storage && same_window(list->items[i].tensor, t))
            return list->items[i].name;
    return NULL;
}

/* A snapshot holds on to its buffer, which a later write leaves alone, so an equal window has equal values. */
skf_onnx_value skf__capture(skf_onnx_graph *g, const skf__tensor *t)
{
    const char *name = skf__parameter_name(g, t);
    bool name_taken = false;
    for (size_t i = 0; i < g->captured_count; i++) {
        const skf__graph_value *known = &g->values[g->captured[i]];
        if (known->name == name && same_window(known->constant, t))
            return g->captured[i];
        name_taken |= known->name == name;
    }
    if (!skf__force(t) || !SKF__RESERVE(g->captured, g->captured_capacity, g->captured_count + 1))
        return 0;
    const skf_onnx_value value = skf__emit_constant(g, skf__buffer_snapshot(t));
    if (value) {
        g->values[value].name = name_taken ? NULL : name;
        g->captured[g->captured_count++] = value;
    }
    return value;
}

skf__tensor *skf__constant_on_host(const skf_onnx_graph *g, skf_onnx_value value)
{
    skf__tensor *t = g->values[value].constant;
    const skf_dtype dtype = g->values[value].dtype;
    if (t->row_major && t->dtype == dtype && t->device == skf__cpu())
        return skf__retain(t);
    return skf__convert(t, dtype, skf__cpu(), skf__row_major());
}

skf_onnx_value skf__emit(skf_onnx_graph *g, const char *type, const skf_onnx_value *inputs, size_t input_count,
                         size_t output_count)
{
    while (input_count > 0 && inputs[input_count - 1] == 0)
        input_count--;
    skf__graph_node *node =
        skf__graph_allocate(g, NULL, 1, sizeof *node + (input_count + output_count) * sizeof *inputs);
    if (!node || !SKF__RESERVE(g->nodes, g->node_capacity, g->node_count + 1))
        return 0;
    *node = (skf__graph_node){.type = type,
                              .op = g->call ? g->call->op->name : "the output",
                              .inputs = (skf_onnx_value *)(node + 1),
                              .outputs = (skf_onnx_value *)(node + 1) + input_count,
                              .input_count = input_count,
                              .output_count = output_count};
    bool variable = false;
    for (size_t i = 0; i < input_count; i++) {
        node->inputs[i] = inputs[i];
        variable |= g->values[inputs[i]].variable;
    }
    for (size_t i = 0; i < output_count; i++) {
        const skf_onnx_value output = skf__emit_value(g, g->values[input_count ? inputs[0] : 0].dtype);
        if (!output)
            return 0;
        node->outputs[i] = output;
        g->values[output].producer = node;
        g->values[output].variable = variable;
    }
    g->nodes[g->node_count++] = node;
    return node->outputs[0];
}

skf_onnx_value skf__emit_attribute(skf_onnx_graph *g, skf_onnx_value value, skf_onnx_attribute attribute)
{
    skf__graph_attribute *entry = value ? skf__graph_allocate(g, NULL, 1, sizeof *entry) : NULL;
    if (entry && attribute.kind == SKF_ONNX_INTS)
        attribute.integers = skf__graph_allocate(g, attribute.integers, attribute.count, sizeof(int64_t));
    if (entry && attribute.kind == SKF_ONNX_FLOATS)
        attribute.reals = skf__graph_allocate(g, attribute.reals, attribute.count, sizeof(float));
    if (!entry || skf_error() != SKF_OK)
        return 0;
    skf__graph_node *node = g->values[value].producer;
    *entry = (skf__graph_attribute){attribute, node->attributes};
    node->attributes = entry;
    return value;
}

skf__graph_node *skf__made_by(const skf_onnx_graph *g, skf_onnx_value value, const char *type)
{
    skf__graph_node *node = g->values[value].producer;
    return node && node->type && !node->domain && strcmp(node->type, type) == 0 ? node : NULL;
}

const skf_onnx_attribute *skf__find_attribute(const skf__graph_node *node, const char *name)
{
    for (const skf__graph_attribute *entry = node->attributes; entry; entry = entry->next)
        if (strcmp(entry->value.name, name) == 0)
            return &entry->value;
    return NULL;
}

void skf__prune(skf_onnx_graph *g)
{
    for (size_t i = 0; i < g->value_count; i++)
        g->values[i].uses = 0;
    for (size_t i = 0; i < g->job->output_count; i++)
        g->values[g->ports[g->job->input_count + i].value].uses++;
    size_t first = g->node_count;
    for (size_t i = g->node_count; i-- > 0;) {
        skf__graph_node *node = g->nodes[i];
        bool needed = false;
        for (size_t j = 0; j < node->output_count; j++)
            needed |= g->values[node->outputs[j]].uses > 0;
        for (size_t j = 0; needed && j < node->input_count; j++)
            g->values[node->inputs[j]].uses++;
        if (needed)
            g->nodes[--first] = node;
    }
    g->node_count -= first;
    if (first > 0)
        memmove(g->nodes, g->nodes + first, g->node_count * sizeof *g->nodes);
}
