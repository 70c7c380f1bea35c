/* Runs an imported graph with skiff's ops, so that it is recorded, cast and fused like any other forward. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/thread.h"
#include "nn/module.h"
#include "onnx/import/graph.h"
#include "ops/elementwise/convert.h"

#define WHO "onnx_run"

static const skf__onnx_graph *graph_of(const skf_module *m, const char *who)
{
    if (skf__given(m, who, "the module") && m->forward_many != skf__onnx_forward)
        skf__raise(SKF_EINVAL, who, "the module did not come from skf_onnx_import");
    return m && m->forward_many == skf__onnx_forward ? m->state : NULL;
}

/* Constants and shape arithmetic live on the host, and follow the data when they meet it on another device. */
static void bring_together(const skf__onnx_step *step, skf_tensor *inputs)
{
    skf__device *device = NULL;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < step->proto->n_input; i++) {
            const bool is_setting = i < 32 && step->op->settings >> i & 1;
            const skf__tensor *t = skf_is_none(inputs[i]) || is_setting ? NULL : skf__resolve(inputs[i], WHO);
            if (t && !t->device->is_host)
                device = t->device;
            else if (t && device && pass == 1)
                inputs[i] = skf__move(inputs[i], t->dtype, device);
        }
    }
}

/* One run of a graph or of a branch. */
typedef struct {
    const skf__onnx_graph *graph;
    bool training;
    skf_tensor *tensors; /* of each value, and then room for the operands of a step or an idiom */
} evaluation;

static skf_tensor *tensor_of(const evaluation *e, const skf__onnx_value *value)
{
    return &e->tensors[value - e->graph->values];
}

static const skf__onnx_step *step_at(const evaluation *e, size_t place)
{
    return &e->graph->steps[e->graph->order[place]];
}

/* Puts the initializers in place. `tensors` is to be freed, and NULL after an error. */
static evaluation start(const skf__onnx_graph *graph, bool training)
{
    const evaluation e = {graph, training, skf__calloc(graph->value_count + graph->widest, sizeof(skf_tensor))};
    for (size_t i = 0; e.tensors && i < graph->value_count; i++)
        e.tensors[i] = graph->values[i].tensor;
    return e;
}

static evaluation start_on(const skf__onnx_graph *graph, bool training, const skf_tensor *inputs)
{
    const evaluation e = start(graph, training);
    for (size_t i = 0; e.tensors && i < graph->input_count; i++)
        *tensor_of(&e, skf__onnx_find(graph, graph->inputs[i]->name)) = inputs[i];
    return e;
}

/* `operands` has room for the step's inputs and outputs. */
static skf__onnx_node prepare(const evaluation *e, const skf__onnx_step *step, skf_tensor *operands)
{
    skf__onnx_node node = {step->op,    step->proto, step,     e->graph->opset,
                           e->training, 0,           operands, operands + step->input_count};
    for (size_t i = 0; i < step->input_count; i++) {
        const skf__onnx_value *value = step->inputs[i];
        operands[i] = value ? *tensor_of(e, value) : SKF_NONE;
        node.stored |= i < 32 && value && value->is_stored ? 1U << i : 0;
    }
    memset(node.outputs, 0, step->proto->n_output * sizeof *node.outputs);
    bring_together(step, operands);
    return node;
}

/* Dropping what is dead saves memory, and lets a product take the next activation as its epilogue. */
static void drop_dead_inputs(const evaluation *e, const skf__onnx_step *step)
{
    for (size_t i = 0; i < step->input_count; i++) {
        const skf__onnx_value *value = step->inputs[i];
        if (value && &e->graph->steps[value->last_reader] == step && value->producer != SKF__NO_STEP &&
            !value->is_output) {
            skf_drop(*tensor_of(e, value));
            *tensor_of(e, value) = SKF_NONE;
        }
    }
}

static void run_step(const evaluation *e, const skf__onnx_step *step)
{
    SKF_SCOPED;
    const skf__onnx_node node = prepare(e, step, e->tensors + e->graph->value_count);
    node.outputs[0] = step->op->run(&node);
    for (size_t i = 0; i < step->proto->n_output; i++) {
        if (step->outputs[i] && skf_is_none(node.outputs[i]))
            skf__onnx_refuse(&node, SKF_EFORMAT, "it has no output %zu, or lacks an input", i);
        else if (step->outputs[i])
            *tensor_of(e, step->outputs[i]) = skf_escape(node.outputs[i]);
    }
    drop_dead_inputs(e, step);
}

/* False if the idiom that starts at this place does not take these operands. */
static bool run_idiom(const evaluation *e, size_t place)
{
    SKF_SCOPED;
    const size_t length = step_at(e, place)->idiom_length;
    skf__onnx_node nodes[SKF__LONGEST_IDIOM];
    skf_tensor *operands = e->tensors + e->graph->value_count;
    for (size_t i = 0; i < length; i++) {
        nodes[i] = prepare(e, step_at(e, place + i), operands);
        operands = nodes[i].outputs + nodes[i].proto->n_output;
    }
    const skf_tensor result = step_at(e, place)->idiom(nodes, length);
    if (skf_is_none(result))
        return false;
    *tensor_of(e, step_at(e, place + length - 1)->outputs[0]) = skf_escape(result);
    for (size_t i = 0; i < length; i++)
        drop_dead_inputs(e, step_at(e, place + i));
    return true;
}

