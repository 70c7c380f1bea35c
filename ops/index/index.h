/* The attrs of the indexing ops, and the forms of them that other ops build on. */
#ifndef SKF_OPS_INDEX_INDEX_H
#define SKF_OPS_INDEX_INDEX_H

#include "ops/reduce/axes.h"

/* Of gather, index_select and embedding, whose inputs are the table and the index, and of scatter_add and index_add,
 * whose third is the source. */
typedef struct {
    int32_t axis;
    bool per_element; /* the index is not a vector of slices */
    bool skips;       /* the slice `skipped` passes no gradient */
    int64_t skipped;
    const char *who; /* the call to blame for a bad index, if not the op; static */
    skf_dims shape;  /* gather_backward: of the table */
    skf__order order;
} skf__index_attrs;

typedef struct {
    int64_t classes;
} skf__one_hot_attrs;

/* skf_gather() on behalf of another call. */
skf_tensor skf__gather(skf_tensor x, int axis, skf_tensor index, const char *who);
/* Adds `grad` into zeros that are like `table`. */
skf_tensor skf__gather_backward(skf_tensor grad, skf_tensor index, const skf__port *table,
                                const skf__index_attrs *attrs);

#endif
