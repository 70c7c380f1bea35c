/* Checks a model's graph, connects its names, and sorts its nodes. */
#include "onnx/import/graph.h"

#include "core/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 24, MOST_NODES = 1000000, MOST_INITIALIZERS = 16384 };

#define DAMAGED(format, ...) skf__fail(SKF_EFORMAT, SKF__IMPORT, "%s: " format, path, __VA_ARGS__)

static bool is_standard(const char *domain)
{
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static const skf__onnx_operator *find_operator(const Onnx__NodeProto *node)
{
    static const skf__onnx_operator *const tables[] = {skf__onnx_elementwise, skf__onnx_reductions, skf__onnx_shapes,
                                                       skf__onnx_indexing,    skf__onnx_resizes,    skf__onnx_layers,
                                                       skf__onnx_recurrences, skf__onnx_windows};
    for (size_t i = 0; i < SKF__COUNT(tables) && is_standard(node->domain); i++)
        for (const skf__onnx_operator *op = tables[i]; op->name; op++)
            if (strcmp(op->name, skf__text(node->op_type)) == 0)
                return op;
    return NULL;
}

/* Lists each thing that is missing once, as ", name,". */
static bool find_operators(skf__onnx_graph *graph, const char *path)
{
    char missing[3072] = "";
    for (size_t i = 0; i < graph->step_count; i++) {
        const Onnx__NodeProto *node = graph->model->graph->node[i];
        const skf__onnx_operator *op = find_operator(node);
        graph->steps[i] = (skf__onnx_step){op, node, SKF_NONE};
        const Onnx__AttributeProto *to = op && strcmp(op->name, "Cast") == 0 ? skf__onnx_attribute(node, "to") : NULL;
        char entry[160];
        if (!op)
            snprintf(entry, sizeof entry, " %.60s%s%.60s,", is_standard(node->domain) ? "" : node->domain,
                     is_standard(node->domain) ? "" : ".", skf__text(node->op_type));
        else if (to && !skf__onnx_dtype(to->i))
            snprintf(entry, sizeof entry, " Cast(to=%" PRId64 "),", to->i);
        else
            continue;
        const size_t length = strlen(missing);
        if (!strstr(missing, entry))
            snprintf(missing + length, sizeof missing - length, "%s", entry);
    }
    return !*missing || skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT, "%s uses operators that skiff lacks:%.*s", path,
                                  (int)strlen(missing) - 1, missing);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const skf__onnx_value *)a)->name, ((const skf__onnx_value *)b)->name);
}

static skf__onnx_value *find_among(skf__onnx_value *values, size_t count, const char *name)
{
    return bsearch(&(skf__onnx_value){.name = skf__text(name)}, values, count, sizeof *values, by_name);
}

skf__onnx_value *skf__onnx_find(const skf__onnx_graph *graph, const char *name)
{
    return find_among(graph->values, graph->value_count, name);
}

static void define(skf__onnx_graph *graph, const char *name, Onnx__TensorProto *initializer, size_t producer)
{
    if (name && *name)
        graph->values[graph->value_count++] =
            (skf__onnx_value){name, initializer, producer, .last_reader = SKF__NO_STEP};
}

static bool define_values(skf__onnx_graph *graph, const char *path)
{
    const Onnx__GraphProto *proto = graph->model->graph;
    size_t most = proto->n_initializer + proto->n_input;
    for (size_t i = 0; i < proto->n_node; i++)
        most += proto->node[i]->n_output;
    graph->values = skf__calloc(most, sizeof *graph->values);
    graph->inputs = skf__calloc(proto->n_input, sizeof(void *));
    if (!graph->values || !graph->inputs)
        return false;
    for (size_t i = 0; i < proto->n_initializer; i++)
        define(graph, proto->initializer[i]->name, proto->initializer[i], SKF__NO_STEP);
    const size_t stored = graph->value_count;
    qsort(graph->values, stored, sizeof *graph->values, by_name);
    for (size_t i = 0; i < proto->n_input; i++) {
        const Onnx__ValueInfoProto *input = proto->input[i];
        if (find_among(graph->values, stored, input->name))
            continue;
        if (!*skf__text(input->name))
            return DAMAGED("input %zu has no name", i);
        if (input->type && (input->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ||
                            !skf__onnx_dtype(input->type->tensor_type->elem_type)))
            return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT,
                             "%s: input \"%.200s\" is not a tensor of one of skiff's dtypes", path, input->name);
        graph->inputs[graph->input_count++] = input;
        define(graph, input->name, NULL, SKF__NO_STEP);
    }
    for (size_t i = 0; i < proto->n_node; i++)
        for (size_t j = 0; j < proto->node[i]->n_output; j++)
            define(graph, proto->node[i]->output[j], NULL, i);
    qsort(graph->values, graph->value_count, sizeof *graph->values, by_name);
    for (size_t i = 1; i < graph->value_count; i++)
        if (by_name(&graph->values[i - 1], &graph->values[i]) == 0)
            return DAMAGED("\"%.200s\" is defined twice", graph->values[i].name);
    return true;
}

