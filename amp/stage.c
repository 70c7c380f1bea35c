/* Chooses the dtype that an op runs in. */
#include "amp/amp.h"

static skf__amp_class class_of(const skf__op *op, const skf__amp_lists *lists)
{
    for (size_t i = 0; lists && i < lists->allowed + lists->blocked; i++)
        if (lists->ops[i] == op)
            return i < lists->allowed ? SKF__AMP_ALLOW : SKF__AMP_BLOCK;
    return op->amp;
}

bool skf__amp_casts(const skf__call *call, int32_t input)
{
    const skf__tensor *t = call->inputs[input];
    return t && !t->is_scalar && (t->dtype == SKF_F32 || skf__is_low(t->dtype)) &&
           (input == 0 || call->op->amp != SKF__AMP_NORM) &&
           !(input < SKF__MAX_SAVED_INPUTS && call->op->uncast & SKF__IN(input));
}

skf_dtype skf__amp_dtype(const skf__call *call, const skf__modes *modes)
{
    if (call->op->amp == SKF__AMP_NONE)
        return SKF_DEFAULT_DTYPE;
    skf_dtype widest = SKF_DEFAULT_DTYPE;
    for (int32_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i] && call->inputs[i]->dtype == SKF_F64)
            return SKF_DEFAULT_DTYPE;
        if (skf__amp_casts(call, i))
            widest = skf__promote(widest, call->inputs[i]->dtype);
    }
    if (widest == SKF_DEFAULT_DTYPE)
        return widest;
    const skf__amp_class list = class_of(call->op, modes->amp_lists);
    if (list == SKF__AMP_ALLOW || list == SKF__AMP_BLOCK)
        return list == SKF__AMP_ALLOW ? modes->amp_dtype : SKF_F32;
    return modes->amp_level == SKF_AMP_O1 ? widest : modes->amp_level == SKF_AMP_O2 ? modes->amp_dtype : SKF_F32;
}
