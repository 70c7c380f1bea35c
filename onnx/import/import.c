/* Builds a module from an ONNX file: its initializers become parameters, buffers and constants. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/thread.h"
#include "device/device.h"
#include "nn/module.h"
#include "onnx/import/graph.h"

#include <stdio.h>

enum { NAME_BYTES = 512, MOST_PARTS = 32 };

static void free_graph(void *state)
{
    skf__onnx_graph *graph = state;
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].kept)
            skf_drop(graph->values[i].tensor);
    for (size_t i = 0; i < graph->step_count; i++)
        skf_drop(graph->steps[i].constant);
    skf__free(graph->values);
    skf__free(graph->steps);
    skf__free(graph->order);
    skf__free(graph->inputs);
    skf__free_message(graph->model);
}

/* Whether the dotted name can be a new path in the tree. */
static bool is_free(skf_module *root, const char *name)
{
    char prefix[NAME_BYTES];
    size_t parts = 0;
    for (const char *part = name;; part += strcspn(part, ".") + 1) {
        const size_t length = (size_t)(part - name) + strcspn(part, ".");
        snprintf(prefix, sizeof prefix, "%.*s", (int)length, name);
        if (name + length == part || ++parts > MOST_PARTS || skf__find_member(root, prefix))
            return false;
        if (!name[length])
            return !skf__find_module(root, name, length);
    }
}

/* Adds the containers that a name such as "layer1.0.weight" needs. One that cannot be a path loses its dots. */
static skf_tensor add_named(skf_module *root, const skf__onnx_value *value, size_t index, skf_tensor t, bool trainable)
{
    char name[NAME_BYTES];
    bool fits = snprintf(name, sizeof name, "%s", value->name) < NAME_BYTES;
    for (; !fits || !is_free(root, name); fits = true) {
        snprintf(name, sizeof name, "%.400s_%zu", value->name, index++);
        for (char *dot = name; (dot = strchr(dot, '.'));)
            *dot = '_';
    }
    skf_module *owner = root;
    char *part = name;
    for (char *dot; owner && (dot = strchr(part, '.')); part = dot + 1) {
        *dot = '\0';
        skf_module *child = skf__find_module(owner, part, strlen(part));
        owner = child ? child : skf_module_add(owner, part, skf_module_new(NULL, 0));
    }
    /* Batch norm's statistics must not lose digits under O2. */
    if (value->role == SKF__STATISTIC && owner != root)
        skf_module_keep_f32(owner);
    return (trainable ? skf_module_add_parameter : skf_module_add_buffer)(owner, part, t);
}

static void add_initializer(skf_module *m, skf__onnx_value *value, size_t index, skf__tensor_source *source)
{
    SKF_SCOPED;
    skf_tensor t = skf__take_tensor(value->initializer, source);
    const skf_dtype dtype = skf_dtype_of(t);
    /* Shapes, axes and other settings are read at every run, so they stay on the host. */
    value->kept = value->role <= SKF__SETTING || dtype == SKF_I64;
    if (value->kept) {
        value->tensor = skf_keep(t);
        return;
    }
    const int32_t rank = skf_shape(t).rank;
    const bool trainable = skf_error() == SKF_OK && skf__onnx_is_learned(value, skf__resolve(t, SKF__IMPORT));
    const skf__onnx_graph *graph = m->state;
    if (trainable && rank >= 3 && strncmp(graph->steps[value->last_reader].op->name, "Conv", 4) == 0) {
        skf_dims order = {.rank = rank};
        for (int32_t i = 0; i < rank; i++)
            order.dim[i] = skf__channels_last(rank).axis[i];
        t = skf_reorder(t, order);
    }
    value->tensor = add_named(m, value, index, skf_to(t, .device = skf__find_device(NULL, NULL)->name), trainable);
}

static skf_tensor read_constant(const Onnx__NodeProto *node, bool required, skf__tensor_source *source)
{
    const skf_dims scalar = {.rank = 0};
    const Onnx__AttributeProto *a = skf__onnx_attribute(node, "value");
    if (a && a->t)
        return skf__take_tensor(a->t, source);
    if ((a = skf__onnx_attribute(node, "value_float")))
        return skf_from(&a->f, scalar, .device = "cpu");
    if ((a = skf__onnx_attribute(node, "value_floats")))
        return skf_from(a->floats, SKF_DIMS((int64_t)a->n_floats), .device = "cpu");
    if ((a = skf__onnx_attribute(node, "value_int")))
        return skf_from(&a->i, scalar, .dtype = SKF_I64, .device = "cpu");
    if ((a = skf__onnx_attribute(node, "value_ints")))
        return skf_from(a->ints, SKF_DIMS((int64_t)a->n_ints), .dtype = SKF_I64, .device = "cpu");
    if (!required)
        return skf_zeros(scalar, .device = "cpu");
    skf__raise(SKF_EUNSUPPORTED, SKF__IMPORT, "%s: Constant \"%.200s\" is not a dense tensor of numbers", source->path,
               skf__text(node->name));
    return SKF__POISON;
}

static bool build(skf_module *m, const char *path)
{
    skf__onnx_graph *graph = m->state;
    graph->model = skf__read_message(path, &onnx__model_proto__descriptor);
    if (!graph->model || !skf__onnx_link(graph, path) || !skf__onnx_find_origins(graph))
        return false;
    const Onnx__GraphProto *proto = graph->model->graph;
    skf__tensor_source source = {.path = path};
    for (size_t i = 0; i < proto->n_initializer && skf_error() == SKF_OK; i++) {
        skf__onnx_value *value = skf__onnx_find(graph, proto->initializer[i]->name);
        if (value)
            add_initializer(m, value, i, &source);
    }
    for (size_t i = 0; i < graph->step_count && skf_error() == SKF_OK; i++) {
        skf__onnx_step *step = &graph->steps[i];
        if (strncmp(step->op->name, "Constant", 8) == 0) {
            SKF_SCOPED;
            step->constant = skf_keep(read_constant(step->proto, !step->op->name[8], &source));
        }
    }
    skf__free(source.files);
    return skf_error() == SKF_OK;
}

skf_module *skf_onnx_import(const char *path)
{
    SKF__BLAME("onnx_import");
    skf_module *m = skf__given(path, SKF__IMPORT, "the path") && skf_error() == SKF_OK
                        ? skf_module_new_many(skf__onnx_forward, 1, 1, sizeof(skf__onnx_graph))
                        : NULL;
    if (!m)
        return NULL;
    m->kind = "onnx";
    m->destroy = free_graph;
    if (build(m, path)) {
        const skf__onnx_graph *graph = m->state;
        m->input_count = graph->input_count;
        m->output_count = graph->model->graph->n_output;
        return m;
    }
    skf_module_free(m);
    return NULL;
}
