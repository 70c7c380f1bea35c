/* Runs a function without keeping its activations, and again when the backward pass needs them. */
#include "autograd/segment.h"

#include "autograd/user_state.h"
#include "core/blame.h"
#include "core/handle.h"
#include "core/hash.h"
#include "core/memory.h"
#include "core/observe/profile.h"
#include "device/data.h"
#include "skiff/custom.h"

#define WHO "recompute"

typedef struct {
    skf__tensor *value; /* NULL for an absent input of the function */
    int32_t input;
    bool tracked;
} capture;

/* The numbers that skf_full() was given between two ops. */
typedef struct {
    uint64_t count, hash;
} fill_values;

typedef struct {
    const char *name;
    uint64_t signature;
    size_t first_capture, end_capture;
    skf__node *node; /* not a reference: the node clears it when it leaves */
    void *attrs;     /* a copy of the first run's, or NULL */
    fill_values fills;
} step_record;

typedef struct skf__segment {
    int32_t refs; /* one for each of its nodes */
    skf_function function;
    skf__user_state state;
    size_t input_count, output_count;
    skf__modes modes;
    skf__random random;
    capture *captures; /* the function's inputs come first */
    size_t capture_count, capture_capacity;
    step_record *steps;
    size_t step_count, step_capacity;
    /* Of the run in progress: */
    size_t next_step;
    uint64_t expected;
    fill_values fills;
} segment;

static void segment_release(segment *s)
{
    if (!skf__unref(&s->refs))
        return;
    for (size_t i = 0; i < s->capture_count; i++)
        skf__release(s->captures[i].value);
    for (size_t i = 0; i < s->step_count; i++)
        skf__free(s->steps[i].attrs);
    skf__release_user_state(&s->state);
    skf__free(s->captures);
    skf__free(s->steps);
    skf__free(s);
}

void skf__segment_expect(uint64_t value)
{
    segment *s = skf__self()->modes.segment;
    s->expected = skf__mix(s->expected, value + 1);
}

void skf__segment_note_fill(double value)
{
    if (!skf__mode(SKF__MODE_SEGMENT))
        return;
    fill_values *fills = &skf__self()->modes.segment->fills;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    *fills = (fill_values){fills->count + 1, skf__mix(fills->hash, bits)};
}

/* With `copies`, the tensor is about to be written, and keeps its address. */
static bool add_capture(segment *s, const skf__tensor *t, int32_t input, bool copies)
{
    if (!SKF__RESERVE(s->captures, s->capture_capacity, s->capture_count + 1))
        return false;
    skf__tensor *value = !t ? NULL : copies ? skf__convert(t, t->dtype, t->device, skf__order_of(t)) : skf__snapshot(t);
    s->captures[s->capture_count++] = (capture){value, input, t && t->requires_grad};
    return !t || value;
}

/* The second run's graph is thrown away, so a new leaf can stand for any history. */
static skf_tensor stand_in(const capture *c)
{
    if (!c->value)
        return SKF_NONE;
    skf__tensor *t = skf__snapshot(c->value);
    if (t && c->tracked && !(t->node = skf__leaf_node(t))) {
        skf__release(t);
        return SKF__POISON;
    }
    if (t)
        t->requires_grad = c->tracked;
    return skf__handle(t);
}

static bool diverged(const segment *s, size_t step, const char *name)
{
    return skf__fail(SKF_EGRAD, WHO,
                     "op %zu was %s and is now %s; the function must run the same ops on the same shapes, and its "
                     "modules must stay in training or evaluation mode until backward",
                     step + 1, step < s->step_count ? s->steps[step].name : "the end", name);
}

/* The step that stands for a read of the caller's memory. */
static const skf__op constant_op = {.name = "from"};

/* A function may make its constants only once, and keep them. It then leaves out a whole run of them. */
static void skip_constants(segment *s)
{
    if (s->next_step > 0 && s->next_step <= s->step_count && s->steps[s->next_step - 1].name == constant_op.name)
        return;
    while (s->next_step < s->step_count && s->steps[s->next_step].name == constant_op.name)
        s->next_step++;
}

/* Attrs that own something belong to their own call. */
static bool keep_attrs(step_record *record, const skf__call *call)
{
    if (!call->attrs || call->op->attrs_size == 0 || call->op->release)
        return true;
    if ((record->attrs = skf__malloc(call->op->attrs_size)))
        memcpy(record->attrs, call->attrs, call->op->attrs_size);
    return record->attrs != NULL;
}

/* Makes a call of the second run the one that the first made. Fewer fills mean that the function kept some. */
static bool repeat_step(const segment *s, size_t step, const skf__call *call, fill_values fills, skf_tensor *inputs)
{
    const step_record *record = &s->steps[step];
    if (fills.count == record->fills.count && fills.hash != record->fills.hash)
        return skf__fail(SKF_EGRAD, WHO, "skf_full has another value before op %zu, %s; pass that tensor as an input",
                         step + 1, record->name);
    if (record->attrs && call->attrs)
        memcpy(call->attrs, record->attrs, call->op->attrs_size);
    for (size_t i = record->first_capture; i < record->end_capture; i++)
        inputs[s->captures[i].input] = stand_in(&s->captures[i]);
    return true;
}

