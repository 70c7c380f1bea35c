/** @file
 * Ops that rearrange axes without moving elements. A view shares its base's storage: a write to one shows in both. */
#ifndef SKIFF_VIEWS_H
#define SKIFF_VIEWS_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** The same elements in another shape, of which one entry may be -1. Behaves as a copy, but shares bytes where strides
 * allow, until either side is written. So do the next four. Except after skf_clone(), a write to the result that
 * nothing reads is SKF_EINVAL when the result is freed: skf_view() is the way to write to x. */
skf_tensor skf_reshape(skf_tensor x, skf_dims shape);
/** Merges axes `first` to `last` into one. */
skf_tensor skf_flatten(skf_tensor x, int first, int last);
/** A differentiable copy. */
skf_tensor skf_clone(skf_tensor x);
/** x in row-major memory order. */
skf_tensor skf_contiguous(skf_tensor x);
/** x with its axes in memory in the given order, outermost first: {0, 2, 3, 1} is channels-last. */
skf_tensor skf_reorder(skf_tensor x, skf_dims order);

/** A view in another shape, of which one entry may be -1. SKF_ESHAPE if it would merge axes that do not continue one
 * another in memory, as after a transpose or in a channels-last tensor. */
skf_tensor skf_view(skf_tensor x, skf_dims shape);
/** A view whose axis i is x's axis `axes.dim[i]`. */
skf_tensor skf_permute(skf_tensor x, skf_dims axes);
/** A view with two axes swapped. */
skf_tensor skf_transpose(skf_tensor x, int a, int b);
/** A view without an axis of length 1. An axis of another length stays. */
skf_tensor skf_squeeze(skf_tensor x, int axis);
/** A view with a new axis of length 1 at this position of the result. */
skf_tensor skf_unsqueeze(skf_tensor x, int axis);
/** A view that repeats axes of length 1, and adds axes in front. -1 keeps a length. */
skf_tensor skf_expand(skf_tensor x, skf_dims shape);
/** A view of `length` positions along an axis. A negative start counts from the end. */
skf_tensor skf_narrow(skf_tensor x, int axis, int64_t start, int64_t length);
/** A view of `x[start:stop:step]` along an axis, with Python's clamping. The step is positive. */
skf_tensor skf_slice(skf_tensor x, int axis, int64_t start, int64_t stop, int64_t step);
/** A view of one position along an axis, without that axis. */
skf_tensor skf_select(skf_tensor x, int axis, int64_t index);

SKF__END_DECLS

#endif
