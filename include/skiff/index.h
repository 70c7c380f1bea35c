/** @file
 * Ops that take positions from a tensor of integers. A position that is negative or past the end is SKF_EINVAL; on a
 * GPU, the next call that waits for the device reports it. */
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
/** The slices of x along an axis that the vector `index` lists. */
skf_tensor skf_index_select(skf_tensor x, int axis, skf_tensor index);
/** A copy of x with each slice of `source` along an axis added to the slice that the vector `index` lists. */
skf_tensor skf_index_add(skf_tensor x, int axis, skf_tensor index, skf_tensor source);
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
