/** @file
 * Modules: named trees of parameters and buffers, with PyTorch's state-dict names.
 *
 * A call that takes ownership does so even when it fails. Threads may share a module for inference, once it is in
 * evaluation mode; anything that changes a module needs it to itself. */
#ifndef SKIFF_MODULE_H
#define SKIFF_MODULE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** A forward function, its tensors and its children. */
typedef struct skf_module skf_module;
/** The most levels that a tree can have. A deeper one is SKF_ELIMIT. */
#define SKF_MAX_MODULE_DEPTH 256

/** A module with nothing in it. A NULL `forward` makes a plain container. */
skf_module *skf_module_new(skf_tensor (*forward)(skf_module *self, skf_tensor x), size_t state_bytes);
/** A forward function of several tensors. It gets all of its inputs, and sets every output. */
typedef void (*skf_forward_function)(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs);
/** The same as skf_module_new(), for a function of 1 to 1,024 inputs and as many outputs. */
skf_module *skf_module_new_many(skf_forward_function forward, size_t input_count, size_t output_count,
                                size_t state_bytes);
/** `state_bytes` of zeroed memory, freed with the module. */
void *skf_module_state(skf_module *m);
/** Has `destroy` called on m's state when m is freed, while its tensors and children are still there. */
skf_status skf_module_on_free(skf_module *m, void (*destroy)(void *state));
/** Says what m is, such as "decoder_block", for summaries. */
skf_status skf_module_set_kind(skf_module *m, const char *kind);
/** What m is: "conv2d", "sequential" and so on, or "module". Valid until it is set again or m is freed. */
const char *skf_module_kind(skf_module *m);
/** Frees a tree. Accepts NULL. A child goes with its parent, and is SKF_EINVAL here. */
void skf_module_free(skf_module *m);

/** Calls m's forward in a scope of its own, so a forward opens none and may return any live handle. Of a
 * module with several inputs and outputs, x and the result are the first. */
skf_tensor skf_forward(skf_module *m, skf_tensor x);
/** Runs any module on its first `input_count` inputs, with SKF_NONE for the rest, and gives its first `output_count`
 * outputs. More than it has is SKF_EINVAL. The two arrays may be one. On failure every output is poison. */
skf_status skf_forward_many(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                            size_t output_count);

/** One run of a module, as a hook sees it. The hook may put other handles in either array. */
typedef struct {
    skf_module *module;               /**< the one that has the hook */
    skf_tensor *inputs, *outputs;     /**< before the forward function, the outputs are SKF_NONE */
    size_t input_count, output_count; /**< all that the module has */
} skf_module_call;
/** Runs in a scope that ends with the module's call, and fails that by leaving an error pending. */
typedef void (*skf_module_hook)(const skf_module_call *call, void *user);
/** Options of skf_module_add_hook_with(). */
typedef struct {
    SKF__HEADER;
    bool before; /**< run before the forward function, and not after it */
} skf_module_hook_options;
/** Has `hook` called whenever m runs. Hooks run in the order added. Those below a recomputed module run again in the
 * backward pass, and must then call the same ops. */
skf_status skf_module_add_hook_with(skf_module *m, skf_module_hook hook, void *user,
                                    const skf_module_hook_options *options);
#define skf_module_add_hook(...) SKF__CALL3(skf_module_add_hook_with, skf_module_hook_options, __VA_ARGS__, )
/** Removes the first hook that was added with the same arguments. */
skf_status skf_module_remove_hook(skf_module *m, skf_module_hook hook, void *user);

/** Gives `child` to `parent` and returns it. A name is not empty and has no dot. A duplicate name is SKF_EINVAL, and so
 * is a child that has a parent or that contains `parent`, which stays as it was. */
skf_module *skf_module_add(skf_module *parent, const char *name, skf_module *child);
/** Puts `child` in the place of the descendant with this dotted name, which it frees. Returns `child`. An
 * optimizer or an average that held the old layer refuses to go on without the new one. */
skf_module *skf_module_replace(skf_module *parent, const char *name, skf_module *child);
/** Takes the descendant with this dotted name out of its tree, and gives it to the caller with its tensors and ties.
 * Running the empty place is SKF_EINVAL until skf_module_replace() fills it, as with a wrapper around what was taken.
 */
