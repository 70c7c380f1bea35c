/* The op log, and the descriptions of ops that it shares with the profiler. */
#include "core/observe/op_log.h"

#include "skiff/debug.h"

#include <inttypes.h>
#include <stdio.h>

const char *skf__layout_name(const skf__tensor *t)
{
    if (t->row_major)
        return "row-major";
    if (skf__is_in_order(t, skf__channels_last(t->shape.rank)))
        return "channels-last";
    return skf__is_dense(t) ? "permuted" : "strided";
}

void skf__note_tensor(skf__notes *notes, const skf__tensor *t)
{
    if (!t)
        skf__note(notes, "none");
    else if (t->is_scalar)
        skf__note(notes, "scalar");
    else
        skf__note(notes, "%s%s%s%s%s%s%s", skf__dtype_name(t->dtype), SKF__DIMS_TEXT(&t->shape),
                  t->row_major ? "" : " ", t->row_major ? "" : skf__layout_name(t), t->device->is_host ? "" : " ",
                  t->device->is_host ? "" : t->device->name, skf__is_deferred(t) ? " deferred" : "");
}

static void clear(skf__notes *notes)
{
    notes->length = 0;
    notes->text[0] = '\0';
}

void skf__watch_begin(skf__watch *watch, const char *kind, const char *name, skf__device *device)
{
    skf__thread *self = skf__self();
    watch->outer = self->watch;
    watch->span = skf__span_begin(kind, name, device);
    watch->described = watch->span || self->modes.log_level > 0;
    watch->suspect = NULL;
    watch->casts = self->casts;
    watch->relayouts = self->relayouts;
    watch->outer_kernels = self->kernel_notes;
    clear(&watch->operands);
    clear(&watch->changes);
    clear(&watch->kernels);
    self->watch = watch;
    self->kernel_notes = watch->described ? &watch->kernels : NULL;
}

static void note_count(skf__notes *notes, int64_t count, const char *what)
{
    if (count > 0)
        skf__note(notes, "; %" PRId64 " %s%s", count, what, count == 1 ? "" : "s");
}

void skf__watch_end(skf__watch *watch, const char *prefix, const char *name, const char *module, bool ok)
{
    skf__thread *self = skf__self();
    self->watch = watch->outer;
    self->kernel_notes = watch->outer_kernels;
    if (!watch->described)
        return;
    if (self->kernel_notes && watch->kernels.length)
        skf__append_kernel(self, watch->kernels.text, false);
    note_count(&watch->changes, self->casts - watch->casts, "cast");
    note_count(&watch->changes, self->relayouts - watch->relayouts, "reorder");
    if (watch->kernels.length)
        skf__note(&watch->changes, "; kernels: %s", watch->kernels.text);
    const bool named = module && *module;
    char line[4 * sizeof watch->operands.text];
    if (watch->span) {
        snprintf(line, sizeof line, "%s%s%s%s", watch->operands.text, named ? " in " : "", named ? module : "",
                 watch->changes.text);
        skf__span_close(watch->span, line);
    }
    int depth = 0;
    for (const skf__watch *outer = watch->outer; outer; outer = outer->outer)
        depth++;
    const int32_t level = self->modes.log_level;
    if (level == 3 || (level > 0 && depth == 0))
        fprintf(stderr, "skiff: %*s%s%s%s%s%s%s%s\n", 2 * depth, "", prefix, name, watch->operands.text,
                named ? " in " : "", named ? module : "", level > 1 ? watch->changes.text : "", ok ? "" : "; failed");
}

skf_status skf_set_log(int level)
{
    if (level < 0 || level > 3)
        return skf__status(skf__fail(SKF_EINVAL, "set_log", "the level is %d, but must be 0 to 3", level));
    skf__change_modes()->log_level = level;
    skf__set_mode(SKF__MODE_LOG, level > 0);
    return SKF_OK;
}
