/** @file
 * Ops that take positions from a tensor of integers, or from a mask. A position past the end is SKF_EINVAL, and so is a
 * negative one except in skf_index() and skf_index_put(); on a GPU, the next call that waits for the device reports it.
 *
 * An op whose result's shape depends on values is said to read them: it waits for the device, and is SKF_EUNSUPPORTED
 * in a step that is being recorded for replay, or in an ONNX export if the values change with the input. */
#ifndef SKIFF_INDEX_H
#define SKIFF_INDEX_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** `out[i][j] = x[i][index[i][j]]` for axis 1, and likewise for any. `index` has x's rank, and is no longer than x
 * along the other axes. */
skf_tensor skf_gather(skf_tensor x, int axis, skf_tensor index);
/** A copy of x after `x[i][index[i][j]] += source[i][j]` for axis 1, and likewise for any. `index` is as in
 * skf_gather(), and no longer than `source` along any axis. */
skf_tensor skf_scatter_add(skf_tensor x, int axis, skf_tensor index, skf_tensor source);
/** A copy of x after `x[i][index[i][j]] = source[i][j]`, with the shapes of skf_scatter_add(). A `source` of rank 0
 * goes to every position. Where a position repeats, the last element wins, and it alone gets a gradient. */
skf_tensor skf_scatter(skf_tensor x, int axis, skf_tensor index, skf_tensor source);
/** The same in place. */
skf_status skf_scatter_(skf_tensor target, int axis, skf_tensor index, skf_tensor source);

/** How skf_scatter_reduce() combines the elements that meet at a position. */
typedef enum {
    SKF_SCATTER_SUM,  /**< their sum */
    SKF_SCATTER_PROD, /**< their product */
    SKF_SCATTER_MEAN, /**< their mean, rounded down for integers */
    SKF_SCATTER_AMAX, /**< the largest, or NaN if any is; a tie shares the gradient */
    SKF_SCATTER_AMIN  /**< the smallest, likewise */
} skf_scatter_reduction;
/** Options of skf_scatter_reduce(). */
typedef struct {
    SKF__HEADER;
    bool exclude_self; /**< x's element takes no part at a position that `index` names */
} skf_scatter_reduce_options;
/** skf_scatter_add() with another way to combine. */
skf_tensor skf_scatter_reduce_with(skf_tensor x, int axis, skf_tensor index, skf_tensor source,
                                   skf_scatter_reduction reduction, const skf_scatter_reduce_options *options);
#define skf_scatter_reduce(...) SKF__CALL5(skf_scatter_reduce_with, skf_scatter_reduce_options, __VA_ARGS__, )

/** The slices of x along an axis that the vector `index` lists. */
skf_tensor skf_index_select(skf_tensor x, int axis, skf_tensor index);
/** A copy of x with each slice of `source` along an axis added to the slice that the vector `index` lists. */
skf_tensor skf_index_add(skf_tensor x, int axis, skf_tensor index, skf_tensor source);

/** A literal list of tensors that is safe as a macro argument. In C++ it ends with its statement. */
#define SKF_TENSORS(...) SKF__LITERAL_TENSORS(__VA_ARGS__)
/** A copy of `x[indices[0], indices[1], ...]`, by PyTorch's rules. SKF_NONE stands for `:`, a skf_scalar() for one
 * position, and axes left over are kept whole. A negative position counts from the end. A SKF_BOOL mask covers as many
 * axes as it has, stands for the positions where it is true, and is read.
 *
 * The indices broadcast to one shape. That takes the place of their axes if no `:` lies between them, and otherwise
 * comes first. */
skf_tensor skf_index(skf_tensor x, const skf_tensor *indices, size_t count);
/** Options of skf_index_put(). */
typedef struct {
    SKF__HEADER;
    bool accumulate; /**< add to the elements, once for each time that they are named */
} skf_index_put_options;
/** A copy of x after `x[indices[0], indices[1], ...] = values`. `values` broadcasts to the shape that skf_index()
 * gives, and takes x's dtype. Where a position repeats, the last value wins, and it alone gets a gradient. A lone mask
 * with a single value is not read. */
skf_tensor skf_index_put_with(skf_tensor x, const skf_tensor *indices, size_t count, skf_tensor values,
                              const skf_index_put_options *options);
/** The same in place. A bad position leaves the target's values as they were. */
skf_status skf_index_put__with(skf_tensor target, const skf_tensor *indices, size_t count, skf_tensor values,
                               const skf_index_put_options *options);
#define skf_index_put(...) SKF__CALL4(skf_index_put_with, skf_index_put_options, __VA_ARGS__, )
#define skf_index_put_(...) SKF__CALL4(skf_index_put__with, skf_index_put_options, __VA_ARGS__, )

/** SKF_I64 [count, rank]: the position of each element that is not zero, in row-major order. It reads x. */
skf_tensor skf_nonzero(skf_tensor x);
/** The vector of x's elements where a SKF_BOOL mask is true, in row-major order. The two broadcast. It reads the mask.
 */
skf_tensor skf_masked_select(skf_tensor x, skf_tensor mask);
/** A copy of x in which the elements where the mask is true are the first ones of `source`, both in row-major order.
 * The mask broadcasts to x. */
skf_tensor skf_masked_scatter(skf_tensor x, skf_tensor mask, skf_tensor source);

/** Options of skf_repeat_interleave(). */
typedef struct {
    SKF__HEADER;
    int64_t output_size; /**< the sum of `repeats`; if it is given, they are not read */
} skf_repeat_interleave_options;
/** Repeats each slice along an axis where it stands: `a b` becomes `a a b b b`. `repeats` is a vector of integers with
 * a count for each slice, or a single count, and is read unless it is a skf_scalar(). */
skf_tensor skf_repeat_interleave_with(skf_tensor x, skf_tensor repeats, int axis,
                                      const skf_repeat_interleave_options *options);
#define skf_repeat_interleave(...) SKF__CALL3(skf_repeat_interleave_with, skf_repeat_interleave_options, __VA_ARGS__, )
/** A copy with the elements moved up along each of `axes` by its entry of `shifts`, and wrapped around. With no axes,
 * one shift moves them in row-major order. */
skf_tensor skf_roll(skf_tensor x, skf_dims shifts, skf_dims axes);

/** SKF_I64 [..., classes], with a one at each label and zeros elsewhere. */
skf_tensor skf_one_hot(skf_tensor labels, int64_t classes);

/** Options of skf_embedding(). */
typedef struct {
    SKF__HEADER;
    bool has_padding;      /**< row `padding_index` gets no gradient; implied where that is written */
    int64_t padding_index; /**< may count from the end */
} skf_embedding_options;
/** The rows of `weight` [rows, width] that `indices` [...] name, as [..., width]. */
skf_tensor skf_embedding_with(skf_tensor indices, skf_tensor weight, const skf_embedding_options *options);
#define skf_embedding(...) SKF__CALL2(skf_embedding_with, skf_embedding_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
