/* The attrs of the attention op, whose inputs are q, k, v and an optional mask. Output 1 is for backward. */
#ifndef SKF_OPS_NN_ATTENTION_H
#define SKF_OPS_NN_ATTENTION_H

#include "core/op.h"
#include "core/thread.h"

typedef struct {
    double scale, dropout; /* defaults are resolved */
    skf__random draw;      /* if dropout is not zero */
    bool causal;
    int64_t offset,
        window; /* zero without `causal`, off the host and in a trace, where k and v have no groups either */
} skf__attention_attrs;

extern const skf__op skf__rotary_op;

/* Dispatches the op, and leaves its second output in the scope. */
skf_tensor skf__attend(skf_tensor q, skf_tensor k, skf_tensor v, skf_tensor mask, skf__attention_attrs attrs);
/* Checks the shapes of the inputs, of which the mask may be NULL. */
bool skf__check_attention(const skf__tensor *const inputs[4]);
/* The heads of q that share each head of k and v, or 1 if their heads are not grouped. */
int64_t skf__head_group(const skf_dims *q, const skf_dims *k, const skf_dims *v);
/* [..., heads, rows, columns] as [..., heads / group, group, rows, columns]. */
skf_tensor skf__split_heads(skf_tensor t, int64_t group);
/* SKF_BOOL [queries, keys], true where a causal query sees a key. */
skf_tensor skf__causal_mask(skf_tensor q, skf_tensor k, const skf__attention_attrs *attrs);

#endif
