/* The vocabulary of lowerings: the op's operands, constants, and the nodes whose form depends on the opset. */
#ifndef SKF_ONNX_EXPORT_EMIT_H
#define SKF_ONNX_EXPORT_EMIT_H

#include "onnx/export/graph.h"
#include "ops/reduce/axes.h"

#define SKF__NO_AXES ((skf_dims){.rank = 0})

/* These take the graph from a variable called `g`. */
#define NODE(type, ...) \
    skf__emit(g, type, (const skf_onnx_value[]){__VA_ARGS__}, SKF__COUNT(((skf_onnx_value[]){__VA_ARGS__})), 1)
#define TEST_NODE(type, ...) skf__typed(g, NODE(type, __VA_ARGS__), SKF_BOOL)
#define ATTRIBUTE(value, key, ...) skf__emit_attribute(g, value, (skf_onnx_attribute){.name = key, __VA_ARGS__})
#define WITH_INT(value, key, number) ATTRIBUTE(value, key, .kind = SKF_ONNX_INT, .integer = number)
#define WITH_FLOAT(value, key, number) ATTRIBUTE(value, key, .kind = SKF_ONNX_FLOAT, .real = (float)(number))
#define WITH_STRING(value, key, text) ATTRIBUTE(value, key, .kind = SKF_ONNX_STRING, .string = text)
#define WITH_INTS(value, key, list, length) \
    ATTRIBUTE(value, key, .kind = SKF_ONNX_INTS, .integers = list, .count = (size_t)(length))
/* `a type number`, with the number in a's dtype. */
#define WITH_NUMBER(type, a, number) skf__emit_with_number(g, type, a, number)
#define TEST_NUMBER(type, a, number) skf__typed(g, WITH_NUMBER(type, a, number), SKF_BOOL)

static inline const skf_dims *skf__operand_shape(const skf_onnx_graph *g, int32_t input)
{
    return &g->call->inputs[input]->shape;
}

static inline const skf_dims *skf__result_shape(const skf_onnx_graph *g)
{
    return &g->call->outputs[0]->shape;
}

static inline skf_dtype skf__dtype_of_result(const skf_onnx_graph *g)
{
    return skf__file_dtype(g, g->call->outputs[0]->dtype);
}

static inline bool skf__targets(const skf_onnx_graph *g, skf_onnx_target target)
{
    return g->job->options.target == target;
}

/* The value that a tensor has been given in this trace, or zero. */
skf_onnx_value skf__traced_value(const skf_onnx_graph *g, const skf__tensor *t);
/* An input of the op, or zero if it is absent. */
skf_onnx_value skf__operand(skf_onnx_graph *g, int32_t input);
skf_onnx_value skf__operand_as(skf_onnx_graph *g, int32_t input, skf_dtype dtype);
/* A value that fails the export, with the op's name and this reason, if an output needs it. */
skf_onnx_value skf__refuse(skf_onnx_graph *g, const char *reason);

/* Says what dtype a node's output has, and returns it. */
skf_onnx_value skf__typed(skf_onnx_graph *g, skf_onnx_value value, skf_dtype dtype);
/* A new constant for the caller to fill. `*data` is NULL after an error. */
skf_onnx_value skf__emit_array(skf_onnx_graph *g, skf_dims shape, skf_dtype dtype, void **data);
skf_onnx_value skf__emit_full(skf_onnx_graph *g, skf_dims shape, skf_dtype dtype, double number);
/* A constant of rank 0 in the dtype of `like`. */
skf_onnx_value skf__emit_number(skf_onnx_graph *g, skf_onnx_value like, double number);
skf_onnx_value skf__emit_integers(skf_onnx_graph *g, const int64_t *integers, int64_t count);
/* 0, 1, ... as SKF_I64. */
skf_onnx_value skf__emit_positions(skf_onnx_graph *g, skf_dims shape);
/* The shape [length, 1, ...] that broadcasts along `axis` of a tensor of this rank. */
skf_dims skf__along(int64_t length, int32_t axis, int32_t rank);

skf_onnx_value skf__emit_with_number(skf_onnx_graph *g, const char *type, skf_onnx_value a, double number);
skf_onnx_value skf__emit_cast(skf_onnx_graph *g, skf_onnx_value x, skf_dtype dtype);
skf_onnx_value skf__emit_where(skf_onnx_graph *g, skf_onnx_value condition, skf_onnx_value a, skf_onnx_value b);
/* x, or `number` where the condition holds. */
skf_onnx_value skf__emit_masked(skf_onnx_graph *g, skf_onnx_value x, skf_onnx_value condition, double number);
skf_onnx_value skf__emit_reshape(skf_onnx_graph *g, skf_onnx_value x, skf_dims shape);
skf_onnx_value skf__emit_permute(skf_onnx_graph *g, skf_onnx_value x, skf_dims axes);
skf_onnx_value skf__emit_swap(skf_onnx_graph *g, skf_onnx_value x, int32_t rank, int32_t a, int32_t b);
/* Squeeze or Unsqueeze. */
skf_onnx_value skf__emit_axis(skf_onnx_graph *g, const char *type, skf_onnx_value x, int64_t axis);
skf_onnx_value skf__emit_slice(skf_onnx_graph *g, skf_onnx_value x, int64_t axis, int64_t start, int64_t stop,
                               int64_t step);
skf_onnx_value skf__emit_gather(skf_onnx_graph *g, skf_onnx_value x, int32_t axis, skf_onnx_value index);
/* `before` and `after` have x's rank, and no negative entry. */
skf_onnx_value skf__emit_pad(skf_onnx_graph *g, skf_onnx_value x, const skf_dims *before, const skf_dims *after,
                             const char *mode, double number);
/* No axes leave x as it is. */
skf_onnx_value skf__emit_reduce(skf_onnx_graph *g, const char *type, skf_onnx_value x, skf__axis_set axes, bool keep);
/* Softmax or LogSoftmax. */
skf_onnx_value skf__emit_softmax(skf_onnx_graph *g, const char *type, skf_onnx_value x, int32_t rank, int32_t axis);

#endif
