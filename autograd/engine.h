/* The backward engine. */
#ifndef SKF_AUTOGRAD_ENGINE_H
#define SKF_AUTOGRAD_ENGINE_H

#include "autograd/graph_task.h"

typedef struct {
    const char *who;
    const skf__edge *roots;
    const skf_tensor *seeds; /* the gradient of each root, in its shape */
    size_t root_count;
    const skf__edge *inputs; /* NULL: accumulate into the leaves */
    skf__tensor **results;   /* NULLs that become new references, one for each input that is reached */
    size_t input_count;
    bool retain_graph, create_graph;
} skf__backward_request;

/* Runs one pass on this thread, which has no error pending. After a failure, the caller releases the results. */
bool skf__run_backward(const skf__backward_request *request);

/* For a rule whose kernel can add as it writes: takes what has reached a wanted input so far, which the rule must then
 * include in that input's gradient. SKF_NONE if nothing has, or if the engine is adding up 16-bit terms in f32. */
skf_tensor skf__take_partial_grad(const skf__backward *pass, int32_t input);
/* For a rule whose gradient is zero outside a small part of its input: what has reached that input so far, borrowed,
 * dense and perhaps in f32. The rule adds its part in place, and sets no gradient. NULL if there is no such sum, or
 * with `unless_fusible` if a program could still compute it. */
skf__tensor *skf__open_partial_grad(const skf__backward *pass, int32_t input, bool unless_fusible);
/* For a rule that changes a small part of the gradient that it was given, and hands that on: the gradient, borrowed,
 * dense and ready to be written. NULL if anything else can see it. */
skf__tensor *skf__open_own_grad(const skf__backward *pass);

#endif
