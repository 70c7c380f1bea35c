/* What the op log, the profiler and the NaN check do around one op or one backward rule. */
#ifndef SKF_CORE_OBSERVE_OP_LOG_H
#define SKF_CORE_OBSERVE_OP_LOG_H

#include "core/observe/profile.h"
#include "core/op.h"

typedef struct skf__observation {
    struct skf__observation *outer;
    skf__span span;
    bool described;      /* the log or the profiler wants its notes */
    const char *suspect; /* the first op inside it that made a NaN or an infinity */
    int64_t casts, relayouts;
    skf__notes *outer_kernels;
    skf__notes operands, changes, kernels;
    /* Of deferred work: */
    const char *name;
    bool several;
    /* Of an op: */
    bool in_place;
    uint32_t in_target; /* what skf__find_nonfinite() saw in the tensor that it overwrites */
    struct {
        skf_dtype dtype;
        const char *layout;
    } given[SKF__MAX_SAVED_INPUTS];
} skf__observation;

/* For a call whose inputs are resolved. The end follows even if this fails, and returns `ok`, unless the op has made a
 * NaN or an infinity. */
bool skf__observe_op_begin(skf__observation *o, const skf__call *call, bool in_place);
bool skf__observe_op_end(skf__observation *o, const skf__call *call, bool ok);

/* The same for deferred work: one op, whose name is static, or a program of several. The caller notes the operands. */
void skf__observe_deferred_begin(skf__observation *o, const char *ops, bool several, skf__device *device);
void skf__observe_deferred_end(skf__observation *o);

/* The gradients that a grad node is given or sends on, one for each output or input. Any may be NULL. */
typedef struct {
    const skf__op *op;  /* NULL for a leaf */
    const char *module; /* may be NULL */
    skf__tensor *const *grads;
    int32_t count;
} skf__node_grads;
/* The same for a backward rule. */
void skf__observe_rule_begin(skf__observation *o, const skf__node_grads *given, skf__device *device);
bool skf__observe_rule_end(skf__observation *o, const skf__node_grads *sent, bool ok, const char *who);

/* "f32[8, 3, 4, 4] channels-last cuda:0, none", without the defaults. */
void skf__note_tensors(skf__notes *notes, skf__tensor *const *tensors, int32_t count);

#endif
