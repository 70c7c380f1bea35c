/* Describes each op and backward rule that runs, for the op log and the profiler. */
#include "core/observe/op_log.h"

#include "core/names.h"
#include "core/observe/nan_check.h"
#include "skiff/debug.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_SHOWN = 8 };

void skf__note(skf__notes *notes, const char *format, ...)
{
    const size_t room = sizeof notes->text - notes->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(notes->text + notes->length, room, format, arguments);
    va_end(arguments);
    if (length > 0)
        notes->length += (size_t)length < room ? (size_t)length : room - 1;
}

void skf__append_kernel(skf__thread *self, const char *name, bool is_variant)
{
    skf__notes *notes = self->kernel_notes;
    skf__note(notes, "%s%s", notes->length == 0 ? "" : is_variant ? "/" : ", ", name);
}

static const char *layout_name(const skf__tensor *t)
{
    if (t->row_major)
        return "row-major";
    if (skf__is_in_order(t, skf__channels_last(t->shape.rank)))
        return "channels-last";
    return skf__is_dense(t) ? "permuted" : "strided";
}

/* Accepts NULL. */
static void note_tensor(skf__notes *notes, const skf__tensor *t)
{
    if (!t)
        skf__note(notes, "none");
    else if (t->is_scalar)
        skf__note(notes, "scalar");
    else
        skf__note(notes, "%s%s%s%s%s%s%s", skf__dtype_name(t->dtype), SKF__DIMS_TEXT(&t->shape),
                  t->row_major ? "" : " ", t->row_major ? "" : layout_name(t), t->device->is_host ? "" : " ",
                  t->device->is_host ? "" : t->device->name, skf__is_deferred(t) ? " deferred" : "");
}

void skf__note_tensors(skf__notes *notes, skf__tensor *const *tensors, int32_t count)
{
    while (count > 1 && !tensors[count - 1])
        count--;
    for (int32_t i = 0; i < count && i < MOST_SHOWN; i++) {
        skf__note(notes, i ? ", " : "");
        note_tensor(notes, tensors[i]);
    }
    if (count > MOST_SHOWN)
        skf__note(notes, " and %d more", count - MOST_SHOWN);
}

static void clear(skf__notes *notes)
{
    notes->length = 0;
    notes->text[0] = '\0';
}

static void begin(skf__observation *o, const char *kind, const char *name, skf__device *device)
{
    skf__thread *self = skf__self();
    o->outer = self->observation;
    o->span = skf__span_begin(kind, name, device);
    o->described = o->span || self->modes.log_level > 0;
    o->suspect = NULL;
    o->casts = self->casts;
    o->relayouts = self->relayouts;
    o->outer_kernels = self->kernel_notes;
    clear(&o->operands);
    clear(&o->changes);
    clear(&o->kernels);
    self->observation = o;
    self->kernel_notes = o->described ? &o->kernels : NULL;
}

static void note_count(skf__notes *notes, int64_t count, const char *what)
{
    if (count > 0)
        skf__note(notes, "; %" PRId64 " %s%s", count, what, count == 1 ? "" : "s");
}

/* Logs it, and closes its span. `module` may be NULL. */
static void end(skf__observation *o, const char *prefix, const char *name, const char *module, bool ok)
{
    skf__thread *self = skf__self();
    self->observation = o->outer;
    self->kernel_notes = o->outer_kernels;
    if (!o->described)
        return;
    if (self->kernel_notes && o->kernels.length)
        skf__append_kernel(self, o->kernels.text, false);
    note_count(&o->changes, self->casts - o->casts, "cast");
    note_count(&o->changes, self->relayouts - o->relayouts, "reorder");
    if (o->kernels.length)
        skf__note(&o->changes, "; kernels: %s", o->kernels.text);
    const bool named = module && *module;
    char line[4 * sizeof o->operands.text];
    if (o->span) {
        snprintf(line, sizeof line, "%s%s%s%s", o->operands.text, named ? " in " : "", named ? module : "",
                 o->changes.text);
        skf__span_close(o->span, line);
    }
    int depth = 0;
    for (const skf__observation *outer = o->outer; outer; outer = outer->outer)
        depth++;
    const int32_t level = self->modes.log_level;
    if (level == 3 || (level > 0 && depth == 0))
        fprintf(stderr, "skiff: %*s%s%s%s%s%s%s%s\n", 2 * depth, "", prefix, name, o->operands.text,
                named ? " in " : "", named ? module : "", level > 1 ? o->changes.text : "", ok ? "" : "; failed");
}

