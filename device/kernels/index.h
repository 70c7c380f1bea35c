/* The kernels that read or add to the positions that an index names along each line. */
#ifndef SKF_DEVICE_KERNELS_INDEX_H
#define SKF_DEVICE_KERNELS_INDEX_H

#include "device/kernels/lines.h"

/* Pairs each element of a dense list [outer, count, inner] with one of a dense table. An index outside 0..length-1 is
 * SKF_EINVAL, and touches no memory. */
typedef struct {
    skf__lines table;
    int64_t count;        /* not zero */
    const int64_t *index; /* like the list if `per_element`, else [count] */
    bool per_element;
    int64_t skipped; /* an index that reads as zero and takes no additions, or -1 for none */
    const char *who; /* for the message; static */
} skf__indexing;

struct skf__gather_args {
    skf__indexing indexing;
    skf_dtype dtype; /* of both */
    const void *table;
    void *list;
};

/* Adds to what the table holds. On the CPU and under SKF__MODE_DETERMINISTIC, the sums are the same on every run. */
struct skf__scatter_add_args {
    skf__indexing indexing;
    skf_dtype dtype;       /* of the list */
    skf_dtype table_dtype; /* skf__compute_dtype(dtype), or SKF_F64 for any floating-point list */
    void *table;
    const void *list;
};

#endif
