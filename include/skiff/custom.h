/** @file
 * Users' own functions under autograd: custom ops, activation checkpointing and the gradient checker. */
#ifndef SKIFF_CUSTOM_H
#define SKIFF_CUSTOM_H

#include "module.h"

SKF__BEGIN_DECLS

/** The most inputs, and the most outputs, that the calls below take. */
#define SKF_MAX_OPERANDS 65536

/** One call of a custom op: what its forward function leaves for its backward function. */
typedef struct skf_context skf_context;

/** What autocast does to a custom op's floating-point inputs. Inside the op, autocast is off. */
typedef enum {
    SKF_CUSTOM_PROMOTE, /**< as for add */
    SKF_CUSTOM_LOW,     /**< as for matmul */
    SKF_CUSTOM_F32,     /**< as for exp */
    SKF_CUSTOM_UNCAST   /**< nothing */
} skf_custom_amp;

/** What a custom op is. Both functions run in a scope of their own, and fail the op by leaving an error pending. */
typedef struct {
    SKF__HEADER;
    const char *name; /**< for messages, the profiler and ONNX; "custom". At most 200 bytes and 4,096 distinct names */
    /** Sets every output. It runs with grad off, and must not write to an input that requires grad. */
    void (*forward)(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs);
    /** Sets the gradient of each input, or leaves it SKF_NONE for zero. An unused output's gradient is zeros, and an
     * integer one's is SKF_NONE. NULL: the outputs have no gradient. */
    void (*backward)(skf_context *context, const skf_tensor *output_grads, skf_tensor *input_grads);
    void *state;                     /**< for skf_context_state() */
    size_t state_bytes;              /**< not 0: the op keeps a copy of that many bytes of `state`, or zeros for NULL */
    void (*free_state)(void *state); /**< called once, when the op no longer needs its state, even if it fails */
    skf_custom_amp amp;              /**< SKF_CUSTOM_PROMOTE */
    /** `backward` is written with ops, so it can be differentiated in turn. Otherwise create_graph is SKF_EGRAD. */
    bool higher_order;
} skf_custom_options;
/** Runs and records an op made of the caller's functions. Gradients reach `inputs` only, so pass parameters there. The
 * first eight may be SKF_NONE. On failure every output is poison. */
skf_status skf_custom_with(const skf_tensor *inputs, size_t input_count, skf_tensor *outputs, size_t output_count,
                           const skf_custom_options *options);
#define skf_custom(...) SKF__CALL4(skf_custom_with, skf_custom_options, __VA_ARGS__, )

/** The op's state, in either function. */
void *skf_context_state(skf_context *context);
/** In forward: keeps a tensor, or SKF_NONE, for backward. The first one saved has index 0. */
skf_status skf_context_save(skf_context *context, skf_tensor t);
/** In backward: a saved tensor. SKF_EGRAD if it has been written since. Under create_graph it is also SKF_EGRAD for a
 * floating-point tensor that was neither an input nor an output, whose own derivative is unknown. */
skf_tensor skf_context_saved(skf_context *context, size_t index);
/** Whether the gradient of an input is of any use: in forward, whether it may be; in backward, whether it is. */
bool skf_context_wants(skf_context *context, size_t input);
/** In either function: makes "name: message" the pending error. */
void skf_context_fail(skf_context *context, skf_status status, const char *message);

/** A computation written with ops. It runs in a scope of its own, and sets every output. */
typedef void (*skf_function)(const skf_tensor *inputs, skf_tensor *outputs, void *state);

/** Options of skf_recompute_with(). */
typedef struct {
    SKF__HEADER;
    void *state;                     /**< passed to the function */
    size_t state_bytes;              /**< not 0: keep a copy of that many bytes of `state` */
    void (*free_state)(void *state); /**< called once, when the state is no longer needed */
} skf_recompute_options;
/** Activation checkpointing: runs `function`, keeps none of its activations, and runs it again when a backward pass
 * needs them, with the same random draws, modes, options and outside values, and with no effect on tensors outside.
 * Handles in its state must last until then. SKF_EGRAD if it then runs other ops, if it starts a backward pass itself,
 * or for an in-place write that needs a gradient to a tensor from outside. On failure every output is poison. */
skf_status skf_recompute_with(skf_function function, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                              size_t output_count, const skf_recompute_options *options);
#define skf_recompute(...) SKF__CALL5(skf_recompute_with, skf_recompute_options, __VA_ARGS__, )
/** Makes skf_forward() run this module through skf_recompute(), or stop doing so. Its state names stay as they are. */
skf_status skf_module_set_recompute(skf_module *m, bool on);

/** Options of skf_check_gradients_with(). */
typedef struct {
    SKF__HEADER;
    void *state;         /**< passed to the function */
    size_t output_count; /**< 1 */
    int32_t order;       /**< 1; 2 checks first and second derivatives */
    skf_dtype dtype;     /**< SKF_F64, or SKF_F32: what floating-point inputs are converted to */
    double step;         /**< of the central differences; 1e-6, or 1e-2 in f32 */
    double tolerance;    /**< allows an error of tolerance * (1 + |numerical|); 1e-6, or 1e-2 in f32 */
    int64_t samples;     /**< elements tried in each input, evenly spread; all */
} skf_check_gradients_options;
/** Compares the gradient of each input that requires grad with finite differences, which cost two calls an element.
 * SKF_EGRAD names the first element that differs. Each call of the function sees the same random draws. The inputs
 * and their gradients stay as they are. */
skf_status skf_check_gradients_with(skf_function function, const skf_tensor *inputs, size_t input_count,
                                    const skf_check_gradients_options *options);
#define skf_check_gradients(...) SKF__CALL3(skf_check_gradients_with, skf_check_gradients_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
