/* The attrs of the ops that rearrange axes. Each op's `infer` resolves the caller's values in place. */
#ifndef SKF_OPS_SHAPE_VIEW_H
#define SKF_OPS_SHAPE_VIEW_H

#include "core/shape.h"

/* permute, transpose and reorder take a skf_dims of axes, which ends up as a whole permutation. reshape and expand take
 * a skf_dims that stays as the caller gave it. */

/* flatten merges first..last. squeeze and unsqueeze use `first` alone. */
typedef struct {
    int32_t first, last;
} skf__axes_attrs;

/* narrow, slice and select: `length` positions from `start`, `step` apart. `stop` is slice's own, as it was given. */
typedef struct {
    int32_t axis;
    int64_t start, length, step, stop;
} skf__slice_attrs;

/* A slice's bound as Python reads it: from the end if negative, and within 0..size. */
static inline int64_t skf__clamp_position(int64_t position, int64_t size)
{
    return position < 0 ? skf__max(position + size, 0) : skf__min(position, size);
}

#endif
