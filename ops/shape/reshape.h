/* What views and reshapes share. */
#ifndef SKF_OPS_SHAPE_RESHAPE_H
#define SKF_OPS_SHAPE_RESHAPE_H

#include "autograd/node.h"

#define SKF__VIEW_OP(op_name, Attrs, run, rule)                                                                    \
    .name = op_name, .attrs_size = sizeof(Attrs), .amp = SKF__AMP_NONE, .layout = SKF__LAYOUT_VIEW, .kernel = run, \
    .backward = rule

/* Resolves attrs that are a skf_dims with each axis of input 0 once. */
bool skf__infer_permutation(skf__call *call);
void skf__reshape_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);
/* Hands the gradient on, for the engine to sum down and convert. */
void skf__identity_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);

#endif
