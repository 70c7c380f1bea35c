/* Checks a model's graph, connects its names, and sorts its nodes. */
#include "onnx/import/graph.h"

#include "core/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29, MOST_NODES = 1000000, MOST_INITIALIZERS = 16384, DEEPEST_BRANCH = 16 };

/* What all the graphs of one file hold together. */
typedef struct {
    const char *path;
    size_t nodes, initializers;
    char missing[3072]; /* each operator once, as " name," */
} survey;

#define DAMAGED(format, ...) skf__fail(SKF_EFORMAT, SKF__IMPORT, "%s: " format, path, __VA_ARGS__)

static bool is_standard(const char *domain)
{
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static const skf__onnx_operator *find_operator(const Onnx__NodeProto *node)
{
    static const skf__onnx_operator *const tables[] = {
        skf__onnx_elementwise, skf__onnx_reductions, skf__onnx_shapes,      skf__onnx_indexing,
        skf__onnx_resizes,     skf__onnx_layers,     skf__onnx_recurrences, skf__onnx_windows,
        skf__onnx_attentions,  skf__onnx_random,     skf__onnx_control,     skf__onnx_detection};
    for (size_t i = 0; i < SKF__COUNT(tables) && is_standard(node->domain); i++)
        for (const skf__onnx_operator *op = tables[i]; op->name; op++)
            if (strcmp(op->name, skf__text(node->op_type)) == 0)
                return op;
    return NULL;
}

static void note_if_missing(const skf__onnx_step *step, survey *file)
{
    const Onnx__NodeProto *node = step->proto;
    const Onnx__AttributeProto *to =
        step->op && skf__onnx_step_is(step, "Cast") ? skf__onnx_attribute(node, "to") : NULL;
    char entry[160];
    if (!step->op)
        snprintf(entry, sizeof entry, " %.60s%s%.60s,", is_standard(node->domain) ? "" : node->domain,
                 is_standard(node->domain) ? "" : ".", skf__text(node->op_type));
    else if (to && !skf__onnx_dtype(to->i))
        snprintf(entry, sizeof entry, " Cast(to=%" PRId64 "),", to->i);
    else
        return;
    const size_t length = strlen(file->missing);
    if (!strstr(file->missing, entry))
        snprintf(file->missing + length, sizeof file->missing - length, "%s", entry);
}

static bool make_steps(skf__onnx_graph *graph, survey *file, int depth);

static bool make_branches(const skf__onnx_graph *graph, skf__onnx_step *step, survey *file, int depth)
{
    const char *path = file->path;
    if (depth == DEEPEST_BRANCH)
        return skf__fail(SKF_ELIMIT, SKF__IMPORT, "%s nests more than %d If nodes", path, DEEPEST_BRANCH);
    for (size_t i = 0; i < 2; i++) {
        const char *name = i == 0 ? "then_branch" : "else_branch";
        const Onnx__AttributeProto *body = skf__onnx_attribute(step->proto, name);
        if (!body || !body->g || body->g->n_output != step->proto->n_output)
            return DAMAGED("an If node needs a %s with as many outputs as it has itself", name);
        skf__onnx_graph *branch = step->branches[i] = skf__calloc(1, sizeof *branch);
        if (!branch)
            return false;
        *branch = (skf__onnx_graph){.proto = body->g, .opset = graph->opset};
        if (!make_steps(branch, file, depth + 1))
            return false;
    }
    return true;
}

static bool make_steps(skf__onnx_graph *graph, survey *file, int depth)
{
    const Onnx__GraphProto *proto = graph->proto;
    file->nodes += proto->n_node;
    file->initializers += proto->n_initializer;
    if (file->nodes > MOST_NODES || file->initializers > MOST_INITIALIZERS)
        return skf__fail(SKF_ELIMIT, SKF__IMPORT, "%s has more than %d nodes or %d initializers", file->path,
                         MOST_NODES, MOST_INITIALIZERS);
    if (proto->n_sparse_initializer > 0)
        return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT, "%s has sparse initializers", file->path);
    graph->steps = skf__calloc(proto->n_node, sizeof *graph->steps);
    if (!graph->steps)
        return false;
    for (size_t i = 0; i < proto->n_node; i++) {
        skf__onnx_step *step = &graph->steps[graph->step_count++];
        *step = (skf__onnx_step){find_operator(proto->node[i]), proto->node[i], .input_count = proto->node[i]->n_input};
        note_if_missing(step, file);
        if (step->op && skf__onnx_step_is(step, "If") && !make_branches(graph, step, file, depth))
            return false;
    }
    return true;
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
        graph->values[graph->value_count++] = (skf__onnx_value){
            name, initializer, producer, .last_reader = SKF__NO_STEP, .is_stored = initializer != NULL};
}

