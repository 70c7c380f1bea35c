/* Grad nodes: what one recorded op keeps for the backward pass, and what its backward rule can ask for. */
#ifndef SKF_AUTOGRAD_NODE_H
#define SKF_AUTOGRAD_NODE_H

#include "core/op.h"
#include "skiff/autograd.h"

/* Where a gradient goes: an output of an earlier node. `node` is NULL for an input that takes none. */
typedef struct {
    skf__node *node;
    int32_t slot;
} skf__edge;

/* A tensor wrapper. It holds storage and no node, so a node can save its own output without a cycle. */
typedef struct {
    skf__tensor *value;
    uint64_t version;
} skf__wrapper;

/* Saves t's present value. Bytes that the caller can write are copied, since no version would tell of a change. */
bool skf__save(skf__wrapper *wrapper, const skf__tensor *t);
/* A new reference to the value of a wrapper whose version is current. */
skf__tensor *skf__saved_value(const skf__wrapper *wrapper);

typedef struct skf__hook {
    skf_hook run;
    void *user;
    struct skf__hook *next;
} skf__hook;

/* One output of a node: what its gradient must look like, and who is interested in it. */
typedef struct skf__port {
    skf_dims shape;
    skf_dtype dtype;
    bool accumulates; /* into `grad`: a leaf that is not frozen, or after skf_retain_grad() */
    bool tainted;     /* a backward pass failed since `grad` was last cleared */
    skf__order order;
    skf__device *device;
    skf__tensor *grad;
    skf__tensor *wide_grad; /* the f32 sum that a 16-bit `grad` was rounded from, once it has had two terms */
    uint64_t wide_version;  /* `grad`'s version then */
    skf__hook *hooks;
} skf__port;

struct skf__node {
    int32_t refs;
    int32_t input_count, output_count;
    uint32_t saved_mask;  /* SKF__IN and SKF__OUT bits; `saved` has one wrapper for each, in order */
    bool spent;           /* a backward pass has freed what it saved */
    bool needs_recompute; /* its segment has to run again before its rule can */
    size_t bytes;
    uint64_t serial;   /* greater than that of any node under it, and of any that its thread made before */
    const skf__op *op; /* NULL for a leaf */
    skf__edge *edges;
    skf__port *ports;
    skf__wrapper *saved;
    void *attrs;
    skf__node *next_dying;
    const char *module;           /* where it was recorded, if ops were watched; interned */
    struct skf__segment *segment; /* autograd/segment.h */
    size_t step;
};

/* What a backward rule is given. */
struct skf__backward {
    skf__node *node;
    const skf_tensor *grads; /* one per output; SKF_NONE where none arrived */
    const bool *wanted;      /* one per input */
    bool create_graph;       /* the rule's ops are recorded, so each must have a gradient of its own */
    struct skf__engine *engine;
};

static inline bool skf__wants(const skf__backward *pass, int32_t input)
{
    return input < pass->node->input_count && pass->wanted[input];
}

static inline const void *skf__attrs(const skf__backward *pass)
{
    return pass->node->attrs;
}

/* The shape, dtype, order and device of a wanted input. */
static inline const skf__port *skf__input_port(const skf__backward *pass, int32_t input)
{
    const skf__edge *edge = &pass->node->edges[input];
    return &edge->node->ports[edge->slot];
}

/* What `needs` saved, as the kernel saw it: SKF_NONE for an absent input, poison if it has been written since. */
skf_tensor skf__saved(const skf__backward *pass, int32_t input);
skf_tensor skf__saved_output(const skf__backward *pass, int32_t output);

/* Makes the node for a call that has run, and attaches it to the outputs. */
bool skf__record(skf__call *call);
/* Frees what a node saved. */
void skf__node_spend(skf__node *node);
void skf__node_release(skf__node *node); /* accepts NULL */
/* Puts `t`, which has no history, at a place in the graph. */
void skf__attach(skf__tensor *t, skf__edge edge);
/* Puts `t`, which has no history, at `source`'s place in the graph: for a copy that has the same value. */
void skf__share_history(skf__tensor *t, const skf__tensor *source);
/* A handle to t's present value at t's place in the graph, which later writes to t do not reach. NULL gives
 * poison. Every gradient that a caller hands to a pass goes through it, since it may wait there while others run. */
skf_tensor skf__frozen_copy(const skf__tensor *t);
/* Replaces a port's accumulated gradient, taking over the reference. */
void skf__replace_grad(skf__port *port, skf__tensor *grad);
/* Sets the shape, dtype, order and device of a port. */
void skf__describe_port(skf__port *port, const skf__tensor *t);
/* A node with one port that describes t, and no inputs. */
skf__node *skf__leaf_node(const skf__tensor *t);

#endif
