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
    bool has_shape;            /* it is an input or the result of an op */
    skf_dims shape;            /* in this trace */
    skf__tensor *constant;     /* which nothing writes; it may be narrower than `dtype` */
} skf__graph_value;

/* An input or an output of the graph. */
typedef struct {
    skf_onnx_value value;
    skf_dims shape;
    uint32_t varying;                /* the axes whose length differs between the traces */
    const char *names[SKF_MAX_RANK]; /* of those that are as long as a dynamic axis */
} skf__graph_port;

enum { SKF__MOST_DYNAMIC_AXES = 6, SKF__MOST_TRACES = 2 + 5 * SKF__MOST_DYNAMIC_AXES };

/* A length that the inputs may choose, and the first place where it shows. */
typedef struct {
    const char *name;
    int64_t example;
    size_t input;
    int32_t axis;
} skf__dynamic_axis;

/* What the traces of one export share. */
typedef struct {
    skf_onnx_options options; /* with the opset resolved */
    skf_module *module;
    skf_onnx_forward forward;
    skf__tensor_list parameters;
    size_t input_count, output_count;
    const char **names; /* the inputs', then the outputs' */
    bool *fixed;        /* the inputs that have no dynamic axis */
    bool keeps_f16;
    skf__dynamic_axis axes[SKF__MOST_DYNAMIC_AXES];
    size_t axis_count;
    const skf__dynamic_axis **axis_of; /* SKF_MAX_RANK for each input; NULL where the length is fixed */
    bool varies_sizes;                 /* more than the batch is dynamic, so no attribute may follow from a length */
    bool traces_constants;             /* ops on constants alone become nodes too */
} skf__export;

struct skf_onnx_graph {
    skf__export *job;
    skf__graph_value *values;
    size_t value_count, value_capacity;
    skf__graph_node **nodes; /* each comes after those that it reads */
    size_t node_count, node_capacity;
    skf_onnx_value *captured; /* the constants that are the model's tensors */
    size_t captured_count, captured_capacity;
    skf__graph_port *ports;                  /* the inputs, then the outputs */
    void *blocks;                            /* all that skf__graph_allocate() has given out */
    int64_t lengths[SKF__MOST_DYNAMIC_AXES]; /* of the dynamic axes in this trace */
    uint32_t serial;                         /* of the trace */
    int32_t opset;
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
bool skf__read_dynamic_axes(skf_onnx_graph *g, const skf_tensor *examples);
bool skf__trace(skf_onnx_graph *g, const skf_tensor *inputs);
/* Traces the examples into graphs[1], and at other lengths into those after it, and makes that one serve them all.
 * graphs[0] holds the job's names. There are 1 + SKF__MOST_TRACES, which the caller frees. */
bool skf__trace_dynamically(skf_onnx_graph *graphs, const skf_tensor *examples);
bool skf__fold_batch_norms(skf_onnx_graph *g);
bool skf__write_model(skf_onnx_graph *g, const char *path);

#endif
