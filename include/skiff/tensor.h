/** @file
 * Tensor handles, the scopes that own them, and the ways in and out of host memory.
 *
 * Every returned handle is new, and belongs to the calling thread's innermost scope, unless its comment says
 * "borrowed". A thread's outermost scope lasts until the thread exits. Negative axes count from the end, everywhere. */
#ifndef SKIFF_TENSOR_H
#define SKIFF_TENSOR_H

#include "base.h"
#include "pointers.h"

SKF__BEGIN_DECLS

/** A handle to a tensor. Using it after its scope has ended is SKF_ESTALE. */
typedef struct {
    uint64_t id; /**< opaque */
} skf_tensor;
/** A region that owns the handles made, and the modes set, while it is innermost. */
typedef struct {
    uint64_t id; /**< opaque */
} skf_scope;
/** No tensor: an absent option or gradient. */
#ifdef __cplusplus
#define SKF_NONE (skf_tensor{0})
#else
#define SKF_NONE ((skf_tensor){0})
#endif

/** Opens a scope inside the current one. */
skf_scope skf_scope_begin(void);
/** Releases the scope's handles and restores its modes. Also ends scopes left open inside it. */
void skf_scope_end(skf_scope scope);
/** A new handle that the scope outside the innermost one owns. None and poison pass through, as in the next four. */
skf_tensor skf_escape(skf_tensor t);
/** A new handle that no scope owns. It may be used and dropped on any thread. */
skf_tensor skf_keep(skf_tensor t);
/** Releases a handle now. SKF_EINVAL for a borrowed one. */
void skf_drop(skf_tensor t);
/** Keeps t and drops the old `*kept`: for state that outlives a step. */
void skf_assign(skf_tensor *kept, skf_tensor t);
/** Whether t is SKF_NONE. False for poison. */
bool skf_is_none(skf_tensor t);

/** @cond */
void skf__scope_cleanup(skf_scope *scope);
#define SKF__PASTE(a, b) a##b
#define SKF__LOCAL(line) SKF__PASTE(skf__scope_, line)
/** @endcond */
/** `SKF_SCOPED;` opens a scope that ends with the enclosing block, however the block is left. */
#define SKF_SCOPED \
    __attribute__((cleanup(skf__scope_cleanup), unused)) skf_scope SKF__LOCAL(__LINE__) = skf_scope_begin()

/** The most axes that a tensor can have. */
#define SKF_MAX_RANK 8
/** A shape or a list of axes. A nonzero entry past `rank` is SKF_EINVAL. */
typedef struct {
    int64_t dim[SKF_MAX_RANK]; /**< the entries */
    int32_t rank;              /**< how many there are */
} skf_dims;
/** A literal skf_dims: `SKF_DIMS(2, 3)`. */
#define SKF_DIMS(...) SKF__LITERAL_DIMS(__VA_ARGS__)
/** Literal data that is safe as a macro argument. */
#define SKF_FLOATS(...) SKF__LITERAL_FLOATS(__VA_ARGS__)

/** Element types. SKF_BOOL is one byte, 0 or 1. */
typedef enum {
    SKF_DEFAULT_DTYPE, /**< in options: the call's own default */
    SKF_F32,
    SKF_F64,
    SKF_F16,
    SKF_BF16,
    SKF_I64,
    SKF_I32,
    SKF_I8,
    SKF_U8,
    SKF_BOOL
} skf_dtype;

/** The order of the caller's axes in convolutions, pools and norms, at any rank. It says nothing about memory. */
typedef enum { SKF_NCHW, SKF_NHWC } skf_data_format;
/** How convolutions and pools pad. SAME gives ceil(size / stride) outputs, with any extra cell at the end. */
typedef enum { SKF_PAD_EXPLICIT, SKF_PAD_SAME, SKF_PAD_VALID } skf_pad_mode;

/** Options of the calls that make a tensor. */
typedef struct {
    SKF__HEADER;
    skf_dtype dtype;    /**< SKF_F32; in skf_to, unchanged */
    const char *device; /**< the thread's device; in skf_to, unchanged */
    bool requires_grad; /**< in skf_to, true makes a new leaf of an untracked tensor and false changes nothing */
} skf_tensor_options;

/** Copies elements of the chosen dtype from host memory. The macro skf_from() also converts: given a pointer to
 * `float`, `double` or integers of 32 or 64 bits, or an array of such arrays, it takes their values. One that the dtype
 * cannot hold is SKF_EDTYPE, and so is an integer that the default of f32 would round. */