skf_module *skf_module_take(skf_module *parent, const char *name);
/** A descendant, such as "layer1.0.conv1". */
skf_module *skf_module_child(skf_module *m, const char *dotted_name);
/** The number of m's own children. */
int64_t skf_module_child_count(skf_module *m);
/** One of m's own children, in the order added. A negative index counts from the end. */
skf_module *skf_module_child_at(skf_module *m, int64_t index);
/** m's name in its parent, or "" for a root. */
const char *skf_module_name(skf_module *m);

/** Adds a trainable copy of a floating-point tensor, with its dtype, device and memory order. This and the next three
 * return borrowed handles, valid for m's life, across loading and moving between devices. */
skf_tensor skf_module_add_parameter(skf_module *m, const char *name, skf_tensor initial);
/** Adds a copy that is saved and moved with the parameters, but not trained. */
skf_tensor skf_module_add_buffer(skf_module *m, const char *name, skf_tensor initial);
/** A parameter or buffer, such as "layer1.0.conv1.weight". */
skf_tensor skf_module_tensor(skf_module *m, const char *dotted_name);
/** Makes `dotted_name` a second name of the tensor called `dotted_source`. If the name exists its shape must match,
 * and handles borrowed under it follow. */
skf_tensor skf_module_tie(skf_module *m, const char *dotted_name, const char *dotted_source);

/** One name in a tree's state. */
typedef struct {
    const char *name;  /**< dotted; valid during the visit */
    skf_tensor tensor; /**< borrowed */
    bool is_buffer;    /**< not a parameter */
    bool is_tied;      /**< an earlier name has the same tensor */
} skf_named_tensor;
/** Calls `visit`, in a scope of its own, for every name in state-dict order, until it returns false. It must not free
 * or replace any part of the tree. */
skf_status skf_module_visit(skf_module *m, bool (*visit)(const skf_named_tensor *entry, void *user), void *user);
/** Returns the number of distinct parameters, and stores borrowed handles to the first `capacity` of them. */
int64_t skf_module_parameters(skf_module *m, skf_tensor *parameters, size_t capacity);
/** The number of elements in all distinct parameters. */
int64_t skf_module_numel(skf_module *m);

/** Puts a tree in training or evaluation mode. Training at first. */
void skf_module_train(skf_module *m, bool training);
/** Whether m is in training mode. */
bool skf_module_is_training(skf_module *m);
/** Stops or resumes gradients for every parameter of a tree. Running statistics follow skf_module_train() instead. */
skf_status skf_module_freeze(skf_module *m, bool frozen);

/** Options of skf_module_to_with(). */
typedef struct {
    SKF__HEADER;
    skf_dtype dtype;    /**< of floating-point tensors; unchanged */
    const char *device; /**< unchanged */
} skf_module_to_options;
/** Converts or moves all of a tree's tensors, or none. Gradients move too, without their history. A finite number
 * that would become infinite is SKF_EDTYPE. */
skf_status skf_module_to_with(skf_module *m, const skf_module_to_options *options);
#define skf_module_to(...) SKF__CALL1(skf_module_to_with, skf_module_to_options, __VA_ARGS__, )
/** Prepares a tree for SKF_AMP_O2: f32 tensors become SKF_BF16 or SKF_F16, except those of norms. Optimizers keep f32
 * master copies of such parameters. */
skf_status skf_module_to_o2(skf_module *m, skf_dtype dtype);
/** Makes skf_module_to_o2() treat m's own tensors as it does a norm's. */
skf_status skf_module_keep_f32(skf_module *m);

/** Options of skf_module_summary_with(). */
typedef struct {
    SKF__HEADER;
    skf_tensor example; /**< an input, run in evaluation mode with no gradients, for a column of output shapes */
    int32_t depth;      /**< levels shown below the root; all */
    const char *path;   /**< a file to write; standard output */
} skf_module_summary_options;
/** Prints a row for each module: name, kind, output shape, parameter count and the shapes of its own parameters. */
skf_status skf_module_summary_with(skf_module *m, const skf_module_summary_options *options);
#define skf_module_summary(...) SKF__CALL1(skf_module_summary_with, skf_module_summary_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
