/** @file
 * Modes and counters. Modes are thread-local, and restored when the scope in which they were set ends. */
#ifndef SKIFF_MODES_H
#define SKIFF_MODES_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Where new tensors go: "cpu" (default), "cuda", "cuda:N", or "auto" for a GPU if there is one. */
skf_status skf_set_device(const char *device);
/** Whether ops record grad nodes. On. */
void skf_set_grad(bool on);
/** Whether activations move to the memory order that the device runs fastest. On. */
void skf_set_layout_autotune(bool on);
/** Whether cheap ops wait to run in one kernel with their neighbours. On, unless SKIFF_FUSION=0. */
void skf_set_fusion(bool on);
/** Whether the first NaN or infinity that an op makes is SKF_ENONFINITE. Off, unless SKIFF_CHECK_FINITE=1. */
void skf_set_check_finite(bool on);
/** Whether kernels are limited to those that give the same bits in every run. Off. */
void skf_set_deterministic(bool on);
/** Whether f32 convolutions and matrix products on CUDA may round their inputs to TF32. On and off. */
void skf_set_tf32(bool convolutions, bool matmul);

/** How much runs in low precision. */
typedef enum {
    SKF_AMP_O1, /**< the allow list runs low, the block list in f32, the rest follows its inputs */
    SKF_AMP_O0, /**< nothing is cast */
    SKF_AMP_OD, /**< the allow list runs low and everything else in f32 */
    SKF_AMP_O2  /**< everything but the block list runs low */
} skf_amp_level;
/** Options of skf_autocast_with(). */
typedef struct {
    SKF__HEADER;
    skf_amp_level level;       /**< SKF_AMP_O1 */
    skf_dtype dtype;           /**< SKF_BF16, or SKF_F16 */
    const char *allow, *block; /**< comma-separated op names, moved to that list */
} skf_autocast_options;
/** Turns on mixed precision. An unknown op name, or one on both lists, is SKF_EINVAL. */
skf_status skf_autocast_with(const skf_autocast_options *options);
#define skf_autocast(...) SKF__CALL0(skf_autocast_with, skf_autocast_options, __VA_ARGS__)

/** What skf_counter() reads. Bytes are those of the thread's device. The last three count from the start of the thread.
 */
typedef enum {
    SKF_LIVE_TENSORS, /**< in the process, those that autograd has saved included */
    SKF_LIVE_BYTES,   /**< of tensor data */
    SKF_PEAK_BYTES,   /**< the most that were live, since skf_reset_peak_bytes() */
    SKF_KERNELS,      /**< kernels run */
    SKF_CASTS,        /**< conversions to another dtype */
    SKF_RELAYOUTS     /**< changes of memory order, not counting a backend's packing of weights */
} skf_counter_id;
/** The present value of a counter. */
int64_t skf_counter(skf_counter_id which);
/** Restarts SKF_PEAK_BYTES from the bytes that are live now. */
void skf_reset_peak_bytes(void);
/** Returns the cached, unused memory of the thread's device to the system. */
void skf_empty_cache(void);
/** Waits for the work queued on the thread's device, and reports any fault in it. */
skf_status skf_synchronize(void);

SKF__END_DECLS

#endif
