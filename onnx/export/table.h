/* The table of lowerings, and the targets that override it. */
#ifndef SKF_ONNX_EXPORT_TABLE_H
#define SKF_ONNX_EXPORT_TABLE_H

#include "onnx/export/emit.h"
#include "ops/nn/loss.h"

/* Lowers g->call, and returns output 0, which the tracer casts to the op's dtype. Further outputs go in g->results.
 * For a composite, zero keeps the nodes of its parts. */
typedef skf_onnx_value skf__lower(skf_onnx_graph *g);

typedef struct {
    const char *op;    /* a '#' stands for a digit */
    skf__lower *lower; /* NULL refuses the op */
    const char *type;  /* becomes g->row_type; in a refusal, the reason */
} skf__lowering;

/* Each file of lowerings has a list that ends with an empty row. */
extern const skf__lowering skf__lower_elementwise[], skf__lower_shapes[], skf__lower_indexing[],
    skf__lower_reductions[], skf__lower_products[], skf__lower_resampling[], skf__lower_norms[], skf__lower_weights[],
    skf__lower_vision[];
/* What the targets put in their place. */
skf__lower skf__lower_group_norm_for_ipu, skf__lower_layer_norm_for_ipu;

/* Of logits in this shape, with the classes' weights in `table` unless that is zero. */
skf_onnx_value skf__emit_cross_entropy(skf_onnx_graph *g, skf_onnx_value logits, const skf_dims *shape,
                                       skf_onnx_value labels, skf_onnx_value table, const skf__loss_attrs *attrs);

typedef struct {
    const char *name;
    int32_t opset, last_opset;
    bool dilated_pools, dilated_transpose, counts_padding;
    const skf__lowering *overrides;
} skf__target;

const skf__target *skf__find_target(skf_onnx_target target); /* NULL if there is none */
const skf__lowering *skf__find_lowering(skf_onnx_target target, const char *op);

static inline const skf__target *skf__target_of(const skf_onnx_graph *g)
{
    return skf__find_target(g->job->options.target);
}

#endif
