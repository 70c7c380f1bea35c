/** @file
 * Options, errors and the host allocator: the conventions that every other header uses. */
#ifndef SKIFF_BASE_H
#define SKIFF_BASE_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** @cond */
#ifdef __cplusplus
#define SKF__BEGIN_DECLS \
    extern "C" {         \
    _Pragma("GCC visibility push(default)")
#define SKF__END_DECLS            \
    _Pragma("GCC visibility pop") \
    }
#else
#define SKF__BEGIN_DECLS _Pragma("GCC visibility push(default)")
#define SKF__END_DECLS _Pragma("GCC visibility pop")
#endif

/* `skf_f(a, .name = value)` is a macro over the exported `skf_f_with(a, &options)`. NULL options and zero fields mean
 * "default". `struct_size` lets a later release append fields. An option given without its name lands on it, and a
 * size that no release has had is SKF_EINVAL. */
#define SKF__HEADER uint32_t reserved, struct_size
#define SKF__OPTIONS(type, ...) (&(type){.struct_size = sizeof(type), .reserved = 0, __VA_ARGS__})
#define SKF__CALL0(fn, type, ...) fn(SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL1(fn, type, a, ...) fn(a, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL2(fn, type, a, b, ...) fn(a, b, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL3(fn, type, a, b, c, ...) fn(a, b, c, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL4(fn, type, a, b, c, d, ...) fn(a, b, c, d, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL5(fn, type, a, b, c, d, e, ...) fn(a, b, c, d, e, SKF__OPTIONS(type, __VA_ARGS__))
#define SKF__CALL6(fn, type, a, b, c, d, e, f, ...) fn(a, b, c, d, e, f, SKF__OPTIONS(type, __VA_ARGS__))
/** @endcond */

SKF__BEGIN_DECLS

/** The release of these headers. */
#define SKF_VERSION "0.1.0"
/** The release of the library that is loaded. */
const char *skf_version(void);

/** Stands for zero in the rare option whose default is not zero. */
#define SKF_ZERO DBL_MIN

/** The first error on a thread sticks until it is cleared. A failed call returns a poisoned tensor, NULL, NaN,
 * INT64_MIN, false or the status, and passing that result on is safe. While an error is pending, no parameter, buffer,
 * gradient or file is written. Freeing always works. */
typedef enum {
    SKF_OK,
    SKF_EINVAL,      /**< a bad argument or option */
    SKF_ESHAPE,      /**< shapes that do not fit */
    SKF_EDTYPE,      /**< a dtype that the call does not take */
    SKF_EDEVICE,     /**< a missing or failing device, or operands on different ones */
    SKF_ESTALE,      /**< a handle whose scope has ended, or that was dropped */
    SKF_EGRAD,       /**< a gradient that cannot be computed */
    SKF_ENONFINITE,  /**< a NaN or infinity, found by skf_set_check_finite() */
    SKF_ENOMEM,      /**< out of memory */
    SKF_EIO,         /**< a failed read or write */
    SKF_EFORMAT,     /**< a damaged file */
    SKF_ELIMIT,      /**< past a stated limit */
    SKF_EUNSUPPORTED /**< valid, but not something skiff does */
} skf_status;

/** This thread's pending error, or SKF_OK. */
skf_status skf_error(void);
/** The pending error's message, or "". Valid until the error is cleared. */
const char *skf_error_message(void);
/** Forgets the pending error. Poisoned tensors stay poisoned. */
void skf_error_clear(void);
/** Replaces, for all threads, the default handler, which prints the message to stderr. NULL silences it. */
void skf_on_error(void (*handler)(skf_status status, const char *message, void *user), void *user);

/** Replaces malloc and free as the source of skiff's host memory; two NULLs restore them. `release` also receives
 * blocks that were allocated before the call, so call it first, or wrap the allocator that was in use. */
skf_status skf_set_allocator(void *(*allocate)(size_t bytes), void (*release)(void *block));

SKF__END_DECLS

#endif
