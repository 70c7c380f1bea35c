/* Runs an imported graph with skiff's ops, so that it is recorded, cast and fused like any other forward. */
#include "core/blame.h"
#include "core/memory.h"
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

/* `operands` has room for the step's inputs, its constant and its outputs. */
static void run_step(const skf__onnx_graph *graph, bool training, size_t index, skf_tensor *tensors,
                     skf_tensor *operands)
{
    SKF_SCOPED;
    const skf__onnx_step *step = &graph->steps[index];
    const Onnx__NodeProto *proto = step->proto;
    skf__onnx_node node = {step->op, proto, graph->opset, training, 0, operands, operands + proto->n_input + 1};
    for (size_t i = 0; i < proto->n_input; i++) {
        const skf__onnx_value *value = skf__onnx_find(graph, proto->input[i]);
        operands[i] = value ? tensors[value - graph->values] : SKF_NONE;
        node.stored |= i < 32 && value && value->initializer ? 1U << i : 0;
    }
    operands[proto->n_input] = step->constant;
    memset(node.outputs, 0, proto->n_output * sizeof *node.outputs);
    bring_together(step, operands);
    node.outputs[0] = step->op->run(&node);
    for (size_t i = 0; i < proto->n_output; i++) {
        const skf__onnx_value *value = skf__onnx_find(graph, proto->output[i]);
        if (value && skf_is_none(node.outputs[i]))
            skf__onnx_refuse(&node, SKF_EFORMAT, "it has no output %zu, or lacks an input", i);
        else if (value)
            tensors[value - graph->values] = skf_escape(node.outputs[i]);
    }
    /* Dropping what is dead saves memory, and lets a product take the next activation as its epilogue. */
    for (size_t i = 0; i < proto->n_input; i++) {
        const skf__onnx_value *value = skf__onnx_find(graph, proto->input[i]);
        if (value && value->last_reader == index && value->producer != SKF__NO_STEP && !value->is_output) {
            skf_drop(tensors[value - graph->values]);
            tensors[value - graph->values] = SKF_NONE;
        }
    }
}

/* Room for every value and for one step's operands, with the initializers and inputs in place. To be freed. */
static skf_tensor *start_run(const skf__onnx_graph *graph, const skf_tensor *inputs)
{
    skf_tensor *tensors = skf__calloc(graph->value_count + graph->widest + 1, sizeof *tensors);
    for (size_t i = 0; tensors && i < graph->value_count; i++)
        tensors[i] = graph->values[i].tensor;
    for (size_t i = 0; tensors && i < graph->input_count; i++)
        tensors[skf__onnx_find(graph, graph->inputs[i]->name) - graph->values] = inputs[i];
    return tensors;
}

static void note_shape(const skf__onnx_graph *graph, const char *name, const skf_tensor *tensors, skf_dims *shapes)
{
    const skf__onnx_value *value = skf__onnx_find(graph, name);
    if (value && skf_error() == SKF_OK)
        shapes[value - graph->values] = skf_shape(tensors[value - graph->values]);
}

bool skf__onnx_find_shapes(const skf__onnx_graph *graph, const skf_tensor *inputs, skf_dims *shapes)
{
    SKF_SCOPED;
    skf_tensor *tensors = start_run(graph, inputs);
    for (size_t i = 0; tensors && i < graph->input_count; i++)
        note_shape(graph, graph->inputs[i]->name, tensors, shapes);
    for (size_t i = 0; tensors && i < graph->step_count && skf_error() == SKF_OK; i++) {
        const Onnx__NodeProto *node = graph->steps[graph->order[i]].proto;
        run_step(graph, false, graph->order[i], tensors, tensors + graph->value_count);
        for (size_t j = 0; j < node->n_output; j++)
            note_shape(graph, node->output[j], tensors, shapes);
    }
    skf__free(tensors);
    return skf_error() == SKF_OK;
}

void skf__onnx_forward(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf__onnx_graph *graph = m->state;
    const Onnx__GraphProto *proto = graph->model->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        if (skf_is_none(inputs[i]))
            skf__raise(SKF_EINVAL, WHO, "input \"%s\" is missing; the graph has %zu inputs and %zu outputs",
                       graph->inputs[i]->name, graph->input_count, proto->n_output);
    skf_tensor *tensors = skf__onnx_check_inputs(graph, inputs) ? start_run(graph, inputs) : NULL;
    if (!tensors)
        return;
    for (size_t i = 0; i < graph->step_count && skf_error() == SKF_OK; i++)
        run_step(graph, m->training, graph->order[i], tensors, tensors + graph->value_count);
    /* A copy, so that writing an output changes no input, constant or other output. */
    for (size_t i = 0; i < proto->n_output && skf_error() == SKF_OK; i++)
        outputs[i] = skf_clone(tensors[skf__onnx_find(graph, proto->output[i]->name) - graph->values]);
    skf__free(tensors);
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
    return graph && index < graph->model->graph->n_output ? graph->model->graph->output[index]->name : NULL;
}
