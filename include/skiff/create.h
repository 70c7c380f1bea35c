/** @file
 * Tensors made from a rule, or over the caller's memory. */
#ifndef SKIFF_CREATE_H
#define SKIFF_CREATE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** start, start + step, ... short of stop. SKF_F32 unless told: ask for `.dtype = SKF_I64` to make indices. */
skf_tensor skf_arange_with(double start, double stop, double step, const skf_tensor_options *options);
/** `count` evenly spaced values from start to stop, both included. */
skf_tensor skf_linspace_with(double start, double stop, int64_t count, const skf_tensor_options *options);
/** A matrix with ones on its main diagonal and zeros elsewhere. */
skf_tensor skf_eye_with(int64_t rows, int64_t columns, const skf_tensor_options *options);
#define skf_arange(...) SKF__CALL3(skf_arange_with, skf_tensor_options, __VA_ARGS__, )
#define skf_linspace(...) SKF__CALL3(skf_linspace_with, skf_tensor_options, __VA_ARGS__, )
#define skf_eye(...) SKF__CALL2(skf_eye_with, skf_tensor_options, __VA_ARGS__, )

/** Options of skf_wrap(). */
typedef struct {
    SKF__HEADER;
    skf_dtype dtype;             /**< SKF_F32, or in skf_wrap() what the pointer tells, as in skf_from() */
    const char *device;          /**< where the memory is: "cpu", whatever the thread's device */
    bool requires_grad;          /**< makes a leaf */
    skf_dims strides;            /**< in elements, not negative; row-major */
    void (*release)(void *user); /**< called once nothing uses the memory any more, but not if skf_wrap() fails */
    void *user;                  /**< for `release` */
} skf_wrap_options;
/** A tensor over the caller's memory, without a copy: a write on either side shows on the other. The memory is aligned
 * for its dtype, and must outlive the tensor, its views and any graph that uses them. An op that needs it for a
 * gradient saves a copy. */
skf_tensor skf_wrap_with(void *data, skf_dims shape, const skf_wrap_options *options);
#define skf_wrap(...) SKF__TYPED_CALL(skf__wrap_typed, skf_wrap_options, __VA_ARGS__, )
/** @cond */
skf_tensor skf__wrap_typed(void *data, int type, skf_dims shape, const skf_wrap_options *options);
/** @endcond */

SKF__END_DECLS

#endif
