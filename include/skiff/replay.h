/** @file
 * Step replay: a training or inference step is recorded once as a CUDA graph, and then runs with one launch. */
#ifndef SKIFF_REPLAY_H
#define SKIFF_REPLAY_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** The most inputs, and the most outputs, that a step can have. */
#define SKF_MAX_REPLAY_TENSORS 16

/** A step function, and the graphs recorded from it. One thread at a time may use it. */
typedef struct skf_replay skf_replay;

/** One step. It runs in a scope of its own, on copies of the inputs. Each output starts as SKF_NONE, and may stay so.
 *
 * A replay repeats the step's kernels and does not call it, so it must take the same path every time and have no effect
 * on the host. It must not read a tensor, which is SKF_EUNSUPPORTED when it is recorded. */
typedef void (*skf_step_function)(const skf_tensor *inputs, skf_tensor *outputs, void *user);

/** Options of skf_replay_new_with(). */
typedef struct {
    SKF__HEADER;
    int32_t warmup;     /**< 2: the plain runs, for each set of input shapes, before the one that is recorded */
    int32_t max_graphs; /**< 4, and at most 64: the sets of shapes remembered; each graph has memory of its own */
} skf_replay_options;
/** Wraps a step. `user` is passed to it. NULL after an error. */
skf_replay *skf_replay_new_with(skf_step_function step, void *user, const skf_replay_options *options);
#define skf_replay_new(...) SKF__CALL2(skf_replay_new_with, skf_replay_options, __VA_ARGS__, )

/** Runs one step, and gives new handles to copies of its outputs, without history; poison after an error. An input that
 * requires grad is SKF_EGRAD.
 *
 * The step runs on the device of its inputs, or on the thread's if it has none. On the CPU it is simply called. On a
 * GPU, optimizer state, schedules, loss scales, running statistics and the random stream advance as in plain calls. New
 * shapes, dtypes or modes get a graph of their own, and a graph is recorded again if a tensor that it uses has been
 * freed, or after a change of training mode, frozen parameters, hooks, schedule or clipping. A step that cannot be
 * repeated, such as one that uploads data, keeps being called, after one warning. */
skf_status skf_replay_run(skf_replay *replay, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                          size_t output_count);
/** Forgets the graphs. Call it after changing a variable of your own that the step depends on, such as a field of
 * `user`. */
void skf_replay_reset(skf_replay *replay);
/** How many steps have run from a graph, without a call to the step function. */
int64_t skf_replay_count(const skf_replay *replay);
/** Frees it, and its graphs. Accepts NULL. */
void skf_replay_free(skf_replay *replay);

SKF__END_DECLS

#endif
