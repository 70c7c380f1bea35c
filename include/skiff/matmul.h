/** @file
 * Matrix products, and the ops that are made of them. */
#ifndef SKIFF_MATMUL_H
#define SKIFF_MATMUL_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** The product of a [..., rows, depth] and b [..., depth, columns], whose leading axes broadcast. A vector counts as a
 * row on the left or a column on the right, and the result lacks that axis. Both have one dtype, which is not SKF_BOOL;
 * integers wrap around. */
skf_tensor skf_matmul(skf_tensor a, skf_tensor b);
/** x [..., in] times the transpose of weight [out, in], plus bias [out], which may be SKF_NONE. */
skf_tensor skf_linear(skf_tensor x, skf_tensor weight, skf_tensor bias);

/** Options of skf_attention_with(). */
typedef struct {
    SKF__HEADER;
    /** Broadcasts to [..., queries, keys]. SKF_BOOL is true where a query may attend to a key; a floating-point mask is
     * added to the scores, and is SKF_F64 only if q is. A number that a whole row has in common, even -1e9, changes
     * nothing; only -infinity excludes a key. */
    skf_tensor mask;
    double dropout; /**< the probability of dropping each weight, in 0..1; leave it zero for evaluation */
    double scale;   /**< of the scores: 1 / sqrt(width) */
    bool causal;    /**< query i attends to keys 0..i only; it combines with a mask */
    int64_t offset; /**< with `causal`: the keys that come before the first query, so that query i is at i + offset */
    int64_t window; /**< with `causal`: how many keys a query sees at most, ending with its own; no limit */
    /** [2, ..., earlier + keys, width], with the keys and then the values of earlier calls. k and v are written to its
     * end, and attention is over all of it, with `earlier` added to the offset. There are then no gradients. */
    skf_tensor cache;
} skf_attention_options;
/** Scaled dot-product attention, softmax(scale * q k^T + mask) v, for q [..., queries, width], k [..., keys, width] and
 * v [..., keys, value_width], whose leading axes broadcast. With four axes or more, k and v may have fewer heads than
 * q, each of which serves a run of its heads. A query that may attend to no key gives zeros. Memory is linear in the
 * lengths, unless the backward pass creates a graph or the mask requires a gradient. A result [batch, heads, queries,
 * value_width] has its heads side by side in memory, so a transpose and a reshape join them for free.
 */
skf_tensor skf_attention_with(skf_tensor q, skf_tensor k, skf_tensor v, const skf_attention_options *options);
#define skf_attention(...) SKF__CALL3(skf_attention_with, skf_attention_options, __VA_ARGS__, )

/** The rotary position embedding. `cosines` and `sines` are [..., pairs], and broadcast to x's leading axes. Along its
 * last axis, elements i and i + pairs turn together by angle i, and any beyond 2 * pairs stay. The result has x's
 * dtype. */
skf_tensor skf_rotary(skf_tensor x, skf_tensor cosines, skf_tensor sines);

SKF__END_DECLS

#endif
