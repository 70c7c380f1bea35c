/* The table of all ops, for autocast's lists and for tests that must cover every one. */
#ifndef SKF_OPS_DISPATCH_TABLE_H
#define SKF_OPS_DISPATCH_TABLE_H

#include "core/op.h"

/* Each op file ends with `const skf__op *const skf__ops_FAMILY[] = {..., NULL};` and has a line here. */
#define SKF__OP_FAMILIES(X) \
    X(activation)           \
    X(arithmetic)           \
    X(attention)            \
    X(bitwise)              \
    X(channel_norm)         \
    X(class_loss)           \
    X(compare)              \
    X(compressed)           \
    X(conv)                 \
    X(convert)              \
    X(ctc_loss)             \
    X(cumsum)               \
    X(dropout)              \
    X(einsum)               \
    X(generate)             \
    X(grid_sample)          \
    X(head_loss)            \
    X(in_place)             \
    X(index)                \
    X(indexed)              \
    X(join)                 \
    X(layer_norm)           \
    X(loss)                 \
    X(maths)                \
    X(matmul)               \
    X(nms)                  \
    X(nonzero)              \
    X(pad)                  \
    X(pixel_shuffle)        \
    X(rearrange)            \
    X(pool)                 \
    X(quantize)             \
    X(random)               \
    X(reduce)               \
    X(repeat)               \
    X(reshape)              \
    X(roi_align)            \
    X(roll)                 \
    X(scatter)              \
    X(search)               \
    X(softmax)              \
    X(solve)                \
    X(statistics)           \
    X(topk)                 \
    X(upsample)             \
    X(view)

#define SKF__DECLARE_FAMILY(family) extern const skf__op *const skf__ops_##family[];
SKF__OP_FAMILIES(SKF__DECLARE_FAMILY)
#undef SKF__DECLARE_FAMILY

/* The op at this position, or NULL past the end. */
const skf__op *skf__op_at(size_t index);

#endif