bool skf__observe_op_begin(skf__observation *o, const skf__call *call, bool in_place)
{
    begin(o, "op", call->op->name, call->device);
    o->in_place = in_place;
    o->in_target = 0;
    if (o->described) {
        skf__note(&o->operands, "(");
        skf__note_tensors(&o->operands, call->inputs, call->input_count);
        skf__note(&o->operands, ")");
        for (int32_t i = 0; i < call->input_count && i < SKF__MAX_SAVED_INPUTS; i++) {
            o->given[i].dtype = call->inputs[i] ? call->inputs[i]->dtype : SKF_DEFAULT_DTYPE;
            o->given[i].layout = call->inputs[i] ? layout_name(call->inputs[i]) : NULL;
        }
    }
    return !(in_place && call->flags & SKF__MODE_CHECK_FINITE) || skf__find_nonfinite(call->inputs[0], &o->in_target);
}

static void note_results(skf__observation *o, const skf__call *call)
{
    skf__note(&o->operands, " -> ");
    skf__note_tensors(&o->operands, call->outputs, call->output_count);
    for (int32_t i = 0; i < call->input_count && i < SKF__MAX_SAVED_INPUTS; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && t->dtype != o->given[i].dtype)
            skf__note(&o->changes, "; input %d cast to %s", i, skf__dtype_name(t->dtype));
        if (t && strcmp(layout_name(t), o->given[i].layout) != 0)
            skf__note(&o->changes, "; input %d reordered to %s", i, layout_name(t));
    }
}

bool skf__observe_op_end(skf__observation *o, const skf__call *call, bool ok)
{
    if (ok && o->described)
        note_results(o, call);
    const bool computes = call->op->layout != SKF__LAYOUT_VIEW || call->op->is_custom;
    ok = ok && (!(call->flags & SKF__MODE_CHECK_FINITE) || !computes || skf__check_outputs(o, call));
    end(o, "", call->op->name, skf__self()->modes.module, ok);
    return ok;
}

void skf__observe_deferred_begin(skf__observation *o, const char *ops, bool several, skf__device *device)
{
    o->name = several ? skf__intern(ops) : ops;
    o->several = several;
    begin(o, several ? "program" : "deferred", o->name, device);
}

void skf__observe_deferred_end(skf__observation *o)
{
    end(o, o->several ? "program " : "deferred ", o->name, NULL, true);
}

static void note_grads(skf__notes *notes, const skf__node_grads *node)
{
    for (int32_t i = 0, shown = 0; i < node->count; i++) {
        if (node->grads[i]) {
            skf__note(notes, shown++ ? ", " : "");
            note_tensor(notes, node->grads[i]);
        }
    }
}

void skf__observe_rule_begin(skf__observation *o, const skf__node_grads *given, skf__device *device)
{
    begin(o, "backward", given->op->name, device);
    if (o->described) {
        skf__note(&o->operands, "(");
        note_grads(&o->operands, given);
        skf__note(&o->operands, ")");
    }
}

bool skf__observe_rule_end(skf__observation *o, const skf__node_grads *sent, bool ok, const char *who)
{
    if (ok && o->described) {
        skf__note(&o->operands, " -> ");
        note_grads(&o->operands, sent);
    }
    ok = ok && (!skf__mode(SKF__MODE_CHECK_FINITE) || skf__check_sent(o, sent, who));
    end(o, "backward of ", sent->op->name, sent->module, ok);
    return ok;
}

skf_status skf_set_log(int level)
{
    if (level < 0 || level > 3)
        return skf__status(skf__fail(SKF_EINVAL, "set_log", "the level is %d, but must be 0 to 3", level));
    skf__change_modes()->log_level = level;
    skf__set_mode(SKF__MODE_LOG, level > 0);
    return SKF_OK;
}
