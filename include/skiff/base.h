/** @file
 * Errors and the host allocator: the conventions that every other header uses. */
#ifndef SKIFF_BASE_H
#define SKIFF_BASE_H

#include "options.h"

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
/** @endcond */

SKF__BEGIN_DECLS

/** The release of these headers. */
#define SKF_VERSION "0.1.0"
/** The release of the library that is loaded. */
const char *skf_version(void);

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
