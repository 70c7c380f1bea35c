/* The attrs of the indexing ops, and the forms of them that other ops build on. */
#ifndef SKF_OPS_INDEX_INDEX_H
#define SKF_OPS_INDEX_INDEX_H

#include "ops/reduce/axes.h"

/* Of gather, index_select and embedding, whose inputs are the table and the index, and of scatter_add and index_add,
 * whose third is the source. */
typedef struct {
    int32_t axis;
    bool per_element; /* the index is not a vector of slices */
    bool distinct;    /* no line of it names a position twice */
    bool skips;       /* the slice `skipped` passes no gradient */
    int64_t skipped;
    const char *who; /* the call to blame for a bad index, if not the op; static */
    skf_dims shape;  /* gather_backward: of the table */
    skf__order order;
} skf__index_attrs;

typedef struct {
    int64_t classes;
} skf__one_hot_attrs;

/* Checks the shape of an index that names an element of `table` for each of its own. */
bool skf__check_per_element(const skf_dims *table, const skf__tensor *index, int32_t axis, const char *who);
/* Whether such an index is one line, expanded over the other axes, and a dense SKF_I64 copy of its first line. */
bool skf__repeats_one_line(const skf__tensor *index, int32_t axis);
skf__tensor *skf__first_line(const skf__tensor *index, int32_t axis);
/* The dtype in which to add terms at these dense positions, which are one line. */
skf_dtype skf__sum_dtype(skf_dtype dtype, const skf__tensor *positions);

/* skf_gather() on behalf of another call. */
skf_tensor skf__gather(skf_tensor x, int axis, skf_tensor index, const char *who);
/* Adds `grad` into zeros that are like `table`. */
skf_tensor skf__gather_backward(skf_tensor grad, skf_tensor index, const skf__port *table,
                                const skf__index_attrs *attrs);

#endif