skf_tensor skf_from_with(const void *row_major, skf_dims shape, const skf_tensor_options *options);
/** A tensor filled with one value. A value that the dtype cannot hold is SKF_EDTYPE. */
skf_tensor skf_full_with(skf_dims shape, double value, const skf_tensor_options *options);
/** A tensor of zeros. */
skf_tensor skf_zeros_with(skf_dims shape, const skf_tensor_options *options);
/** A tensor of ones. */
skf_tensor skf_ones_with(skf_dims shape, const skf_tensor_options *options);
/** t in another dtype or on another device; differentiable. With nothing to change, a new handle to t itself. */
skf_tensor skf_to_with(skf_tensor t, const skf_tensor_options *options);
#define skf_from(...) SKF__TYPED_CALL(skf__from_typed, skf_tensor_options, __VA_ARGS__, )
#define skf_full(...) SKF__CALL2(skf_full_with, skf_tensor_options, __VA_ARGS__, )
#define skf_zeros(...) SKF__CALL1(skf_zeros_with, skf_tensor_options, __VA_ARGS__, )
#define skf_ones(...) SKF__CALL1(skf_ones_with, skf_tensor_options, __VA_ARGS__, )
#define skf_to(...) SKF__CALL1(skf_to_with, skf_tensor_options, __VA_ARGS__, )
/** A tensor of one value with t's shape, dtype, device and memory order. */
skf_tensor skf_full_like(skf_tensor t, double value);
/** A number that takes the device and dtype of the operand it meets. Its C type decides what becomes of integers:
 * `skf_scalar(2)` keeps them integer, and `skf_scalar(2.0)` makes them f32. Alone it is f32. */
skf_tensor skf_scalar(double value);
/** What skf_scalar() calls for an integer, which it keeps exact. */
skf_tensor skf_scalar_integer(int64_t value);
/** Restarts this thread's random stream, on every device. */
void skf_seed(uint64_t seed);

/** t's logical shape. */
skf_dims skf_shape(skf_tensor t);
/** The length of one axis. */
int64_t skf_size(skf_tensor t, int axis);
/** The number of elements. */
int64_t skf_numel(skf_tensor t);
/** t's element type. */
skf_dtype skf_dtype_of(skf_tensor t);
/** "cpu" or "cuda:N", valid for the life of the process. */
const char *skf_device_of(skf_tensor t);
/** The distance in elements between neighbours along each axis. */
skf_dims skf_strides(skf_tensor t);
/** The value of a tensor with one element. Waits for the device. */
double skf_item(skf_tensor t);
/** Copies t to host memory in logical order. `bytes` must be its exact size there. The values convert to the type of a
 * pointer that tells one, as in skf_from(), and otherwise stay in t's dtype. */
skf_status skf_read(skf_tensor t, void *row_major, size_t bytes);
/** Prints shape, dtype, device and values to stdout. Long axes are abridged. */
void skf_print(skf_tensor t);

/** @cond */
skf_tensor skf__from_typed(const void *row_major, int type, skf_dims shape, const skf_tensor_options *options);
skf_status skf__read_typed(void *row_major, int type, skf_tensor t, size_t bytes);
static inline skf_tensor skf__scalar_unsigned(uint64_t value)
{
    return value <= INT64_MAX ? skf_scalar_integer((int64_t)value) : skf_scalar((double)value);
}

SKF__END_DECLS

#ifdef __cplusplus
#include "cxx_values.h"
#else
#define SKF__LITERAL_DIMS(...) \
    ((skf_dims){{__VA_ARGS__}, (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))})
#define SKF__LITERAL_FLOATS(...) ((const float[]){__VA_ARGS__})
#define SKF__LITERAL_TENSORS(...) ((const skf_tensor[]){__VA_ARGS__})
#define SKF__LIST_CALL(fn, type, ...) fn((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type))
/* clang-format off */
#define skf_scalar(...) \
    _Generic((__VA_ARGS__) + 0LL, long long: skf_scalar_integer, unsigned long long: skf__scalar_unsigned, \
             default: skf_scalar)(__VA_ARGS__)
/* clang-format on */
#define skf_read(t, row_major, ...) SKF__TYPED(skf__read_typed, row_major, t, __VA_ARGS__)
#endif
/** @endcond */

#endif