static void run_steps(const evaluation *e, skf_tensor *outputs)
{
    const skf__onnx_graph *graph = e->graph;
    for (size_t place = 0; place < graph->step_count && skf_error() == SKF_OK; place++) {
        const skf__onnx_step *step = step_at(e, place);
        if (step->idiom && run_idiom(e, place))
            place += step->idiom_length - 1;
        else
            run_step(e, step);
    }
    /* A copy, so that writing an output changes no input, constant or other output. */
    for (size_t i = 0; i < graph->proto->n_output && skf_error() == SKF_OK; i++)
        outputs[i] = skf_clone(*tensor_of(e, skf__onnx_find(graph, graph->proto->output[i]->name)));
}

static skf_tensor run_branch(const skf__onnx_node *node)
{
    const bool otherwise = skf_item(X) == 0;
    skf__onnx_graph *const *branches = node->step->branches;
    const skf_tensor *captured = node->inputs + node->proto->n_input + (otherwise ? branches[0]->capture_count : 0);
    const evaluation e = start(branches[otherwise], node->training);
    for (size_t i = 0; e.tensors && i < e.graph->capture_count; i++)
        *tensor_of(&e, e.graph->captures[i]) = captured[i];
    if (e.tensors)
        run_steps(&e, node->outputs);
    skf__free(e.tensors);
    return skf_error() == SKF_OK ? node->outputs[0] : SKF__POISON;
}

const skf__onnx_operator skf__onnx_control[] = {{"If", run_branch, .settings = 1}, {.name = NULL}};

static void note_shape(const evaluation *e, const skf__onnx_value *value, skf_dims *shapes)
{
    if (value && skf_error() == SKF_OK)
        shapes[value - e->graph->values] = skf_shape(*tensor_of(e, value));
}

bool skf__onnx_find_shapes(const skf__onnx_graph *graph, const skf_tensor *inputs, skf_dims *shapes)
{
    SKF_SCOPED;
    const skf__random random = *skf__stream();
    const evaluation e = start_on(graph, false, inputs);
    for (size_t i = 0; e.tensors && i < graph->input_count; i++)
        note_shape(&e, skf__onnx_find(graph, graph->inputs[i]->name), shapes);
    for (size_t place = 0; e.tensors && place < graph->step_count && skf_error() == SKF_OK; place++) {
        const skf__onnx_step *step = step_at(&e, place);
        run_step(&e, step);
        for (size_t i = 0; i < step->proto->n_output; i++)
            note_shape(&e, step->outputs[i], shapes);
    }
    skf__self()->random = random;
    skf__free(e.tensors);
    return skf_error() == SKF_OK;
}

void skf__onnx_forward(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf__onnx_graph *graph = m->state;
    for (size_t i = 0; i < graph->input_count; i++)
        if (skf_is_none(inputs[i]))
            skf__raise(SKF_EINVAL, WHO, "input \"%s\" is missing; the graph has %zu inputs and %zu outputs",
                       graph->inputs[i]->name, graph->input_count, graph->proto->n_output);
    if (!skf__onnx_check_inputs(graph, inputs))
        return;
    const evaluation e = start_on(graph, m->training, inputs);
    if (e.tensors)
        run_steps(&e, outputs);
    skf__free(e.tensors);
}

skf_status skf_onnx_run(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                        size_t output_count)
{
    SKF__BLAME(WHO);
    bool ok = skf__given(outputs, WHO, "the list of outputs") && graph_of(m, WHO) &&
              (input_count == 0 || skf__given(inputs, WHO, "the list of inputs"));
    if (ok && (input_count != m->input_count || output_count != m->output_count))
        ok = skf__fail(SKF_EINVAL, WHO, "the graph has %zu inputs and %zu outputs, not %zu and %zu", m->input_count,
                       m->output_count, input_count, output_count);
    ok = ok && skf__run_module(m, inputs, input_count, outputs, output_count) && skf_error() == SKF_OK;
    for (size_t i = 0; !ok && outputs && i < output_count; i++)
        outputs[i] = SKF__POISON;
    return skf__status(ok);
}

const char *skf_onnx_input_name(skf_module *m, size_t index)
{
    const skf__onnx_graph *graph = graph_of(m, "onnx_input_name");
    return graph && index < graph->input_count ? graph->inputs[index]->name : NULL;
}

const char *skf_onnx_output_name(skf_module *m, size_t index)
{
    const skf__onnx_graph *graph = graph_of(m, "onnx_output_name");
    return graph && index < graph->proto->n_output ? graph->proto->output[index]->name : NULL;
}
