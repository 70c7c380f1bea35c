/* An operator of an imported graph, and what its implementation can ask of the node that it runs. */
#ifndef SKF_ONNX_IMPORT_NODE_H
#define SKF_ONNX_IMPORT_NODE_H

#include "core/handle.h"
#include "onnx/import/proto.h"
#include "skiff.h"

typedef struct skf__onnx_node skf__onnx_node;
typedef struct skf__onnx_step skf__onnx_step;

typedef struct {
    const char *name;
    /* Returns output 0, and sets any others. */
    skf_tensor (*run)(const skf__onnx_node *node);
    uint32_t settings;                 /* bits of the inputs that are read on the host, and are never trained */
    uint32_t statistics;               /* bits of the inputs that are buffers, and not parameters */
    skf_tensor (*unary)(skf_tensor x); /* for a `run` that serves many operators */
    skf_tensor (*binary)(skf_tensor a, skf_tensor b);
} skf__onnx_operator;

struct skf__onnx_node {
    const skf__onnx_operator *op;
    const Onnx__NodeProto *proto;
    const skf__onnx_step *step;
    int64_t opset;
    bool training;            /* the module's mode */
    uint32_t stored;          /* bits of the inputs that are initializers */
    const skf_tensor *inputs; /* SKF_NONE for those left out */
    skf_tensor *outputs;
};

/* Each table ends with an unnamed row. */
extern const skf__onnx_operator skf__onnx_elementwise[], skf__onnx_reductions[], skf__onnx_shapes[],
    skf__onnx_indexing[], skf__onnx_resizes[], skf__onnx_layers[], skf__onnx_recurrences[], skf__onnx_windows[],
    skf__onnx_attentions[], skf__onnx_random[], skf__onnx_control[], skf__onnx_detection[];

static inline skf_tensor skf__onnx_input(const skf__onnx_node *node, size_t index)
{
    return index < node->proto->n_input ? node->inputs[index] : SKF_NONE;
}

/* The inputs of the `node` in scope, so that an operator reads like its specification. */
#define INPUT(index) skf__onnx_input(node, index)
#define X INPUT(0)

static inline bool skf__onnx_is(const skf__onnx_node *node, const char *name)
{
    return strcmp(node->op->name, name) == 0;
}

/* Whether the graph names this output. */
static inline bool skf__onnx_wants(const skf__onnx_node *node, size_t output)
{
    return output < node->proto->n_output && node->proto->output[output][0];
}

/* Whether an input is a constant on the host, which can be read at no cost and in any mode. */
bool skf__onnx_is_constant(const skf__onnx_node *node, size_t input);

/* Raises an error that names the node, and returns poison. */
skf_tensor skf__onnx_refuse(const skf__onnx_node *node, skf_status status, const char *format, ...) SKF__PRINTF(3);

Onnx__AttributeProto *skf__onnx_attribute(const Onnx__NodeProto *proto, const char *name);
int64_t skf__onnx_int(const skf__onnx_node *node, const char *name, int64_t fallback);
double skf__onnx_float(const skf__onnx_node *node, const char *name, double fallback);
static inline bool skf__onnx_spells(const ProtobufCBinaryData *text, const char *word)
{
    return text->len == strlen(word) && memcmp(text->data, word, text->len) == 0;
}
/* The position of a string attribute among the NULL-ended choices: 0 if it is absent, or after an error. */
int skf__onnx_choice(const skf__onnx_node *node, const char *name, const char *const *choices);
#define SKF__ONNX_CHOICE(node, name, ...) skf__onnx_choice(node, name, (const char *const[]){__VA_ARGS__, NULL})
/* The one-element input, or `fallback` if it is left out. */
double skf__onnx_number(const skf__onnx_node *node, size_t input, double fallback);

/* The helpers below give something harmless after an error, so operators check for one only before they loop. */

enum { SKF__ONNX_LIST = 2 * SKF_MAX_RANK, SKF__ONNX_NO_INPUT = 1000 };
typedef struct {
    int64_t at[SKF__ONNX_LIST];
    int32_t count;
    bool given;
} skf__onnx_list;
/* Integers that older opsets give as the attribute `name`, which may be NULL, and newer ones as an input. */
skf__onnx_list skf__onnx_ints(const skf__onnx_node *node, const char *name, size_t input);
/* The same, as axes of a tensor of this rank: in range, distinct and not negative. */
skf_dims skf__onnx_axes(const skf__onnx_node *node, const char *name, size_t input, int32_t rank);
/* The listed "axes" of X, or else its first `count`. */
skf_dims skf__onnx_axes_or_first(const skf__onnx_node *node, size_t input, int32_t count);
int32_t skf__onnx_axis(const skf__onnx_node *node, int64_t axis, int32_t rank);
skf_dims skf__onnx_dims(const skf__onnx_node *node, const skf__onnx_list *list);

/* The dtype that the attribute "dtype" names, or `fallback` if there is none. */
skf_dtype skf__onnx_result_dtype(const skf__onnx_node *node, skf_dtype fallback);

/* x in the dtype of `like`, where skiff's op would widen. Floats stay as they are, since autocast may have chosen. */
skf_tensor skf__onnx_like(skf_tensor x, skf_tensor like);
/* A vector, reshaped to broadcast along one axis of a tensor of this rank. */
skf_tensor skf__onnx_along(skf_tensor vector, int32_t axis, int32_t rank);
/* 0, 1, ... in this dtype, on the device of `like`. */
skf_tensor skf__onnx_count(int64_t count, skf_dtype dtype, skf_tensor like);

#endif
