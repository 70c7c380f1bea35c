/* Step replay: when to call a step, when to record it, and when a recording may run in its place.
 *
 * Recording runs nothing, so every graph is launched at least once. Whatever makes it unfit to run again only costs
 * time: the step is then called, or recorded anew. */
#include "skiff/replay.h"
#include "core/blame.h"

#include "core/handle.h"
#include "core/memory.h"
#include "device/allocator.h"
#include "device/data.h"
#include "device/queue.h"
#include "train/replay/guards.h"

#include <stdlib.h>

enum { MOST = SKF_MAX_REPLAY_TENSORS, DEFAULT_WARMUP = 2, DEFAULT_GRAPHS = 4, MAX_GRAPHS = 64, MAX_WASTED = 3 };
static const char who[] = "replay_run";

/* What must be the same for one graph to serve two calls. It is compared as bytes. */
typedef struct {
    skf__device *device, *thread_device;
    const struct skf__amp_lists *amp_lists;
    int64_t flags, amp_level, amp_dtype, input_count, output_count;
    struct {
        int64_t dtype, rank, shape[SKF_MAX_RANK];
    } inputs[MOST];
} signature;

typedef struct {
    skf__guards guards; /* first, so that its callback can find the rest */
    skf__arena *arena;
    void *handle;
    skf__tensor *inputs[MOST], *outputs[MOST]; /* at the addresses that it knows */
    uint64_t draws;
    int64_t kernels, replays;
} graph;

typedef struct {
    signature key;
    uint64_t last_use; /* 0 for a free entry */
    int32_t warmups_left;
    int32_t wasted; /* graphs in a row that were never replayed */
    graph graph;
} entry;

struct skf_replay {
    skf_step_function step;
    void *user;
    int32_t warmup, capacity;
    bool disabled, running, warned;
    uint64_t clock;
    int64_t replays;
    entry entries[];
};

/* The tensors of one call, each a reference or NULL. */
typedef struct {
    skf__tensor *inputs[MOST], *outputs[MOST];
    size_t input_count, output_count;
} operands;

static void release_all(skf__tensor *tensors[MOST])
{
    for (size_t i = 0; i < MOST; i++) {
        skf__release(tensors[i]);
        tensors[i] = NULL;
    }
}

static void free_graph(entry *e)
{
    graph *g = &e->graph;
    if (g->handle)
        e->key.device->backend->queue->free_graph(e->key.device, g->handle);
    skf__guards_free(&g->guards);
    release_all(g->inputs);
    release_all(g->outputs);
    skf__arena_abandon(g->arena);
    *g = (graph){0};
}

/* `why` finishes a sentence about the step. */
static void retire_graph(skf_replay *replay, entry *e, const char *why)
{
    e->wasted = e->graph.replays ? 0 : e->wasted + 1;
    e->warmups_left = 1;
    free_graph(e);
    if (e->wasted == MAX_WASTED && !replay->warned) {
        replay->warned = true;
        skf__warn(who, "the step runs as plain calls, because it %s", why);
    }
}

static skf__tensor *copy_of(const skf__tensor *t)
{
    return skf__convert(t, t->dtype, t->device, skf__order_of(t));
}

/* Calls the step. `keep` makes the tensor that stands for each output afterwards. */
static void call_step(skf_replay *replay, skf__tensor *const *inputs, const operands *call, skf__tensor **outputs,
                      skf__tensor *(*keep)(const skf__tensor *))
{
    SKF_SCOPED;
    skf_tensor given[MOST] = {{0}}, made[MOST] = {{0}};
    for (size_t i = 0; i < call->input_count; i++)
        given[i] = skf__handle(skf__snapshot(inputs[i]));
    if (skf_error() == SKF_OK)
        replay->step(given, made, replay->user);
    for (size_t i = 0; i < call->output_count && skf_error() == SKF_OK; i++) {
        const skf__tensor *t = skf_is_none(made[i]) ? NULL : skf__resolve(made[i], who);
        outputs[i] = t && skf__force(t) ? keep(t) : NULL;
    }
}

static bool copy_inputs(graph *g, const operands *call)
{
    for (size_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (!g->inputs[i] && !(g->inputs[i] = skf__empty(&t->shape, t->dtype, t->device, skf__order_of(t))))
            return false;
        if (!skf__copy(g->inputs[i], t))
            return false;
    }
    return true;
}

static void copy_outputs(const graph *g, operands *call)
{
    for (size_t i = 0; i < call->output_count && skf_error() == SKF_OK; i++)
        call->outputs[i] = g->outputs[i] ? copy_of(g->outputs[i]) : NULL;
}

static bool made_in_arena(const skf__guards *guards, const skf__buffer *buffer)
{
    return skf__arena_holds(((const graph *)guards)->arena, buffer);
}