static const char *input_name(const skf__onnx_step *step, size_t input)
{
    if (input < step->proto->n_input)
        return step->proto->input[input];
    input -= step->proto->n_input;
    const size_t first = step->branches[0]->capture_count;
    return (input < first ? step->branches[0]->captures[input] : step->branches[1]->captures[input - first])->name;
}

/* Defines each name that a branch reads and lacks. */
static bool define_captures(skf__onnx_graph *graph)
{
    const size_t own = graph->value_count;
    for (size_t i = 0; i < graph->step_count; i++)
        for (size_t j = 0; j < graph->steps[i].input_count; j++)
            if (!find_among(graph->values, own, input_name(&graph->steps[i], j)))
                define(graph, input_name(&graph->steps[i], j), NULL, SKF__NO_STEP);
    for (size_t i = 0; i < graph->proto->n_output; i++)
        if (!find_among(graph->values, own, graph->proto->output[i]->name))
            define(graph, graph->proto->output[i]->name, NULL, SKF__NO_STEP);
    qsort(graph->values + own, graph->value_count - own, sizeof *graph->values, by_name);
    size_t distinct = own;
    for (size_t i = own; i < graph->value_count; i++)
        if (i == own || by_name(&graph->values[distinct - 1], &graph->values[i]) != 0)
            graph->values[distinct++] = graph->values[i];
    graph->value_count = distinct;
    qsort(graph->values, distinct, sizeof *graph->values, by_name);
    graph->captures = skf__calloc(distinct - own, sizeof(void *));
    for (size_t i = 0; graph->captures && i < distinct; i++)
        if (!graph->values[i].initializer && graph->values[i].producer == SKF__NO_STEP)
            graph->captures[graph->capture_count++] = &graph->values[i];
    return graph->captures != NULL;
}

static bool define_values(skf__onnx_graph *graph, const char *path)
{
    const Onnx__GraphProto *proto = graph->proto;
    size_t most = proto->n_initializer + proto->n_input + proto->n_output;
    for (size_t i = 0; i < proto->n_node; i++)
        most += proto->node[i]->n_output + (graph->model ? 0 : graph->steps[i].input_count);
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
        if (!graph->model)
            return DAMAGED("a branch of an If node has the input \"%.200s\"", input->name);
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
    return graph->model || define_captures(graph);
}

static skf__onnx_role role_in(const skf__onnx_step *step, size_t input)
{
    if (input >= step->proto->n_input) {
        const skf__onnx_graph *branch =
            step->branches[input - step->proto->n_input >= step->branches[0]->capture_count];
        const skf__onnx_value *inner = skf__onnx_find(branch, input_name(step, input));
        return inner->role == SKF__UNUSED ? SKF__PARAMETER : inner->role;
    }
    const uint32_t bit = input < 32 ? 1U << input : 0;
    return step->op->settings & bit ? SKF__SETTING : step->op->statistics & bit ? SKF__STATISTIC : SKF__PARAMETER;
}

static bool connect_step(skf__onnx_graph *graph, const skf__onnx_step *step, const char *path)
{
    if (step->proto->n_output == 0)
        return DAMAGED("a %s node has no output", step->op->name);
    for (size_t i = 0; i < step->input_count; i++) {
        const char *name = input_name(step, i);
        skf__onnx_value *value = step->inputs[i] = skf__onnx_find(graph, name);
        if (!value && *name)
            return DAMAGED("a %s node reads \"%.200s\", which nothing defines", step->op->name, name);
        if (!value)
            continue;
        value->reader_count++;
        if (role_in(step, i) > value->role)
            value->role = role_in(step, i);
    }
    for (size_t i = 0; i < step->proto->n_output; i++)
        step->outputs[i] = skf__onnx_find(graph, step->proto->output[i]);
    return true;
}

