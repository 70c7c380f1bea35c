/* An imported graph: its values, and its nodes in an order in which they can run. It does not change once built. */
#ifndef SKF_ONNX_IMPORT_GRAPH_H
#define SKF_ONNX_IMPORT_GRAPH_H

#include "onnx/import/node.h"

#define SKF__NO_STEP SIZE_MAX

/* In rising order: the most demanding use of an initializer decides what it becomes. */
typedef enum { SKF__UNUSED, SKF__SETTING, SKF__PARAMETER, SKF__STATISTIC } skf__onnx_role;

typedef struct {
    const char *name;
    Onnx__TensorProto *initializer;
    size_t producer, last_reader; /* steps, or SKF__NO_STEP */
    skf__onnx_role role;
    bool is_output;
    bool kept;         /* `tensor` is this graph's own, on the host, and not borrowed from the module */
    skf_tensor tensor; /* of an initializer */
} skf__onnx_value;

typedef struct {
    const skf__onnx_operator *op;
    const Onnx__NodeProto *proto;
    skf_tensor constant; /* kept: its tensor attribute */
} skf__onnx_step;

typedef struct {
    Onnx__ModelProto *model;
    int64_t opset;
    skf__onnx_value *values; /* sorted by name */
    size_t value_count;
    skf__onnx_step *steps;               /* as in the file */
    size_t *order;                       /* of the steps */
    size_t step_count, widest;           /* the most inputs and outputs of one step */
    const Onnx__ValueInfoProto **inputs; /* those that no initializer supplies */
    size_t input_count;
} skf__onnx_graph;

/* Checks graph->model, and fills in the rest but for the tensors. */
bool skf__onnx_link(skf__onnx_graph *graph, const char *path);
/* NULL for a name that nothing defines, such as the empty one. */
skf__onnx_value *skf__onnx_find(const skf__onnx_graph *graph, const char *name);

/* The forward of an imported module, whose state is its graph. */
skf_tensor skf__onnx_forward(skf_module *m, skf_tensor x);

#endif