static bool is_current(const graph *g)
{
    for (size_t i = 0; i < MOST && g->inputs[i]; i++)
        if (!skf__sole(&g->inputs[i]->storage->buffer->refs))
            return false;
    return skf__guards_hold(&g->guards);
}

static const char replaces[] = "replaces a tensor that it uses, or something between steps does; keep state in "
                               "tensors that are written in place, and end the step with zero_grad";

static void compute_handle(const skf__tensor *t, void *ok)
{
    *(bool *)ok = *(bool *)ok && skf__force(t);
}

/* A recording that computed an earlier tensor on its way would never see a later write to that tensor. */
static bool compute_earlier_tensors(const skf__thread *self)
{
    bool ok = true;
    for (const skf__frame *frame = self->frame; frame; frame = frame->outer)
        skf__each_handle(frame, compute_handle, &ok);
    return ok;
}

static void record(skf_replay *replay, entry *e, operands *call)
{
    skf__thread *self = skf__self();
    skf__device *device = e->key.device;
    const skf__queue *queue = device->backend->queue;
    graph *g = &e->graph;
    skf__trim_cache(device); /* what the warm-up has cached, the arena is about to need again */
    skf__stream();
    if (!compute_earlier_tensors(self) || !copy_inputs(g, call) || !(g->arena = skf__arena_open(device))) {
        free_graph(e);
        return;
    }
    skf__stream();
    const skf__random start = skf__coming_draw(self);
    const int64_t kernels = self->kernels;
    bool no_uploads = true;
    if (queue->begin_capture(device)) {
        g->guards = (skf__guards){.device = device, .made = made_in_arena};
        skf__guards_begin(&g->guards);
        call_step(replay, g->inputs, call, g->outputs, copy_of);
        skf__guards_end(&g->guards);
        g->handle = queue->end_capture(device, &no_uploads);
    }
    /* Even after an error in the step, the ops before it must have run. */
    const bool launched = g->handle && queue->launch(device, g->handle, start);
    int64_t growth = skf__arena_close(g->arena);
    for (size_t i = 0; i < call->output_count; i++)
        growth -= g->outputs[i] != NULL;
    g->draws = self->random.draw - start.draw;
    g->kernels = self->kernels - kernels;
    if (launched)
        copy_outputs(g, call);

    if (skf_error() != SKF_OK)
        retire_graph(replay, e, "fails when it is recorded");
    else if (!no_uploads || g->guards.strayed)
        retire_graph(replay, e, "uploads data or uses another device; pass such tensors as inputs");
    else if (skf__coming_draw(self).seed != start.seed || self->random.draw < start.draw)
        retire_graph(replay, e, "seeds the random stream");
    else if (growth > 0)
        retire_graph(replay, e, "leaves more tensors alive than it found; make them outputs, or end with zero_grad");
    else if (!is_current(g))
        retire_graph(replay, e, replaces);
}

static void run_graph(skf_replay *replay, entry *e, operands *call)
{
    skf__thread *self = skf__self();
    graph *g = &e->graph;
    if (!copy_inputs(g, call) ||
        !e->key.device->backend->queue->launch(e->key.device, g->handle, skf__coming_draw(self)))
        return;
    skf__guards_write(&g->guards, who);
    self->random.draw += g->draws;
    self->kernels += g->kernels;
    g->replays++;
    replay->replays++;
    copy_outputs(g, call);
}

/* False if this call cannot use a graph. */
static bool sign(const operands *call, signature *key)
{
    const skf__modes *modes = &skf__self()->modes;
    *key = (signature){call->input_count ? call->inputs[0]->device : modes->device,
                       modes->device,
                       modes->amp_lists,
                       modes->flags,
                       modes->amp_level,
                       modes->amp_dtype,
                       (int64_t)call->input_count,
                       .output_count = (int64_t)call->output_count};
    for (size_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t->device != key->device)
            return false;
        key->inputs[i].dtype = t->dtype;
        key->inputs[i].rank = t->shape.rank;
        memcpy(key->inputs[i].shape, t->shape.dim, sizeof t->shape.dim);
    }
    return key->device && key->device->backend->queue && !skf__is_recording() &&
           !(modes->flags & (SKF__MODES_WATCHED | SKF__MODE_TRACE | SKF__MODE_RERUN));
}

static entry *entry_for(skf_replay *replay, const signature *key)
{
    entry *oldest = replay->entries;
    for (entry *e = replay->entries; e < replay->entries + replay->capacity; e++) {
        if (e->last_use && memcmp(&e->key, key, sizeof *key) == 0)
            return e;
        oldest = e->last_use < oldest->last_use ? e : oldest;
    }
    free_graph(oldest);
    *oldest = (entry){.key = *key, .warmups_left = replay->warmup};
    return oldest;
}

