/* The inside of a module, and the walks that optimizers, checkpoints and exporters make over a tree. */
#ifndef SKF_NN_MODULE_H
#define SKF_NN_MODULE_H

#include "core/blame.h"
#include "core/handle.h"
#include "skiff/conv.h"
#include "skiff/module.h"
#include "skiff/norm.h"

/* One of a module's own parameters or buffers. */
typedef struct {
    char *name;
    skf__tensor *tensor; /* dense; the same object under each of its names, and across moves */
    skf_tensor handle;   /* borrowed, and holds the reference */
    bool is_buffer;
    bool is_counter; /* num_batches_tracked: stays on the host, where counting takes no kernel; a file may lack it */
    bool is_unsaved; /* a constant that checkpoints leave out, and pass over in a file */
    bool is_tied;    /* its tensor may have another name */
} skf__member;

/* Something of an upper folder's that ends with a module. */
typedef struct skf__module_attachment {
    void (*release)(struct skf__module_attachment *self);
} skf__module_attachment;

/* Runs in place of a module's forward function, which it may call. */
typedef struct skf__module_wrapper {
    skf_tensor (*forward)(struct skf__module_wrapper *self, skf_module *m, skf_tensor x);
    void (*release)(struct skf__module_wrapper *self);
} skf__module_wrapper;

/* All that a convolution or linear layer does, for a wrapper that does it another way. */
typedef struct {
    skf_tensor weight, bias;
    /* Both are NULL for a linear layer. */
    skf_tensor (*convolve)(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
    const skf_conv_options *options;
    bool transposed;
    bool swapped; /* `weight` is a view of a parameter that is [in, out] */
} skf__product_layer;

/* A reference that can outlive its module. */
typedef struct {
    int32_t refs;
    skf_module *module; /* NULL once it has been freed */
    uint64_t revision;  /* grows whenever the tree below the module gains or loses a tensor */
} skf__module_link;

typedef struct {
    skf_module_hook call;
    void *user;
    bool before;
} skf__module_hook;

struct skf_module {
    skf_tensor (*forward)(skf_module *self, skf_tensor x); /* at most one of these two is set */
    skf_forward_function forward_many;
    size_t input_count, output_count;
    skf__module_hook *hooks;
    size_t hook_count, hook_capacity;
    skf__module_wrapper *wrapper; /* owned; may be NULL */
    /* NULL unless it is such a layer. Any new handle is in the caller's scope. */
    skf__product_layer (*as_product)(const skf_module *self);
    void *state;
    void (*on_free)(void *state); /* the user's, which runs first */
    void (*destroy)(void *state); /* of a state that the library made */
    /* Whether a file's entry, named relative to this module, is a leftover that loading should pass over. */
    bool (*ignores)(const char *dotted_name);
    const char *kind; /* static, or `own_kind` */
    char *own_kind;
    char *name; /* NULL for a root */
    skf_module *parent;
    skf_module **children;
    size_t child_count, child_capacity;
    skf__member *members;
    size_t member_count, member_capacity;
    skf__module_link *link;          /* NULL until one is asked for */
    skf__module_attachment *replica; /* from skf_distribute() */
    /* What a batch-norm layer calls in place of skf_batch_norm_with(). */
    skf_tensor (*batch_norm)(skf_tensor x, const skf_norm_options *options);
    bool recomputes;
    bool training;
    bool keeps_f32;  /* under O2 */
    bool incomplete; /* something could not be added to it */
};

typedef struct {
    char *name;          /* dotted */
    skf__tensor *tensor; /* the list holds a reference */
    skf_tensor handle;   /* borrowed from `owner` */
    skf_module *owner;
    size_t first; /* the index of the first entry with this tensor: its own, unless it is tied to an earlier one */
    bool is_buffer, is_counter, is_unsaved;
} skf__named_tensor;

typedef struct {
    skf__named_tensor *items;
    size_t count, capacity;
} skf__tensor_list;

/* Fills a zeroed list in state-dict order: a module's parameters, its buffers, then its children. Checks m for NULL.
 * On failure the list is empty. */
bool skf__list_tensors(skf_module *m, const char *who, skf__tensor_list *list);
void skf__tensor_list_free(skf__tensor_list *list);
/* `SKF__LISTED skf__tensor_list list = {0};` is freed when the block is left. */
#define SKF__LISTED __attribute__((cleanup(skf__tensor_list_free)))

/* Whether loading should pass over an entry that the tree lacks, such as the masks in GPT-2's published weights. */
bool skf__module_ignores(skf_module *m, const char *dotted_name);

/* The descendant named by the first `length` bytes of a dotted name, or NULL with no error raised. */
skf_module *skf__find_module(skf_module *m, const char *dotted_name, size_t length);
/* The member with this dotted name, or NULL with no error raised. Valid until its module gains another. */
skf__member *skf__find_member(skf_module *m, const char *dotted_name);
/* Writes m's dotted name below its root, cut to fit, and returns `text`. */
const char *skf__module_path(const skf_module *m, char *text, size_t size);

/* Sees each module that this thread runs. `leave` is given the output, which may be poison. */
typedef struct skf__module_observer {
    void (*enter)(struct skf__module_observer *self, skf_module *m);
    void (*leave)(struct skf__module_observer *self, skf_module *m, skf_tensor output);
} skf__module_observer;
/* Sets this thread's observer, or none, and returns the one before. */
skf__module_observer *skf__observe_modules(skf__module_observer *observer);

/* skf_forward_many() for a call that has checked m and the counts, and blames itself. */
bool skf__run_module(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                     size_t output_count);
/* Runs m's function or wrapper, without hooks, in a scope of its own. The arrays have all of m's inputs and outputs. */
void skf__call_module(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs);
/* The same under skf_module_set_recompute(). */
void skf__call_recomputed(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs);
/* Runs the hooks of the call's module that come before its function, or those that come after. */
void skf__run_hooks(const skf_module_call *call, bool before);

/* A new reference to m's link, or NULL after an error. */
skf__module_link *skf__link_module(skf_module *m);
/* Accepts NULL. */
void skf__release_link(void *link);
/* Tells the links that m is being freed; that it, and so each module above it, has other tensors now. */
void skf__unlink_module(skf_module *m);
void skf__revise_module(skf_module *m);

static inline bool skf__has_forward(const skf_module *m)
{
    return m->forward || m->forward_many;
}

#endif
