/* Describes an op that has run, and checks its outputs for NaNs and infinities. */
#include "ops/dispatch/watch.h"

#include "core/observe/nan_check.h"

enum { MOST_SHOWN = 8 };

static void note_tensors(skf__notes *notes, skf__tensor *const *tensors, int32_t count)
{
    while (count > 1 && !tensors[count - 1])
        count--;
    for (int32_t i = 0; i < count && i < MOST_SHOWN; i++) {
        skf__note(notes, i ? ", " : "");
        skf__note_tensor(notes, tensors[i]);
    }
    if (count > MOST_SHOWN)
        skf__note(notes, " and %d more", count - MOST_SHOWN);
}

bool skf__op_watch_begin(skf__op_watch *w, const skf__call *call, bool in_place)
{
    skf__watch_begin(&w->watch, "op", call->op->name, call->device);
    w->in_place = in_place;
    w->in_target = 0;
    if (w->watch.described) {
        skf__note(&w->watch.operands, "(");
        note_tensors(&w->watch.operands, call->inputs, call->input_count);
        skf__note(&w->watch.operands, ")");
        for (int32_t i = 0; i < call->input_count && i < SKF__MAX_SAVED_INPUTS; i++) {
            w->given[i].dtype = call->inputs[i] ? call->inputs[i]->dtype : SKF_DEFAULT_DTYPE;
            w->given[i].layout = call->inputs[i] ? skf__layout_name(call->inputs[i]) : NULL;
        }
    }
    return !(in_place && call->flags & SKF__MODE_CHECK_FINITE) || skf__find_nonfinite(call->inputs[0], &w->in_target);
}

static void note_results(skf__op_watch *w, const skf__call *call)
{
    skf__note(&w->watch.operands, " -> ");
    note_tensors(&w->watch.operands, call->outputs, call->output_count);
    for (int32_t i = 0; i < call->input_count && i < SKF__MAX_SAVED_INPUTS; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && t->dtype != w->given[i].dtype)
            skf__note(&w->watch.changes, "; input %d cast to %s", i, skf__dtype_name(t->dtype));
        if (t && strcmp(skf__layout_name(t), w->given[i].layout) != 0)
            skf__note(&w->watch.changes, "; input %d reordered to %s", i, skf__layout_name(t));
    }
}

/* These write a constant of the caller's, or stand for an empty window, so their infinities are meant. */
static bool places_infinities(const skf__op *op)
{
    static const char *const prefixes[] = {"masked_fill", "pad", "clamp", "max_pool"};
    for (size_t i = 0; i < SKF__COUNT(prefixes) && !op->is_custom; i++)
        if (strncmp(op->name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* Any NaN is a fault. An infinity is one unless the op was handed it, as by a mask; only elementwise ops may change
 * its sign, so a loss that turns a masked logit into +inf is caught. */
static bool check_finite(const skf__op_watch *w, const skf__call *call)
{
    const skf__op *op = call->op;
    uint32_t found = 0, handed = w->in_target;
    for (int32_t i = 0; i < call->output_count; i++)
        if (!(i < SKF__MAX_SAVED_OUTPUTS && op->auxiliary & SKF__OUT(i)) &&
            !skf__find_nonfinite(call->outputs[i], &found))
            return false;
    for (int32_t i = w->in_place; found && i < call->input_count; i++)
        if (!skf__find_nonfinite(call->inputs[i], &handed))
            return false;
    if (places_infinities(op) || (handed & SKF__HAS_INFINITY && (op->formula || op->is_custom)))
        handed |= SKF__HAS_INFINITY;
    found &= SKF__HAS_NAN | ~handed;
    if (!found)
        return true;
    const char *suspect = w->watch.suspect, *module = skf__self()->modes.module;
    if (w->watch.outer) {
        /* A composite or a rule may mask what its parts make, so it is judged by its own results. */
        if (!w->watch.outer->suspect)
            w->watch.outer->suspect = suspect ? suspect : op->name;
        return true;
    }
    skf__notes text = {0};
    skf__note(&text, found & handed ? "was given %s" : "made %s", skf__nonfinite_name(found));
    if (module && *module)
        skf__note(&text, " in module %s", module);
    if (suspect)
        skf__note(&text, ", first in its %s", suspect);
    skf__note(&text, "; its inputs are ");
    note_tensors(&text, call->inputs, call->input_count);
    return skf__fail(SKF_ENONFINITE, op->name, "%s", text.text);
}

bool skf__op_watch_end(skf__op_watch *w, const skf__call *call, bool ok)
{
    if (ok && w->watch.described)
        note_results(w, call);
    const bool computes = call->op->layout != SKF__LAYOUT_VIEW || call->op->is_custom;
    ok = ok && (!(call->flags & SKF__MODE_CHECK_FINITE) || !computes || check_finite(w, call));
    skf__watch_end(&w->watch, "", call->op->name, skf__self()->modes.module, ok);
    return ok;
}
