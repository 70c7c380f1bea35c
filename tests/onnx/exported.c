/* Reading back what export wrote. */
#include "tests/onnx/exported.h"

#include "onnx/dtype.h"

#include <stdio.h>
#include <string.h>

const Onnx__ModelProto *read_exported(const char *path)
{
    static Onnx__ModelProto *model;
    static uint8_t bytes[1 << 20];
    ASSERT_OK();
    if (model)
        onnx__model_proto__free_unpacked(model, NULL);
    FILE *file = fopen(path, "rb");
    ck_assert_ptr_nonnull(file);
    model = onnx__model_proto__unpack(NULL, fread(bytes, 1, sizeof bytes, file), bytes);
    fclose(file);
    ck_assert_ptr_nonnull(model);
    return model;
}

const char *node_types(const Onnx__ModelProto *model)
{
    static char text[4096];
    size_t length = 0;
    for (size_t i = 0; i < model->graph->n_node && length < sizeof text; i++)
        length +=
            (size_t)snprintf(text + length, sizeof text - length, "%s%s", i ? " " : "", model->graph->node[i]->op_type);
    return text;
}

const Onnx__TensorProto *find_initializer(const Onnx__ModelProto *model, const char *name)
{
    for (size_t i = 0; i < model->graph->n_initializer; i++)
        if (strcmp(model->graph->initializer[i]->name, name) == 0)
            return model->graph->initializer[i];
    ck_abort_msg("no initializer is called %s", name);
}

const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(node->attribute[i]->name, name) == 0)
            return node->attribute[i];
    ck_abort_msg("%s has no attribute %s", node->op_type, name);
}

skf_tensor initializer_values(const Onnx__ModelProto *model, const char *name)
{
    const Onnx__TensorProto *t = find_initializer(model, name);
    skf_dims shape = {.rank = (int32_t)t->n_dims};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = t->dims[i];
    return skf_from(t->raw_data.data, shape, .dtype = skf__onnx_dtype(t->data_type));
}
