/* The history of writes to views. Such a write is recorded on the base, as an op that replaces a window of it, and a
 * view whose base has a newer history becomes a read of its window when it is next used. */
#ifndef SKF_OPS_SHAPE_VIEW_HISTORY_H
#define SKF_OPS_SHAPE_VIEW_HISTORY_H

#include "autograd/node.h"

/* The attrs of view_read, whose input is the base, and of view_write, whose second is the window's new value. */
typedef struct {
    skf_dims base_shape, shape;
    int64_t base_strides[SKF_MAX_RANK], strides[SKF_MAX_RANK];
    int64_t offset; /* from the base's first element */
} skf__view_geometry;

/* Where a value lies in the graph and in a trace. */
typedef struct {
    skf__edge edge; /* a reference, if it has a node */
    uint32_t trace;
} skf__graph_place;

/* Who has to know of a write. */
typedef struct {
    bool recorded, traced;
} skf__tracking;

/* The place of an op's output, without running the op: `result` has that value, or is about to be given it. */
bool skf__place_of_call(const skf__op *op, skf__tensor **inputs, int32_t count, void *attrs, const skf__tensor *result,
                        skf__tracking tracking, skf__graph_place *place);
/* The place that a view's base will have once `value` has been written to the view. */
bool skf__place_after_write(const skf__tensor *view, skf_tensor value, skf__tracking tracking, skf__graph_place *place);
/* Moves a tensor that has been written to that place, taking over the reference, and has its views follow. */
void skf__move_to_place(skf__tensor *t, skf__graph_place place);

#endif
