/* What a user's lowering can call. */
#include "core/blame.h"
#include "onnx/export/emit.h"

enum { MOST_OPERANDS = 65536 };

static bool check_lowering(const skf_onnx_graph *g, const char *who)
{
    return skf__given(g, who, "the graph") && (g->call || skf__fail(SKF_EINVAL, who, "only a lowering may call this"));
}

static bool check_attribute(const skf_onnx_attribute *attribute, const char *who)
{
    if (!attribute->name || !*attribute->name)
        return skf__fail(SKF_EINVAL, who, "an attribute has no name");
    if ((uint32_t)attribute->kind > SKF_ONNX_FLOATS)
        return skf__fail(SKF_EINVAL, who, "attribute %.100s has the unknown kind %d", attribute->name,
                         (int)attribute->kind);
    const bool missing = attribute->kind == SKF_ONNX_STRING ? !attribute->string
                         : attribute->kind == SKF_ONNX_INTS
                             ? attribute->count && !attribute->integers
                             : attribute->kind == SKF_ONNX_FLOATS && attribute->count && !attribute->reals;
    return !missing || skf__fail(SKF_EINVAL, who, "the value of attribute %.100s is NULL", attribute->name);
}

static bool check_node(const skf_onnx_graph *g, const char *type, const skf_onnx_value *inputs, size_t count,
                       const skf_onnx_node_options *options, const char *who)
{
    if (!type || !*type)
        return skf__fail(SKF_EINVAL, who, "the node has no type");
    if (count > MOST_OPERANDS || options->output_count > MOST_OPERANDS)
        return skf__fail(SKF_ELIMIT, who, "a node has at most %d inputs, and as many outputs", MOST_OPERANDS);
    if (options->domain_version < 0)
        return skf__fail(SKF_EINVAL, who, "domain_version is negative");
    if ((count && !skf__given(inputs, who, "inputs")) ||
        (options->output_count > 1 && !skf__given(options->outputs, who, ".outputs")) ||
        (options->attribute_count && !skf__given(options->attributes, who, ".attributes")))
        return false;
    for (size_t i = 0; i < count; i++)
        if (inputs[i] >= g->value_count)
            return skf__fail(SKF_EINVAL, who, "input %zu of %.100s is not in the graph", i, type);
    for (size_t i = 0; i < options->attribute_count; i++)
        if (!check_attribute(&options->attributes[i], who))
            return false;
    return true;
}

skf_onnx_value skf_onnx_node_with(skf_onnx_graph *g, const char *type, const skf_onnx_value *inputs, size_t input_count,
                                  const skf_onnx_node_options *options)
{
    const char *who = "onnx_node";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !check_lowering(g, who) || !check_node(g, type, inputs, input_count, options, who))
        return 0;
    const size_t output_count = options->output_count ? options->output_count : 1;
    skf_onnx_value first = skf__emit(g, skf__graph_text(g, "%s", type), inputs, input_count, output_count);
    if (first && options->domain && *options->domain && strcmp(options->domain, "ai.onnx") != 0) {
        g->values[first].producer->domain = skf__graph_text(g, "%s", options->domain);
        g->values[first].producer->domain_version = options->domain_version ? options->domain_version : 1;
    }
    for (size_t i = 0; i < options->attribute_count; i++) {
        skf_onnx_attribute attribute = options->attributes[i];
        attribute.name = skf__graph_text(g, "%s", attribute.name);
        attribute.string = attribute.kind == SKF_ONNX_STRING ? skf__graph_text(g, "%s", attribute.string) : NULL;
        first = skf__emit_attribute(g, first, attribute);
    }
    for (size_t i = 0; i < output_count; i++) {
        const skf_onnx_value output = first ? skf__typed(g, first + (uint32_t)i, SKF_DEFAULT_DTYPE) : 0;
        if (options->outputs)
            options->outputs[i] = output;
    }
    return first;
}

skf_onnx_value skf_onnx_constant(skf_onnx_graph *g, skf_tensor t)
{
    SKF__BLAME("onnx_constant");
    const skf__tensor *tensor = check_lowering(g, "onnx_constant") ? skf__resolve(t, "onnx_constant") : NULL;
    return tensor ? skf__capture(g, tensor) : 0;
}

skf_dims skf_onnx_input_shape(skf_onnx_graph *g, size_t input)
{
    const char *who = "onnx_input_shape";
    SKF__BLAME(who);
    if (!check_lowering(g, who))
        return (skf_dims){0};
    if (input < (size_t)g->call->input_count && g->call->inputs[input])
        return g->call->inputs[input]->shape;
    skf__raise(SKF_EINVAL, who, "%s has no input %zu", g->call->op->name, input);
    return (skf_dims){0};
}

int32_t skf_onnx_opset(skf_onnx_graph *g)
{
    SKF__BLAME("onnx_opset");
    return check_lowering(g, "onnx_opset") ? g->opset : 0;
}
