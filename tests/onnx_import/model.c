/* Writes small ONNX models from a line of text. */
#include "tests/onnx_import/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_values(model *m, int which, char **names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        onnx__value_info_proto__init(m->value_list[which][i] = &m->values[which][i]);
        m->values[which][i].name = names[i];
    }
    *(which ? &m->graph.n_output : &m->graph.n_input) = count;
}

static void add_node(model *m, char **words, size_t count)
{
    const size_t index = m->graph.n_node++;
    Onnx__NodeProto *node = m->node_list[index] = &m->nodes[index];
    onnx__node_proto__init(node);
    node->op_type = words[0];
    char *equals = count > 1 ? strchr(words[1], '=') : NULL;
    if (equals) {
        Onnx__AttributeProto *attribute = m->attribute_list[index] = &m->attributes[index];
        onnx__attribute_proto__init(attribute);
        *equals = '\0';
        attribute->name = words[1];
        attribute->has_i = 1;
        attribute->i = strtoll(equals + 1, NULL, 10);
        node->attribute = &m->attribute_list[index];
        node->n_attribute = 1;
    }
    node->input = words + 1 + node->n_attribute;
    while (node->input + node->n_input < words + count && strcmp(node->input[node->n_input], ">") != 0)
        node->n_input++;
    node->output = node->input + node->n_input + 1;
    node->n_output = (size_t)(words + count - node->output);
}

void model_init(model *m, const char *text)
{
    onnx__model_proto__init(&m->proto);
    onnx__graph_proto__init(m->proto.graph = &m->graph);
    onnx__operator_set_id_proto__init(m->opsets[0] = &m->opset);
    m->opset.has_version = 1;
    m->opset.version = 17;
    m->proto.opset_import = m->opsets;
    m->proto.n_opset_import = 1;
    m->graph.node = m->node_list;
    m->graph.initializer = m->tensor_list;
    m->graph.input = m->value_list[0];
    m->graph.output = m->value_list[1];
    snprintf(m->text, sizeof m->text, "%s", text);
    char **words = m->words;
    for (char *rest = m->text, *clause; (clause = strsep(&rest, ";"));) {
        const int is_first = clause == m->text;
        size_t count = 0;
        for (char *word; (word = strsep(&clause, " "));)
            if (*word)
                words[count++] = word;
        if (is_first || !rest)
            add_values(m, !rest, words, count);
        else
            add_node(m, words, count);
        words += count;
    }
}

Onnx__TensorProto *model_weight(model *m, const char *name, const float *values, const int64_t *dims, size_t rank)
{
    const size_t index = m->graph.n_initializer++;
    Onnx__TensorProto *t = m->tensor_list[index] = &m->tensors[index];
    onnx__tensor_proto__init(t);
    t->name = (char *)name;
    t->has_data_type = 1;
    t->data_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
    t->dims = m->dims[index];
    t->n_dims = rank;
    t->float_data = (float *)values;
    t->n_float_data = values != NULL;
    for (size_t i = 0; i < rank; i++) {
        t->dims[i] = dims[i];
        t->n_float_data *= (size_t)dims[i];
    }
    return t;
}

const char *model_write(const model *m, const char *path)
{
    uint8_t *bytes = malloc(onnx__model_proto__get_packed_size(&m->proto));
    FILE *file = bytes ? fopen(path, "wb") : NULL;
    const size_t size = file ? onnx__model_proto__pack(&m->proto, bytes) : 0;
    const int written = file && fwrite(bytes, 1, size, file) == size;
    free(bytes);
    return file && fclose(file) == 0 && written ? path : NULL;
}
