/** @file
 * Sorting, and searching what is sorted. NaN is larger than every number, and the two zeros are equal. */
#ifndef SKIFF_SORT_H
#define SKIFF_SORT_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of skf_sort() and skf_argsort(). */
typedef struct {
    SKF__HEADER;
    bool descending;     /**< the largest comes first */
    skf_tensor *indices; /**< receives the SKF_I64 position that each element had */
} skf_sort_options;
/** The elements in rising order along an axis. It is stable: ties keep their order, in either direction. */
skf_tensor skf_sort_with(skf_tensor x, int axis, const skf_sort_options *options);
/** The positions that skf_sort() gives. */
skf_tensor skf_argsort_with(skf_tensor x, int axis, const skf_sort_options *options);
#define skf_sort(...) SKF__CALL2(skf_sort_with, skf_sort_options, __VA_ARGS__, )
#define skf_argsort(...) SKF__CALL2(skf_argsort_with, skf_sort_options, __VA_ARGS__, )

/** Options of skf_searchsorted(). */
typedef struct {
    SKF__HEADER;
    bool right;        /**< a value goes after the elements that equal it, not before */
    skf_tensor sorter; /**< the positions that put `sorted` in order, if it is not */
} skf_searchsorted_options;
/** For each of `values`, the SKF_I64 position at which it would go into the last axis of `sorted`, which rises. A
 * vector serves values of any shape; otherwise the two have the same shape but for the last axis. NaN goes to the end.
 */
skf_tensor skf_searchsorted_with(skf_tensor sorted, skf_tensor values, const skf_searchsorted_options *options);
#define skf_searchsorted(...) SKF__CALL2(skf_searchsorted_with, skf_searchsorted_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
