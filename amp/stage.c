/* Chooses the dtype that an op runs in, and casts its inputs to it. */
#include "amp/amp.h"

static skf__amp_class class_of(const skf__op *op, const skf__amp_lists *lists)
{
    for (size_t i = 0; lists && i < lists->allowed + lists->blocked; i++)
        if (lists->ops[i] == op)
            return i < lists->allowed ? SKF__AMP_ALLOW : SKF__AMP_BLOCK;
    return op->amp;
}

static bool is_castable(const skf__call *call, int32_t input)
{
    const skf__tensor *t = call->inputs[input];
    return t && !t->is_scalar && (t->dtype == SKF_F32 || skf__is_low(t->dtype)) &&
           (input == 0 || call->op->amp != SKF__AMP_NORM) &&
           !(input < SKF__MAX_SAVED_INPUTS && call->op->uncast & SKF__IN(input));
}

/* SKF_DEFAULT_DTYPE leaves the inputs as they are. */
static skf_dtype choose_dtype(const skf__call *call, const skf__modes *modes)
{
    if (call->op->amp == SKF__AMP_NONE)
        return SKF_DEFAULT_DTYPE;
    skf_dtype widest = SKF_DEFAULT_DTYPE;
    for (int32_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i] && call->inputs[i]->dtype == SKF_F64)
            return SKF_DEFAULT_DTYPE;
        if (is_castable(call, i))
            widest = skf__promote(widest, call->inputs[i]->dtype);
    }
    if (widest == SKF_DEFAULT_DTYPE)
        return widest;
    const skf__amp_class list = class_of(call->op, modes->amp_lists);
    if (list == SKF__AMP_ALLOW || list == SKF__AMP_BLOCK)
        return list == SKF__AMP_ALLOW ? modes->amp_dtype : SKF_F32;
    return modes->amp_level == SKF_AMP_O1 ? widest : modes->amp_level == SKF_AMP_O2 ? modes->amp_dtype : SKF_F32;
}

bool skf__amp_stage(skf__dispatching *d)
{
    const skf__call *call = &d->call;
    const skf_dtype dtype = choose_dtype(call, &d->thread->modes);
    d->widens = dtype == SKF_F32 && call->op->reads_low && call->op->kernel;
    if (dtype == SKF_DEFAULT_DTYPE || d->widens)
        return true;
    for (int32_t i = 0; i < call->input_count; i++) {
        if (!is_castable(call, i) || call->inputs[i]->dtype == dtype)
            continue;
        const bool cached = skf__amp_caches(call->inputs[i], dtype);
        if (!skf__open_call_scope(d) ||
            !skf__replace_input(d, i, (cached ? skf__cast_from_cache : skf__cast)(d->handles[i], dtype)))
            return false;
    }
    return true;
}

skf_dtype skf__o2_dtype(skf_dtype own, skf_dtype low, bool keeps_f32)
{
    return !skf__is_float(own) || own == SKF_F64 ? own : keeps_f32 ? SKF_F32 : low;
}
