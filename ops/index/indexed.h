/* The ops that exchange a list with the cells of a table that positions name, which indexing and scatters are made of.
 */
#ifndef SKF_OPS_INDEX_INDEXED_H
#define SKF_OPS_INDEX_INDEXED_H

#include "device/kernels/indexed.h"
#include "ops/index/index.h"

/* The inputs are the table, the positions and, for a write, values that broadcast to the list. A position numbers the
 * cells of `axes` in row-major order. The list has the table's other axes, with those of the positions after `leading`
 * of them; or, if `per_element`, just the shape of the positions. */
typedef struct {
    skf__exchange exchange;
    skf__axis_set axes;
    int32_t leading;
    bool per_element;
    bool exclude_self; /* of an extreme: the table's own element is only a stand-in wherever a position names it */
} skf__indexed_attrs;

/* The first gives the list. The others give the table after SKF__PUT, or after SKF__ADD at one line of
 * positions. */
extern const skf__op skf__op_index, skf__op_index_put, skf__op_scatter;
/* For further ops that write. */
bool skf__infer_indexed_write(skf__call *call);
bool skf__indexed_write_kernel(skf__call *call);

/* Values to write to x. A skf_scalar() gets x's dtype and device, if that holds it. */
skf_tensor skf__values_for(const skf__tensor *x, skf_tensor values, const char *who);
/* The SKF_I64 vector of the row-major numbers of a SKF_BOOL mask's true elements, which it reads. */
skf_tensor skf__true_positions(skf_tensor mask, const char *who);
/* Comes before an op reads t to find the shape of its result. False after an error. */
bool skf__may_read(const skf__tensor *t, const char *who);

/* Whether a check can look at t's values at no risk: nothing waits, and nothing will run again on other values. */
static inline bool skf__can_look(const skf__tensor *t)
{
    return t->device->is_host && !skf__mode(SKF__MODE_TRACE | SKF__MODE_SEGMENT);
}

#endif