bool skf__segment_step(const skf__call *call, bool in_place, skf_tensor *inputs, size_t *step)
{
    const skf__thread *self = skf__self();
    segment *s = self->modes.segment;
    const bool again = self->modes.flags & SKF__MODE_RERUN;
    const size_t first_capture = s->capture_count;
    uint64_t signature = skf__mix(skf__mix(s->expected, (uintptr_t)call->op->name), self->random.draw);
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = skf_is_none(inputs[i]) ? NULL : skf__resolve(inputs[i], call->op->name);
        signature = skf__mix(signature, t ? t->dtype : 0);
        if (!t && !skf_is_none(inputs[i]))
            return false;
        for (int32_t axis = 0; t && axis < t->shape.rank; axis++)
            signature = skf__mix(signature, (uint64_t)t->shape.dim[axis]);
        if (again || !t ||
            !(t->is_scalar || t->storage->segment_run != self->modes.segment_run || t->storage->buffer->external))
            continue;
        const bool written = in_place ? i == 0 : call->op->fusion == SKF__FUSE_CHANNEL_NORM && i && !t->requires_grad;
        if (!add_capture(s, t, i, written && !t->is_scalar))
            return false;
    }
    if (again && call->op != &constant_op)
        skip_constants(s);
    *step = s->next_step++;
    const fill_values fills = s->fills;
    s->fills = (fill_values){0};
    if (!again) {
        if (!SKF__RESERVE(s->steps, s->step_capacity, s->step_count + 1))
            return false;
        *step = s->step_count++;
        s->steps[*step] = (step_record){call->op->name, signature, first_capture, s->capture_count, .fills = fills};
        return keep_attrs(&s->steps[*step], call);
    }
    if (*step >= s->step_count || s->steps[*step].signature != signature)
        return diverged(s, *step, call->op->name);
    return repeat_step(s, *step, call, fills, inputs);
}

skf_tensor skf__segment_constant(skf_tensor t)
{
    if (!skf__mode(SKF__MODE_SEGMENT) || skf__is_poison(t))
        return t;
    /* As an operand from outside, it is captured in the first run and replaced in the second. */
    skf__storage *storage = skf__resolve(t, WHO)->storage;
    const uint64_t run = storage->segment_run;
    skf_tensor value = t;
    size_t step;
    storage->segment_run = 0;
    const bool ok = skf__segment_step(&(skf__call){.op = &constant_op, .input_count = 1}, false, &value, &step);
    storage->segment_run = run;
    if (!ok || value.id != t.id)
        skf_drop(t);
    return ok ? value : SKF__POISON;
}

void skf__segment_drop_saved(skf__node *node)
{
    for (int32_t i = __builtin_popcount(node->saved_mask); i-- > 0;) {
        skf__release(node->saved[i].value);
        node->saved[i].value = NULL;
    }
    node->needs_recompute = true;
}

bool skf__segment_recorded(size_t step, skf__node *node)
{
    segment *s = skf__self()->modes.segment;
    if (!skf__mode(SKF__MODE_RERUN)) {
        if (node->saved_mask) {
            skf__segment_drop_saved(node);
            skf__ref(&s->refs);
            node->segment = s;
            node->step = step;
            s->steps[step].node = node;
        }
        return true;
    }
    skf__node *original = s->steps[step].node;
    if (!original || !original->needs_recompute)
        return true;
    if (original->saved_mask != node->saved_mask)
        return diverged(s, step, node->op->name);
    for (int32_t i = __builtin_popcount(node->saved_mask); i-- > 0;) {
        original->saved[i] = node->saved[i];
        if (node->saved[i].value)
            skf__retain(node->saved[i].value);
    }
    original->needs_recompute = false;
    return true;
}

void skf__segment_leave(skf__node *node)
{
    segment *s = node->segment;
    s->steps[node->step].node = NULL;
    node->segment = NULL;
    segment_release(s);
}

/* Until the innermost scope ends. */
static void enter(segment *s)
{
    static uint64_t runs;
    skf__modes *modes = skf__change_modes();
    modes->flags |= SKF__MODE_SEGMENT;
    modes->segment = s;
    modes->segment_run = __atomic_add_fetch(&runs, 1, __ATOMIC_RELAXED);
    s->next_step = 0;
    s->expected = 0;
    s->fills = (fill_values){0};
}