static bool find_uses(skf__onnx_graph *graph, const char *path)
{
    for (size_t i = 0; i < graph->step_count; i++) {
        const skf__onnx_step *step = &graph->steps[i];
        if (step->proto->n_output == 0)
            return DAMAGED("a %s node has no output", step->op->name);
        graph->widest =
            (size_t)skf__max((int64_t)graph->widest, (int64_t)(step->proto->n_input + step->proto->n_output));
        for (size_t j = 0; j < step->proto->n_input; j++) {
            const char *name = step->proto->input[j];
            skf__onnx_value *value = skf__onnx_find(graph, name);
            if (!value && *name)
                return DAMAGED("a %s node reads \"%.200s\", which nothing defines", step->op->name, name);
            const uint32_t bit = j < 32 ? 1U << j : 0;
            const skf__onnx_role role = step->op->settings & bit     ? SKF__SETTING
                                        : step->op->statistics & bit ? SKF__STATISTIC
                                                                     : SKF__PARAMETER;
            if (value && role > value->role)
                value->role = role;
        }
    }
    const Onnx__GraphProto *proto = graph->model->graph;
    for (size_t i = 0; i < proto->n_output; i++) {
        skf__onnx_value *value = skf__onnx_find(graph, proto->output[i]->name);
        if (!value)
            return DAMAGED("nothing defines the output \"%.200s\"", skf__text(proto->output[i]->name));
        value->is_output = true;
    }
    return proto->n_output > 0 || DAMAGED("the graph has no %s", "output");
}

typedef struct {
    size_t cursor, parent;
    enum { NEW, OPEN, PLACED } state;
} mark;

/* Depth first without recursion, which leaves a sorted file in its own order. */
static bool sort_steps(skf__onnx_graph *graph, mark *marks, const char *path)
{
    size_t placed = 0;
    for (size_t root = 0; root < graph->step_count; root++) {
        if (marks[root].state != NEW)
            continue;
        marks[root] = (mark){0, SKF__NO_STEP, OPEN};
        for (size_t at = root; at != SKF__NO_STEP;) {
            const Onnx__NodeProto *node = graph->steps[at].proto;
            if (marks[at].cursor == node->n_input) {
                marks[at].state = PLACED;
                graph->order[placed++] = at;
                at = marks[at].parent;
                continue;
            }
            const skf__onnx_value *value = skf__onnx_find(graph, node->input[marks[at].cursor++]);
            if (!value || value->producer == SKF__NO_STEP || marks[value->producer].state == PLACED)
                continue;
            if (marks[value->producer].state == OPEN)
                return DAMAGED("the graph has a cycle through \"%.200s\"", value->name);
            marks[value->producer] = (mark){0, at, OPEN};
            at = value->producer;
        }
    }
    for (size_t i = 0; i < placed; i++) {
        const Onnx__NodeProto *node = graph->steps[graph->order[i]].proto;
        for (size_t j = 0; j < node->n_input; j++)
            if (*node->input[j])
                skf__onnx_find(graph, node->input[j])->last_reader = graph->order[i];
    }
    return true;
}

static bool check_model(skf__onnx_graph *graph, const char *path)
{
    const Onnx__ModelProto *model = graph->model;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_standard(model->opset_import[i]->domain))
            graph->opset = model->opset_import[i]->version;
    if (!model->graph || model->n_opset_import == 0)
        return DAMAGED("it has no %s, so it is cut short or is not an ONNX model", model->graph ? "opset" : "graph");
    if (model->graph->n_node > MOST_NODES || model->graph->n_initializer > MOST_INITIALIZERS)
        return skf__fail(SKF_ELIMIT, SKF__IMPORT, "%s has more than %d nodes or %d initializers", path, MOST_NODES,
                         MOST_INITIALIZERS);
    return model->graph->n_sparse_initializer == 0 ||
           skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT, "%s has sparse initializers", path);
}

bool skf__onnx_link(skf__onnx_graph *graph, const char *path)
{
    if (!check_model(graph, path))
        return false;
    const size_t count = graph->model->graph->n_node;
    graph->steps = skf__calloc(count, sizeof *graph->steps);
    graph->order = skf__calloc(count, sizeof *graph->order);
    mark *marks = skf__calloc(count, sizeof *marks);
    graph->step_count = graph->steps ? count : 0;
    const bool ok = graph->steps && graph->order && marks && find_operators(graph, path) &&
                    ((graph->opset >= OLDEST_OPSET && graph->opset <= NEWEST_OPSET) ||
                     skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT,
                               "%s has opset %" PRId64 ", and skiff reads %d to %d; ONNX's "
                               "version converter can change it",
                               path, graph->opset, OLDEST_OPSET, NEWEST_OPSET)) &&
                    define_values(graph, path) && find_uses(graph, path) && sort_steps(graph, marks, path);
    skf__free(marks);
    return ok;
}
