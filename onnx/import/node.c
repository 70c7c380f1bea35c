/* Reads a node's attributes and settings. */
#include "onnx/import/graph.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

skf_tensor skf__onnx_refuse(const skf__onnx_node *node, skf_status status, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    skf__raise(status, "onnx_run", "%s node \"%.200s\": %s", node->op->name, skf__text(node->proto->name), text);
    return SKF__POISON;
}

Onnx__AttributeProto *skf__onnx_attribute(const Onnx__NodeProto *proto, const char *name)
{
    for (size_t i = 0; name && i < proto->n_attribute; i++)
        if (strcmp(skf__text(proto->attribute[i]->name), name) == 0)
            return proto->attribute[i];
    return NULL;
}

bool skf__onnx_is_constant(const skf__onnx_node *node, size_t input)
{
    const skf__onnx_value *value = input < node->proto->n_input ? node->step->inputs[input] : NULL;
    return value && value->is_constant;
}

int64_t skf__onnx_int(const skf__onnx_node *node, const char *name, int64_t fallback)
{
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, name);
    return attribute ? attribute->i : fallback;
}

double skf__onnx_float(const skf__onnx_node *node, const char *name, double fallback)
{
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, name);
    return attribute ? attribute->f : fallback;
}

int skf__onnx_choice(const skf__onnx_node *node, const char *name, const char *const *choices)
{
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, name);
    if (!attribute || attribute->s.len == 0)
        return 0;
    for (int i = 0; choices[i]; i++)
        if (skf__onnx_spells(&attribute->s, choices[i]))
            return i;
    skf__onnx_refuse(node, SKF_EUNSUPPORTED, "%s \"%.*s\" is not supported", name,
                     (int)skf__min((int64_t)attribute->s.len, 100), (const char *)attribute->s.data);
    return 0;
}

double skf__onnx_number(const skf__onnx_node *node, size_t input, double fallback)
{
    return skf_is_none(skf__onnx_input(node, input)) ? fallback : skf_item(node->inputs[input]);
}

skf__onnx_list skf__onnx_ints(const skf__onnx_node *node, const char *name, size_t input)
{
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, name);
    const skf_tensor t = skf__onnx_input(node, input);
    skf__onnx_list list = {.given = attribute || !skf_is_none(t)};
    const int64_t count = attribute ? (int64_t)attribute->n_ints : list.given ? skf_numel(t) : 0;
    if (count > SKF__ONNX_LIST)
        skf__onnx_refuse(node, SKF_ELIMIT, "a list of %" PRId64 " needs more than %d axes", count, SKF_MAX_RANK);
    if (count <= 0 || count > SKF__ONNX_LIST)
        return list;
    list.count = (int32_t)count;
    if (attribute)
        memcpy(list.at, attribute->ints, (size_t)count * sizeof *list.at);
    else
        skf_read(skf_to(t, .dtype = SKF_I64), list.at, (size_t)count * sizeof *list.at);
    return list;
}

skf_dims skf__onnx_dims(const skf__onnx_node *node, const skf__onnx_list *list)
{
    skf_dims dims = {.rank = (int32_t)skf__min(list->count, SKF_MAX_RANK)};
    if (list->count > SKF_MAX_RANK)
        skf__onnx_refuse(node, SKF_ELIMIT, "a tensor has at most %d axes", SKF_MAX_RANK);
    memcpy(dims.dim, list->at, (size_t)dims.rank * sizeof *dims.dim);
    return dims;
}

int32_t skf__onnx_axis(const skf__onnx_node *node, int64_t axis, int32_t rank)
{
    if (axis >= -rank && axis < rank)
        return (int32_t)(axis < 0 ? axis + rank : axis);
    skf__onnx_refuse(node, SKF_EINVAL, "axis %" PRId64 " is outside a tensor of rank %d", axis, rank);
    return 0;
}

skf_dims skf__onnx_axes(const skf__onnx_node *node, const char *name, size_t input, int32_t rank)
{
    const skf__onnx_list list = skf__onnx_ints(node, name, input);
    skf_dims axes = skf__onnx_dims(node, &list);
    uint32_t seen = 0;
    for (int32_t i = 0; i < axes.rank; i++) {
        axes.dim[i] = skf__onnx_axis(node, axes.dim[i], (int32_t)skf__min(rank, SKF_MAX_RANK));
        if (seen >> axes.dim[i] & 1)
            skf__onnx_refuse(node, SKF_EINVAL, "axis %" PRId64 " is listed twice", axes.dim[i]);
        seen |= 1U << axes.dim[i];
    }
    return axes;
}

skf_dims skf__onnx_axes_or_first(const skf__onnx_node *node, size_t input, int32_t count)
{
    const int32_t rank = skf_shape(X).rank;
    skf_dims axes = skf__onnx_axes(node, "axes", input, rank);
    if (axes.rank == 0)
        for (; axes.rank < count && axes.rank < rank; axes.rank++)
            axes.dim[axes.rank] = axes.rank;
    return axes;
}

skf_dtype skf__onnx_result_dtype(const skf__onnx_node *node, skf_dtype fallback)
{
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, "dtype");
    if (attribute && !skf__onnx_dtype(attribute->i))
        skf__onnx_refuse(node, SKF_EUNSUPPORTED, "skiff lacks ONNX's element type %" PRId64, attribute->i);
    return attribute && skf__onnx_dtype(attribute->i) ? skf__onnx_dtype(attribute->i) : fallback;
}

skf_tensor skf__onnx_like(skf_tensor x, skf_tensor like)
{
    return skf__is_float(skf_dtype_of(like)) ? x : skf_to(x, .dtype = skf_dtype_of(like));
}

skf_tensor skf__onnx_along(skf_tensor vector, int32_t axis, int32_t rank)
{
    skf_dims shape = {.rank = rank - axis};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = i == 0 ? skf_numel(vector) : 1;
    return skf_reshape(vector, shape);
}

skf_tensor skf__onnx_count(int64_t count, skf_dtype dtype, skf_tensor like)
{
    return skf_arange(0, (double)count, 1, .dtype = dtype, .device = skf_device_of(like));
}
