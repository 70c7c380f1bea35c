/* The graph that an export builds. After a failed allocation, building goes on harmlessly with the value zero, and the
 * pending error stops the export. */
#ifndef SKF_ONNX_EXPORT_GRAPH_H
#define SKF_ONNX_EXPORT_GRAPH_H

#include "core/op.h"
#include "nn/module.h"
#include "skiff/onnx_export.h"

#define SKF__EXPORT "onnx_export"
/* A value has to fit in a tensor's `trace` beside the number of the trace. */
enum { SKF__VALUE_BITS = 20 };

typedef struct skf__graph_attribute {
    skf_onnx_attribute value;
    struct skf__graph_attribute *next;
} skf__graph_attribute;

typedef struct {
    const char *type;   /* NULL: this stands for an op that was refused, and `op` says why */
    const char *domain; /* NULL for ONNX's own */
    const char *op;     /* the one that it was made for */
    int32_t domain_version;
    skf_onnx_value *inputs, *outputs;
    size_t input_count, output_count;
    skf__graph_attribute *attributes;
} skf__graph_node;

typedef struct {
    skf_dtype dtype;           /* in the file; SKF_DEFAULT_DTYPE if a user's lowering made it */
    bool variable;             /* depends on an input of the graph */
    bool folded;               /* a constant that was computed from parameters */
    uint32_t uses;             /* from skf__prune() */
    const char *name;          /* of an input, an output or a parameter */
    skf__graph_node *producer; /* NULL for inputs and constants */
    skf__tensor *constant;     /* which nothing writes; it may be narrower than `dtype` */
} skf__graph_value;

/* An input or an output of the graph. */
typedef struct {
    skf_onnx_value value;
    skf_dims shape;
    uint32_t batched, varying; /* the axes that are as long as the batch, and all that change with it */
} skf__graph_port;

/* What the traces of one export share. */
typedef struct {
    skf_onnx_options options; /* with the opset resolved */
    skf_module *module;
    skf_onnx_forward forward;
    skf__tensor_list parameters;
    size_t input_count, output_count;
    const char **names; /* the inputs', then the outputs' */
    bool *fixed;        /* the inputs that have no batch axis */
    bool keeps_f16;
} skf__export;

struct skf_onnx_graph {
    skf__export *job;
    int32_t opset;
    skf__graph_value *values;
    size_t value_count, value_capacity;
    skf__graph_node **nodes; /* each comes after those that it reads */
    size_t node_count, node_capacity;
    skf_onnx_value *captured; /* the constants that are the model's tensors */
    size_t captured_count, captured_capacity;
    skf__graph_port *ports;  /* the inputs, then the outputs */
    void *blocks;            /* all that skf__graph_allocate() has given out */
    uint32_t serial;         /* of the trace */
    const skf__call *call;   /* the op that is being lowered */
    skf_onnx_value *results; /* its outputs */
    const char *row_type;    /* the node type in its row of the table */
};

/* Sets up a zeroed graph. Free it even after a failure. */
bool skf__graph_begin(skf_onnx_graph *g, skf__export *job);
void skf__graph_free(skf_onnx_graph *g);
/* Memory that lasts as long as the graph: a copy of `data`, or zeros for NULL. */
void *skf__graph_allocate(skf_onnx_graph *g, const void *data, size_t count, size_t size);
const char *skf__graph_text(skf_onnx_graph *g, const char *format, ...) SKF__PRINTF(2);

/* The dtype that stands for this one in the file. */
skf_dtype skf__file_dtype(const skf_onnx_graph *g, skf_dtype dtype);
skf_onnx_value skf__emit_value(skf_onnx_graph *g, skf_dtype dtype);
/* Takes over the reference. NULL gives zero. */
skf_onnx_value skf__emit_constant(skf_onnx_graph *g, skf__tensor *t);
/* t's present values, as the same constant each time. */
skf_onnx_value skf__capture(skf_onnx_graph *g, const skf__tensor *t);
/* The name of the parameter or buffer that t shows all of, or NULL. */
const char *skf__parameter_name(const skf_onnx_graph *g, const skf__tensor *t);
/* A new reference to a constant's values on the host: row-major, in the file's dtype. */
skf__tensor *skf__constant_on_host(const skf_onnx_graph *g, skf_onnx_value value);

/* Adds a node whose outputs have the dtype of its first input, and returns the first. The others follow in order. */
skf_onnx_value skf__emit(skf_onnx_graph *g, const char *type, const skf_onnx_value *inputs, size_t input_count,
                         size_t output_count);
/* Gives an attribute to the node that makes `value`, and returns that. Its name and string are borrowed. */
skf_onnx_value skf__emit_attribute(skf_onnx_graph *g, skf_onnx_value value, skf_onnx_attribute attribute);
/* The node that makes `value` if it is of this type in ONNX's own domain, or NULL. */
skf__graph_node *skf__made_by(const skf_onnx_graph *g, skf_onnx_value value, const char *type);
const skf_onnx_attribute *skf__find_attribute(const skf__graph_node *node, const char *name);

/* Drops the nodes that no output needs, and counts each value's uses. */
void skf__prune(skf_onnx_graph *g);

/* The stages of an export, in order. */
bool skf__trace(skf_onnx_graph *g, const skf_tensor *inputs);
enum { SKF__BATCH_TRACES = 3 };
/* Makes graphs[0] serve every batch size, from pruned traces at these sizes. */
bool skf__generalize_batch(skf_onnx_graph graphs[SKF__BATCH_TRACES], const int64_t batches[SKF__BATCH_TRACES]);
bool skf__fold_batch_norms(skf_onnx_graph *g);
bool skf__write_model(skf_onnx_graph *g, const char *path);

#endif
