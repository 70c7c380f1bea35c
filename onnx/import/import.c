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
    skf__onnx_unlink(state);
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

/* Shapes, axes and other settings are read at every run. */
static bool stays_on_host(const skf__onnx_value *value, skf_tensor t)
{
    return value->role <= SKF__SETTING || skf_dtype_of(t) == SKF_I64;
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
    const skf_tensor added = (trainable ? skf_module_add_parameter : skf_module_add_buffer)(owner, part, t);
    skf__member *member = skf_error() == SKF_OK ? skf__find_member(owner, part) : NULL;
    if (member) {
        member->is_counter = stays_on_host(value, t);
        member->is_unsaved = value->origin == SKF__NOT_IN_STATE && value->role != SKF__STATISTIC;
    }
    return added;
}

/* A weight lies in memory as that of skiff's own layer does, for which the kernels are fastest. */
static skf_tensor in_layers_order(const skf__onnx_step *reader, const skf__onnx_value *value, skf_tensor t)
{
    const int32_t rank = skf_shape(t).rank;
    if (rank == 2 && skf__onnx_step_is(reader, "MatMul") && reader->inputs[0] != value)
        return skf_reorder(t, SKF_DIMS(1, 0));
    if (rank < 3 || strncmp(reader->op->name, "Conv", 4) != 0)
        return t;
    skf_dims order = {.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        order.dim[i] = skf__channels_last(rank).axis[i];
    return skf_reorder(t, order);
}

static void add_initializer(skf_module *m, const skf__onnx_graph *graph, skf__onnx_value *value, size_t index,
                            skf__tensor_source *source)
{
    SKF_SCOPED;
    skf_tensor t = skf__take_tensor(value->initializer, source);
    if (stays_on_host(value, t)) {
        value->kept = value->is_constant = value->origin != SKF__LEARNED && value->origin != SKF__IN_STATE;
        value->tensor = value->kept ? skf_keep(t) : add_named(m, value, index, t, false);
        return;
    }
    const bool trainable = skf_error() == SKF_OK && skf__onnx_is_learned(value, skf__resolve(t, SKF__IMPORT));
    t = trainable ? in_layers_order(&graph->steps[value->last_reader], value, t) : t;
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

/* What the graphs of one import share. */
typedef struct {
    skf_module *module;
    const skf_onnx_import_options *options;
    skf__tensor_source source;
    size_t batch_norms;
} import;

static void fill_graph(import *job, skf__onnx_graph *graph);

static void fill_step(import *job, const skf__onnx_graph *graph, skf__onnx_step *step)
{
    if (strncmp(step->op->name, "Constant", 8) == 0) {
        SKF_SCOPED;
        step->constant = skf_keep(read_constant(step->proto, !step->op->name[8], &job->source));
        if (step->outputs[0])
            step->outputs[0]->is_constant = !step->op->name[8];
    }
    /* PyTorch's present exporter writes the evaluation form even for a model in training, but notes the update. */
    if (skf__onnx_step_is(step, "BatchNormalization") && step->input_count > 3 && step->inputs[3]) {
        step->follows_training = job->options->train_batch_norm || step->inputs[3]->is_updated;
        job->batch_norms++;
    }
    for (size_t i = 0; i < 2 && step->branches[i]; i++) {
        skf__onnx_graph *branch = step->branches[i];
        for (size_t j = 0; j < branch->capture_count; j++) {
            const skf__onnx_value *outer = skf__onnx_find(graph, branch->captures[j]->name);
            branch->captures[j]->is_stored = outer->is_stored;
            branch->captures[j]->is_updated = outer->is_updated;
        }
        fill_graph(job, branch);
    }
}

static void fill_graph(import *job, skf__onnx_graph *graph)
{
    for (size_t i = 0; i < graph->proto->n_initializer && skf_error() == SKF_OK; i++) {
        skf__onnx_value *value = skf__onnx_find(graph, graph->proto->initializer[i]->name);
        if (value)
            add_initializer(job->module, graph, value, i, &job->source);
    }
    for (size_t i = 0; i < graph->step_count && skf_error() == SKF_OK; i++)
        fill_step(job, graph, &graph->steps[i]);
    if (skf_error() == SKF_OK)
        skf__onnx_find_idioms(graph);
}

static bool report_folding(const import *job, const skf__onnx_folding *folding)
{
    const char *path = job->source.path;
    const char *remedy = folding->parameters > 0 ? "optimize=False" : "dynamo=True and optimize=False";
    if (job->options->train_batch_norm && job->batch_norms == 0 && folding->lost_batch_norms)
        return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT,
                         "%s has no batch norm to train, since the exporter has folded them away; export it with %s",
                         path, remedy);
    if (!folding->is_folded || job->options->allow_folded)
        return true;
    char changes[512];
    if (folding->parameters > 0)
        snprintf(changes, sizeof changes, "%zu of the model's %zu parameters, such as \"%s\", are merged or renamed",
                 folding->lost, folding->parameters, folding->example);
    else
        snprintf(changes, sizeof changes, "%zu parameters are merged or have made-up names, such as \"%s\"",
                 folding->lost, folding->example);
    skf__warn(SKF__IMPORT,
              "%s has been folded by its exporter: %s. It gives the same outputs, but may train differently, and its "
              "weights cannot go back to PyTorch by name. Export it with %s, or set .allow_folded",
              path, changes, remedy);
    return true;
}

static bool build(skf_module *m, const char *path, const skf_onnx_import_options *options)
{
    skf__onnx_graph *graph = m->state;
    skf__onnx_folding folding = {0};
    graph->model = skf__read_message(path, &onnx__model_proto__descriptor);
    if (!graph->model || !skf__onnx_link(graph, path) || !skf__onnx_find_origins(graph, &folding))
        return false;
import job = {m, options, .source = {.path = path } };
    fill_graph(&job, graph);
    skf__free(job.source.files);
    return skf_error() == SKF_OK && report_folding(&job, &folding);
}

skf_module *skf_onnx_import_with(const char *path, const skf_onnx_import_options *options)
{
    SKF__BLAME(SKF__IMPORT);
    options = SKF__READ_OPTIONS(options, SKF__IMPORT);
    skf_module *m = options && skf__given(path, SKF__IMPORT, "the path") && skf_error() == SKF_OK
                        ? skf_module_new_many(skf__onnx_forward, 1, 1, sizeof(skf__onnx_graph))
                        : NULL;
    if (!m)
        return NULL;
    m->kind = "onnx";
    m->destroy = free_graph;
    if (build(m, path, options)) {
        const skf__onnx_graph *graph = m->state;
        m->input_count = graph->input_count;
        m->output_count = graph->proto->n_output;
        return m;
    }
    skf_module_free(m);
    return NULL;
}

skf_module *(skf_onnx_import)(const char *path)
{
    return skf_onnx_import_with(path, NULL);
}
