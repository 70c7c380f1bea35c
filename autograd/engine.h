/* The backward engine. */
#ifndef SKF_AUTOGRAD_ENGINE_H
#define SKF_AUTOGRAD_ENGINE_H

#include "autograd/graph_task.h"

/* The ops that the engine needs from the folder above it. */
typedef struct {
    skf_tensor (*add)(skf_tensor a, skf_tensor b);
    /* Sums a gradient down to the port's shape, and gives it the port's dtype and device. */
    skf_tensor (*conform)(skf_tensor grad, const skf__port *port);
} skf__engine_ops;

typedef struct {
    const char *who;
    const skf__engine_ops *ops;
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

/* Follows the passes that accumulate into leaves. dist/ sets it. */
typedef struct {
    /* The next two are called only if this sets `state`, and `end` then even if it fails. */
    bool (*begin)(const skf__graph_task *task, bool create_graph, void **state);
    bool (*leaf_done)(void *state);
    bool (*end)(void *state, bool ok);
    /* After any such pass that failed, even before it began. */
    void (*failed)(void);
} skf__accumulation_observer;
extern const skf__accumulation_observer *skf__observer_of_accumulation; /* atomic */

/* For a rule whose kernel can add as it writes: takes what has reached a wanted input so far, which the rule must then
 * include in that input's gradient. SKF_NONE if nothing has, or if the engine is adding up 16-bit terms in f32. */
skf_tensor skf__take_partial_grad(const skf__backward *pass, int32_t input);
/* For a rule whose gradient is zero outside a small part of its input: what has reached that input so far, borrowed,
 * dense and perhaps in f32. The rule adds its part in place, and sets no gradient. NULL if there is no such sum. */
skf__tensor *skf__open_partial_grad(const skf__backward *pass, int32_t input);

#endif