static void run_again(segment *s, skf_tensor *handles)
{
    SKF_SCOPED;
    if (skf_error() != SKF_OK) /* without a scope, the modes would stay */
        return;
    SKF__SPAN("autograd", WHO, s->modes.device);
    skf__thread *self = skf__self();
    const uint32_t observers = SKF__MODE_TRACE | SKF__MODE_LOG;
    const skf__modes present = self->modes;
    skf__modes *modes = skf__change_modes();
    *modes = s->modes;
    modes->flags = (modes->flags & ~observers) | (present.flags & observers) | SKF__MODE_RERUN;
    modes->tracer = present.tracer;
    modes->log_level = present.log_level;
    for (size_t i = 0; i < s->input_count; i++)
        handles[i] = stand_in(&s->captures[i]);
    enter(s);
    const skf__random random = *skf__stream();
    self->random = s->random;
    if (skf_error() == SKF_OK)
        s->function(handles, handles + s->input_count, s->state.pointer);
    self->random = random;
    skip_constants(s);
    if (s->next_step < s->step_count)
        diverged(s, s->next_step, "the end");
}

bool skf__segment_fill(skf__node *node)
{
    segment *s = node->segment;
    skf_tensor *handles = skf__calloc(s->input_count + s->output_count, sizeof *handles);
    if (!handles)
        return false;
    skf__thread *self = skf__self();
    const bool quiet = self->quiet;
    self->quiet = true; /* so that the one message can say where it comes from */
    run_again(s, handles);
    skf__free(handles);
    if (node->needs_recompute)
        diverged(s, node->step, "not recorded");
    self->quiet = quiet;
    const skf_status status = self->error;
    if (status == SKF_OK)
        return true;
    for (size_t i = 0; i < s->step_count; i++)
        if (s->steps[i].node)
            skf__segment_drop_saved(s->steps[i].node);
    self->error = SKF_OK;
    return skf__fail(status, "backward", "running a checkpointed function again: %s", self->message);
}

/* Takes over the state. */
static segment *segment_new(skf_function function, const skf__user_state *state, const skf_tensor *inputs,
                            size_t input_count, size_t output_count)
{
    segment *s = skf__malloc(sizeof *s);
    if (!s) {
        skf__release_user_state(state);
        return NULL;
    }
    *s = (segment){1, function, *state, input_count, output_count, skf__self()->modes, .random = *skf__stream()};
    for (size_t i = 0; i < input_count; i++) {
        const skf__tensor *t = skf_is_none(inputs[i]) ? NULL : skf__resolve(inputs[i], WHO);
        if ((!t && !skf_is_none(inputs[i])) || !add_capture(s, t, (int32_t)i, false)) {
            segment_release(s);
            return NULL;
        }
    }
    return s;
}

/* `results` is zeroed, and apart from the caller's outputs, which may be its inputs too. */
static bool run_first(segment *s, const skf_tensor *inputs, skf_tensor *results)
{
    const skf_scope scope = skf_scope_begin();
    if (scope.id == 0)
        return false;
    /* A segment inside another is part of it. */
    if (skf__mode(SKF__MODE_GRAD) && !skf__mode(SKF__MODE_SEGMENT))
        enter(s);
    s->function(inputs, results, s->state.pointer);
    skf__tensor **tensors = (skf__tensor **)(results + s->output_count);
    bool ok = true;
    for (size_t i = 0; i < s->output_count && ok; i++) {
        if (skf_is_none(results[i]))
            ok = skf__fail(SKF_EINVAL, WHO, "the function did not set output %zu", i);
        else if ((ok = (tensors[i] = skf__resolve(results[i], WHO)) != NULL))
            skf__retain(tensors[i]);
    }
    skf_scope_end(scope);
    for (size_t i = 0; i < s->output_count; i++)
        results[i] = skf__handle(tensors[i]);
    return ok;
}

skf_status skf_recompute_with(skf_function function, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                              size_t output_count, const skf_recompute_options *options)
{
    SKF__BLAME(WHO);
    options = SKF__READ_OPTIONS(options, WHO);
    skf__user_state state = {options ? options->state : NULL, options ? options->free_state : NULL, false};
    const bool has_outputs = skf__check_operands(outputs, output_count, 1, WHO, "outputs");
    segment *s = NULL;
    if (options && has_outputs && (function || skf__fail(SKF_EINVAL, WHO, "the function is NULL")) &&
        skf__check_operands(inputs, input_count, 0, WHO, "inputs") &&
        skf__copy_user_state(&state, options->state_bytes))
        s = segment_new(function, &state, inputs, input_count, output_count);
    else
        skf__release_user_state(&state);
    skf_tensor *results = s ? skf__calloc(output_count, sizeof(skf_tensor) + sizeof(skf__tensor *)) : NULL;
    const bool ok = results && run_first(s, inputs, results) && skf_error() == SKF_OK;
    for (size_t i = 0; has_outputs && i < output_count; i++)
        outputs[i] = ok ? results[i] : SKF__POISON;
    skf__free(results);
    if (s)
        segment_release(s);
    return skf__status(ok);
}
