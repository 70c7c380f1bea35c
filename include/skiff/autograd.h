/** @file
 * Gradients. */
#ifndef SKIFF_AUTOGRAD_H
#define SKIFF_AUTOGRAD_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of a backward pass from one output. */
typedef struct {
    SKF__HEADER;
    skf_tensor grad;   /**< ones; required unless the output has one element */
    bool retain_graph; /**< keep saved tensors, so that the graph can be run again */
    bool create_graph; /**< record the pass itself, for higher derivatives; implies retain_graph */
} skf_backward_options;
/** Adds d output / d leaf to the gradient of every leaf that output depends on. */
skf_status skf_backward_with(skf_tensor output, const skf_backward_options *options);
/** Returns d output / d input and accumulates nothing. An input that output does not depend on is SKF_EGRAD. */
skf_tensor skf_gradient_with(skf_tensor output, skf_tensor input, const skf_backward_options *options);
#define skf_backward(...) SKF__CALL1(skf_backward_with, skf_backward_options, __VA_ARGS__, )
#define skf_gradient(...) SKF__CALL2(skf_gradient_with, skf_backward_options, __VA_ARGS__, )

/** Options of a backward pass from several outputs. */
typedef struct {
    SKF__HEADER;
    const skf_tensor *grads;  /**< one per output; NULL or SKF_NONE stands for ones, as in skf_backward_options */
    const skf_tensor *inputs; /**< with `results`: differentiate by these alone, and accumulate nothing */
    skf_tensor *results;      /**< receives one gradient per input */
    size_t input_count;       /**< of `inputs`, and of `results` */
    bool retain_graph, create_graph; /**< as in skf_backward_options */
    bool allow_unused;               /**< an input that no output depends on gets SKF_NONE rather than SKF_EGRAD */
} skf_backward_many_options;
/** One backward pass from the sum of several outputs, into the leaves or into `results`. */
skf_status skf_backward_many_with(const skf_tensor *outputs, size_t count, const skf_backward_many_options *options);
#define skf_backward_many(...) SKF__CALL2(skf_backward_many_with, skf_backward_many_options, __VA_ARGS__, )

/** The accumulator itself, or SKF_NONE. Leaves have one, and so do tensors given to skf_retain_grad(). */
skf_tensor skf_grad(skf_tensor leaf);
/** Makes the gradient SKF_NONE. */
void skf_clear_grad(skf_tensor leaf);
/** Makes backward passes accumulate the gradient of an intermediate tensor too. */
skf_status skf_retain_grad(skf_tensor t);
/** The same storage, with no history. */
skf_tensor skf_detach(skf_tensor t);
/** Whether ops on t are recorded. */
bool skf_requires_grad(skf_tensor t);
/** Freezes or thaws a floating-point leaf. SKF_EGRAD for a tensor that has a history. */
skf_status skf_set_requires_grad(skf_tensor leaf, bool on);

/** Sees a tensor's whole gradient in each backward pass. Returns a replacement of the same shape, or SKF_NONE. */
typedef skf_tensor (*skf_hook)(skf_tensor grad, void *user);
/** Adds a hook to a tensor that requires grad. Hooks run in the order added, each in a scope of its own. */
skf_status skf_add_hook(skf_tensor t, skf_hook hook, void *user);
/** Removes the hook that was added with the same arguments. */
skf_status skf_remove_hook(skf_tensor t, skf_hook hook, void *user);

SKF__END_DECLS

#endif