static bool connect_values(skf__onnx_graph *graph, const char *path)
{
    size_t total = 0;
    for (size_t i = 0; i < graph->step_count; i++)
        total += graph->steps[i].input_count + graph->steps[i].proto->n_output;
    skf__onnx_value **links = graph->links = skf__calloc(total, sizeof(void *));
    if (!links)
        return false;
    for (size_t i = 0; i < graph->step_count; i++) {
        skf__onnx_step *step = &graph->steps[i];
        const size_t width = step->input_count + step->proto->n_output;
        step->inputs = links;
        step->outputs = links + step->input_count;
        links += width;
        graph->widest = width > graph->widest ? width : graph->widest;
        if (!connect_step(graph, step, path))
            return false;
    }
    const Onnx__GraphProto *proto = graph->proto;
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
            const skf__onnx_step *step = &graph->steps[at];
            if (marks[at].cursor == step->input_count) {
                marks[at].state = PLACED;
                graph->order[placed++] = at;
                at = marks[at].parent;
                continue;
            }
            const skf__onnx_value *value = step->inputs[marks[at].cursor++];
            if (!value || value->producer == SKF__NO_STEP || marks[value->producer].state == PLACED)
                continue;
            if (marks[value->producer].state == OPEN)
                return DAMAGED("the graph has a cycle through \"%.200s\"", value->name);
            marks[value->producer] = (mark){0, at, OPEN};
            at = value->producer;
        }
    }
    skf__onnx_find_last_readers(graph);
    return true;
}

void skf__onnx_find_last_readers(const skf__onnx_graph *graph)
{
    for (size_t i = 0; i < graph->step_count; i++) {
        const skf__onnx_step *step = &graph->steps[graph->order[i]];
        for (size_t j = 0; j < step->input_count; j++)
            if (step->inputs[j])
                step->inputs[j]->last_reader = graph->order[i];
    }
}

/* Branches go first, since what they capture counts among their node's inputs. */
static bool connect_graph(skf__onnx_graph *graph, const char *path)
{
    for (size_t i = 0; i < graph->step_count; i++) {
        skf__onnx_step *step = &graph->steps[i];
        for (size_t j = 0; j < 2 && step->branches[j]; j++) {
            if (!connect_graph(step->branches[j], path))
                return false;
            step->input_count += step->branches[j]->capture_count;
        }
    }
    graph->order = skf__calloc(graph->step_count, sizeof *graph->order);
    mark *marks = skf__calloc(graph->step_count, sizeof *marks);
    const bool ok = graph->order && marks && define_values(graph, path) && connect_values(graph, path) &&
                    sort_steps(graph, marks, path);
    skf__free(marks);
    return ok;
}

bool skf__onnx_link(skf__onnx_graph *graph, const char *path)
{
    const Onnx__ModelProto *model = graph->model;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_standard(model->opset_import[i]->domain))
            graph->opset = model->opset_import[i]->version;
    if (!model->graph || model->n_opset_import == 0)
        return DAMAGED("it has no %s, so it is cut short or is not an ONNX model", model->graph ? "opset" : "graph");
    graph->proto = model->graph;
    survey file = {.path = path};
    if (!make_steps(graph, &file, 0))
        return false;
    if (*file.missing)
        return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT, "%s uses operators that skiff lacks:%.*s", path,
                         (int)strlen(file.missing) - 1, file.missing);
    if (graph->opset < OLDEST_OPSET || graph->opset > NEWEST_OPSET)
        return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT,
                         "%s has opset %" PRId64 ", and skiff reads %d to %d; ONNX's version converter can change it",
                         path, graph->opset, OLDEST_OPSET, NEWEST_OPSET);
    graph->batches_served = skf__calloc(SKF__BATCHES_SERVED, sizeof *graph->batches_served);
    return graph->batches_served && connect_graph(graph, path);
}

void skf__onnx_unlink(skf__onnx_graph *graph)
{
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].kept)
            skf_drop(graph->values[i].tensor);
    for (size_t i = 0; i < graph->step_count; i++) {
        skf_drop(graph->steps[i].constant);
        for (size_t j = 0; j < 2 && graph->steps[i].branches[j]; j++) {
            skf__onnx_unlink(graph->steps[i].branches[j]);
            skf__free(graph->steps[i].branches[j]);
        }
    }
    skf__free(graph->values);
    skf__free(graph->steps);
    skf__free(graph->order);
    skf__free(graph->links);
    skf__free(graph->inputs);
    skf__free(graph->captures);
    skf__free(graph->batches_served);
    skf__free_message(graph->model);
}

double skf__onnx_stored_number(const skf__onnx_graph *graph, const skf__onnx_value *value)
{
    enum { MOST_CASTS = 8 };
    skf_tensor t = value ? value->tensor : SKF_NONE;
    for (int casts = 0; value && value->producer != SKF__NO_STEP && casts < MOST_CASTS; casts++) {
        const skf__onnx_step *step = &graph->steps[value->producer];
        const bool passes = strncmp(step->op->name, "Cast", 4) == 0 || skf__onnx_step_is(step, "Identity") ||
                            skf__onnx_step_is(step, "Expand");
        value = passes && step->input_count > 0 ? step->inputs[0] : NULL;
        t = value ? value->tensor : step->constant;
    }
    return skf_is_none(t) || skf_numel(t) != 1 ? NAN : skf_item(t);
}
