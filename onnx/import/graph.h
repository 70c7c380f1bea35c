/* An imported graph: its values, and its nodes in an order in which they can run.
 * Only `batches_served` changes once it is built. */
#ifndef SKF_ONNX_IMPORT_GRAPH_H
#define SKF_ONNX_IMPORT_GRAPH_H

#include "onnx/import/node.h"

#define SKF__NO_STEP SIZE_MAX

/* In rising order: the most demanding use of an initializer decides what it becomes. */
typedef enum { SKF__UNUSED, SKF__SETTING, SKF__PARAMETER, SKF__STATISTIC } skf__onnx_role;

/* What the exporter has said of an initializer. */
typedef enum { SKF__UNTOLD, SKF__LEARNED, SKF__NOT_LEARNED } skf__onnx_origin;

typedef struct {
    const char *name;
    Onnx__TensorProto *initializer;
    size_t producer, last_reader; /* steps, or SKF__NO_STEP */
    skf__onnx_role role;
    skf__onnx_origin origin;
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
    uint64_t batches_served[256]; /* hashes of undeclared batch sizes that have proved sound; atomic */
} skf__onnx_graph;

/* Checks graph->model, and fills in the rest but for the tensors. */
bool skf__onnx_link(skf__onnx_graph *graph, const char *path);
/* NULL for a name that nothing defines, such as the empty one. */
skf__onnx_value *skf__onnx_find(const skf__onnx_graph *graph, const char *name);

/* Sets each initializer's `origin`. */
bool skf__onnx_find_origins(const skf__onnx_graph *graph);
/* Whether an initializer, whose values are t's on the host, should be a parameter. */
bool skf__onnx_is_learned(const skf__onnx_value *value, const skf__tensor *t);

/* Refuses inputs that do not fit their declarations, but for a batch size that the graph can follow. */
bool skf__onnx_check_inputs(skf__onnx_graph *graph, const skf_tensor *inputs);
/* Runs the graph as in evaluation, for the shape of each value. */
bool skf__onnx_find_shapes(const skf__onnx_graph *graph, const skf_tensor *inputs, skf_dims *shapes);
/* The forward of an imported module, whose state is its graph. */
void skf__onnx_forward(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs);

#endif
