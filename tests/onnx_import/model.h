/* Writes small ONNX models from a line of text. */
#ifndef SKF_TESTS_ONNX_IMPORT_MODEL_H
#define SKF_TESTS_ONNX_IMPORT_MODEL_H

#include "onnx/onnx.pb-c.h"

enum { MODEL_ITEMS = 16 };

/* `proto` points into the rest, so a model stays where it was made. */
typedef struct {
    Onnx__ModelProto proto;
    Onnx__GraphProto graph;
    Onnx__OperatorSetIdProto opset, *opsets[1];
    Onnx__NodeProto nodes[MODEL_ITEMS], *node_list[MODEL_ITEMS];
    Onnx__TensorProto tensors[MODEL_ITEMS], *tensor_list[MODEL_ITEMS];
    Onnx__ValueInfoProto values[2][MODEL_ITEMS], *value_list[2][MODEL_ITEMS];
    Onnx__AttributeProto attributes[MODEL_ITEMS], *attribute_list[MODEL_ITEMS];
    int64_t dims[MODEL_ITEMS][8];
    char text[1024], *words[256];
} model;

/* "x w; Add x w > t; Relu t > y; y": the inputs, each node, and the outputs. A node may have one `name=integer`. */
void model_init(model *m, const char *text);
/* Adds an f32 initializer, whose values the caller keeps alive. */
Onnx__TensorProto *model_weight(model *m, const char *name, const float *values, const int64_t *dims, size_t rank);
/* Returns `path`, or NULL if it cannot be written. */
const char *model_write(const model *m, const char *path);

#endif