static void run(skf_replay *replay, operands *call)
{
    signature key;
    entry *e = !replay->disabled && sign(call, &key) ? entry_for(replay, &key) : NULL;
    if (e) {
        e->last_use = ++replay->clock;
        if (e->graph.handle && !is_current(&e->graph))
            retire_graph(replay, e, replaces);
        else if (e->graph.handle && !skf__guards_agree(&e->graph.guards))
            retire_graph(replay, e, "keeps meeting other training modes, frozen parameters or optimizer settings");
    }
    if (e && e->graph.handle) {
        run_graph(replay, e, call);
    } else if (e && e->warmups_left == 0 && e->wasted < MAX_WASTED) {
        record(replay, e, call);
    } else {
        call_step(replay, call->inputs, call, call->outputs, e ? copy_of : skf__snapshot);
        if (e && e->warmups_left > 0 && skf_error() == SKF_OK)
            e->warmups_left--;
    }
}

static bool check_call(const skf_replay *replay, const skf_tensor *inputs, const skf_tensor *outputs, operands *call)
{
    if (!skf__given(replay, who, "replay") || (call->input_count && !skf__given(inputs, who, "inputs")) ||
        (call->output_count && !skf__given(outputs, who, "outputs")))
        return false;
    if (call->input_count > MOST || call->output_count > MOST)
        return skf__fail(SKF_ELIMIT, who, "%zu inputs and %zu outputs are given, and the limit for each is %d",
                         call->input_count, call->output_count, MOST);
    if (replay->running)
        return skf__fail(SKF_EINVAL, who, "it was called from inside its own step");
    for (size_t i = 0; i < call->input_count; i++) {
        skf__tensor *t = skf__resolve(inputs[i], who);
        if (!t || !skf__force(t))
            return false;
        if (t->requires_grad)
            return skf__fail(SKF_EGRAD, who, "input %zu requires grad, but no gradient flows out of a step; detach it",
                             i);
        call->inputs[i] = skf__retain(t);
    }
    return skf_error() == SKF_OK;
}

skf_status skf_replay_run(skf_replay *replay, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                          size_t output_count)
{
    SKF__BLAME(who);
    operands call = {.input_count = input_count, .output_count = output_count};
    if (check_call(replay, inputs, outputs, &call) && skf__finish_due()) {
        replay->running = true;
        run(replay, &call);
        replay->running = false;
    }
    const bool ok = skf_error() == SKF_OK;
    for (size_t i = 0; outputs && i < output_count && i < MOST; i++)
        outputs[i] = !ok ? SKF__POISON : call.outputs[i] ? skf__handle(skf__retain(call.outputs[i])) : SKF_NONE;
    release_all(call.inputs);
    release_all(call.outputs);
    return skf_error();
}

skf_replay *skf_replay_new_with(skf_step_function step, void *user, const skf_replay_options *options)
{
    SKF__BLAME("replay_new");
    options = SKF__READ_OPTIONS(options, "replay_new");
    if (!options || (!step && !skf__given(NULL, "replay_new", "step")))
        return NULL;
    if (options->warmup < 0 || options->max_graphs < 0 || options->max_graphs > MAX_GRAPHS) {
        skf__raise(SKF_EINVAL, "replay_new", "warmup=%d must not be negative, and max_graphs=%d must be in 1..%d",
                   options->warmup, options->max_graphs, MAX_GRAPHS);
        return NULL;
    }
    const int32_t capacity = options->max_graphs ? options->max_graphs : DEFAULT_GRAPHS;
    skf_replay *replay = skf__calloc(1, sizeof *replay + (size_t)capacity * sizeof(entry));
    const char *setting = getenv("SKIFF_REPLAY");
    if (replay)
        *replay = (skf_replay){step, user, options->warmup ? options->warmup : DEFAULT_WARMUP, capacity,
                               .disabled = setting && strcmp(setting, "0") == 0};
    return replay;
}

static bool forget_graphs(skf_replay *replay, const char *caller)
{
    if (replay->running)
        return skf__fail(SKF_EINVAL, caller, "it was called from inside its own step");
    for (entry *e = replay->entries; e < replay->entries + replay->capacity; e++) {
        free_graph(e);
        e->last_use = 0;
    }
    return true;
}

void skf_replay_reset(skf_replay *replay)
{
    if (skf__given(replay, "replay_reset", "replay"))
        forget_graphs(replay, "replay_reset");
}

int64_t skf_replay_count(const skf_replay *replay)
{
    return skf__given(replay, "replay_count", "replay") ? replay->replays : INT64_MIN;
}

void skf_replay_free(skf_replay *replay)
{
    if (replay && forget_graphs(replay, "replay_free"))
        skf__free(replay);
}
