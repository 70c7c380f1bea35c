/* An imported graph: its values, and its nodes in an order in which they can run.
 * Only `batches_served` changes once it is built. */
#ifndef SKF_ONNX_IMPORT_GRAPH_H
#define SKF_ONNX_IMPORT_GRAPH_H

#include "onnx/import/node.h"

#define SKF__NO_STEP SIZE_MAX

/* In rising order: the most demanding use of an initializer decides what it becomes. */
typedef enum { SKF__UNUSED, SKF__SETTING, SKF__PARAMETER, SKF__STATISTIC } skf__onnx_role;

/* What the exporter has said of an initializer. From SKF__NOT_LEARNED on, none was learned. */
typedef enum {
    SKF__UNTOLD,
    SKF__LEARNED,
    SKF__NOT_LEARNED,
    SKF__IN_STATE,    /* a buffer that PyTorch's state dict has */
    SKF__NOT_IN_STATE /* a buffer or a constant that it lacks */
} skf__onnx_origin;

typedef struct {
    const char *name;
    Onnx__TensorProto *initializer;
    size_t producer, last_reader; /* steps, or SKF__NO_STEP */
    size_t reader_count;
    skf__onnx_role role;
    skf__onnx_origin origin;
    bool is_output;
    bool is_stored;    /* an initializer, of this graph or of one around it */
    bool is_constant;  /* a Constant, or an initializer that is `kept` */
    bool is_updated;   /* the exporter has said that the model's forward pass wrote it */
    bool kept;         /* `tensor` is this graph's own, on the host, and not borrowed from the module */
    skf_tensor tensor; /* of an initializer */
} skf__onnx_value;

/* Does the work of several nodes in a row, whose inputs are SKF_NONE where one feeds the next. Returns the last one's
 * output, or SKF_NONE to have them run one by one. */
typedef skf_tensor (*skf__onnx_idiom)(const skf__onnx_node *nodes, size_t count);
enum { SKF__LONGEST_IDIOM = 16 };

typedef struct skf__onnx_graph skf__onnx_graph;

struct skf__onnx_step {
    const skf__onnx_operator *op;
    const Onnx__NodeProto *proto;
    skf__onnx_value **inputs; /* the node's own, which may be NULL, and then what each branch captures */
    skf__onnx_value **outputs;
    size_t input_count;
    skf_tensor constant;          /* kept: its tensor attribute */
    skf__onnx_graph *branches[2]; /* owned: an If's `then` and `else` */
    skf__onnx_idiom idiom;        /* which starts here, and takes `idiom_length` steps of the order */
    size_t idiom_length;
    bool follows_training; /* a batch norm that is written for evaluation, but has been switched */
};

struct skf__onnx_graph {
    Onnx__ModelProto *model; /* owned; NULL in a branch */
    const Onnx__GraphProto *proto;
    int64_t opset;
    skf__onnx_value *values; /* sorted by name */
    size_t value_count;
    skf__onnx_step *steps; /* as in the file */
    size_t *order;         /* of the steps */
    size_t step_count;
    size_t widest;                       /* the most inputs and outputs of one step or idiom */
    skf__onnx_value **links;             /* the memory of the steps' inputs and outputs */
    const Onnx__ValueInfoProto **inputs; /* those that no initializer supplies */
    size_t input_count;
    skf__onnx_value **captures; /* what a branch reads from the graph around it */
    size_t capture_count;
    uint64_t *batches_served; /* not in a branch: hashes of undeclared batch sizes that have proved sound; atomic */
};
enum { SKF__BATCHES_SERVED = 256 };

/* Checks graph->model, and fills in the rest but for the tensors and the idioms. */
bool skf__onnx_link(skf__onnx_graph *graph, const char *path);
/* Frees all that a graph holds, however far it was built. */
void skf__onnx_unlink(skf__onnx_graph *graph);
/* NULL for a name that nothing defines, such as the empty one. */
skf__onnx_value *skf__onnx_find(const skf__onnx_graph *graph, const char *name);
/* Sets each value's `last_reader` from the order. */
void skf__onnx_find_last_readers(const skf__onnx_graph *graph);
/* The one number that the file stores for all of a value's elements, before any casts, or else NaN. */
double skf__onnx_stored_number(const skf__onnx_graph *graph, const skf__onnx_value *value);

static inline bool skf__onnx_step_is(const skf__onnx_step *step, const char *name)
{
    return step && strcmp(step->op->name, name) == 0;
}

/* How far the exporter has changed the model's parameters. */
typedef struct {
    size_t parameters, lost; /* that the model had, if the file says so; that are not there under their names */
    char example[208];       /* a name that is lost, or one that the exporter made up */
    bool is_folded;
    bool lost_batch_norms;
} skf__onnx_folding;
/* Sets each initializer's `origin` and `is_updated`. */
bool skf__onnx_find_origins(const skf__onnx_graph *graph, skf__onnx_folding *folding);
/* Whether an initializer, whose values are t's on the host, should be a parameter. */
bool skf__onnx_is_learned(const skf__onnx_value *value, const skf__tensor *t);

/* Finds the runs of nodes that one op can replace, and moves each together in the order. */
bool skf__onnx_find_idioms(skf__onnx_graph *graph);
/* From a product of queries and keys, through a softmax, to the product with the values. */
skf_tensor skf__onnx_spelled_attention(const skf__onnx_node *nodes, size_t count);

/* Refuses inputs that do not fit their declarations, but for a batch size that the graph can follow. */
bool skf__onnx_check_inputs(skf__onnx_graph *graph, const skf_tensor *inputs);
/* Runs the graph as in evaluation, for the shape of each value. */
bool skf__onnx_find_shapes(const skf__onnx_graph *graph, const skf_tensor *inputs, skf_dims *shapes);
/* The forward of an imported module, whose state is its graph. */
void skf__onnx_forward(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs);

#endif
