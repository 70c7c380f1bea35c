/* Convolution on cuDNN's backend graph API: choosing an engine, and running the plan. */
#include "device/cuda/conv/conv_graph.h"
#include "device/kernels/formulas.h"

#include <inttypes.h>

/* Most engines that fuse are compiled when their plan is made, which takes seconds, so fewer of them are timed. */
enum { FULL_ALIGNMENT = 32, MAX_TIMED = 10, MAX_TIMED_FUSED = 3 };

typedef struct {
    const skf__conv_args *args;
    int64_t alignments[IN_MEMORY], workspace_limit;
    skf__cache_key key;
} convolution;

/* A plan keeps every descriptor that it was built from. */
typedef struct {
    skf__conv_graph graph;
    descriptor engine, config, execution;
    int64_t workspace_bytes;
    bool is_fallback; /* one of cuDNN's last resorts; not a fused one, which runs only if it wins a race */
} plan;

static bool engine_of(descriptor config, descriptor *engine)
{
    return create(engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR) &&
           get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, engine) >= 0;
}

/* Whether the engine's arithmetic is what the dtype and the modes ask for. */
/* These transforms carry a NaN, and rounding errors, to outputs whose windows do not hold them. */
static bool reaches_outside_window(cudnnBackendNumericalNote_t note)
{
    return note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_FFT;
}

static bool is_allowed(descriptor config, const skf__conv_args *args)
{
    TEMPORARY descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    const int64_t count = engine_of(config, &engine) ? get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                           CUDNN_TYPE_NUMERICAL_NOTE, SKF__COUNT(notes), notes)
                                                     : -1;
    const bool exact_f32 = args->dtype == SKF_F32 && !(args->flags & SKF__MODE_TF32_CONV);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || reaches_outside_window(notes[i]) ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && exact_f32) ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && args->flags & SKF__MODE_DETERMINISTIC))
            return false;
    return count >= 0;
}

static bool make_execution(descriptor *execution, int64_t *workspace_bytes, cudnnHandle_t handle, descriptor config,
                           const convolution *c)
{
    return is_allowed(config, c->args) && create(execution, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) &&
           set_descriptor(*execution, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config) &&
           set(*execution, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle) && finalize(*execution) &&
           get(*execution, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, workspace_bytes) >= 0 &&
           *workspace_bytes <= c->workspace_limit;
}

static cudnnStatus_t execute(cudnnHandle_t handle, descriptor execution, const skf__conv_args *args, void *workspace)
{
    static const int64_t ids[IN_MEMORY] = {X + 1, W + 1, Y + 1, BIAS + 1};
    const void *pointers[IN_MEMORY] = {args->x, args->w, args->y, args->bias};
    const int64_t count = args->bias ? IN_MEMORY : BIAS;
    TEMPORARY descriptor pack = NULL;
    const bool ok = create(&pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) &&
                    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers) &&
                    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids) &&
                    set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace) && finalize(pack);
    return ok ? cudnnBackendExecute(handle, execution, pack) : CUDNN_STATUS_BAD_PARAM;
}

typedef struct {
    cudnnHandle_t handle;
    descriptor execution;
    const skf__conv_args *args;
} trial;

static bool attempt(void *state, void *workspace)
{
    const trial *t = state;
    return execute(t->handle, t->execution, t->args, workspace) == CUDNN_STATUS_SUCCESS;
}

/* Gives the plan the first engine that this heuristic offers or, if `timed`, the fastest of the first few that run. */
static void search(skf__device *device, plan *self, const convolution *c, cudnnBackendHeurMode_t mode, bool timed)
{
    cudnnHandle_t handle = skf__gpu_of(device)->cudnn;
    TEMPORARY descriptor heuristic = NULL;
    TEMPORARIES descriptors configs = {{0}};
    int64_t count = 0;
    if (!create(&heuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) ||
        !set_descriptor(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, self->graph.whole) ||
        !set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode) || !finalize(heuristic) ||
        cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count,
                                 NULL) != CUDNN_STATUS_SUCCESS)
        return;
    count = skf__min(count, LIST_LENGTH);
    if (count <= 0 || !create_all(&configs, count, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))
        return;
    count = get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, configs.items);
    const int64_t most = !timed ? 1 : c->args->bias ? MAX_TIMED_FUSED : MAX_TIMED;
    double best = INFINITY;
    for (int64_t i = 0, tried = 0; i < count && tried < most; i++) {
        TEMPORARY descriptor execution = NULL;
        int64_t bytes = 0;
        if (!make_execution(&execution, &bytes, handle, configs.items[i], c))
            continue;
        tried++;
        trial t = {handle, execution, c->args};
        const double seconds = timed ? skf__cuda_time(device, (size_t)bytes, attempt, &t) : 0;
        if (!(seconds < best))
            continue;
        best = seconds;
        discard(&self->execution);
        discard(&self->config);
        self->execution = execution;
        self->config = configs.items[i];
        self->workspace_bytes = bytes;
        self->is_fallback = mode == CUDNN_HEUR_MODE_FALLBACK && !c->args->bias;
        execution = configs.items[i] = NULL;
    }
}

static bool read_choice(descriptor config, skf__engine_choice *choice)
{
    TEMPORARY descriptor engine = NULL;
    TEMPORARIES descriptors knobs = {{0}};
    int64_t index = 0;
    if (!engine_of(config, &engine) || get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index) < 0 ||
        !create_all(&knobs, CUDNN_KNOB_TYPE_COUNTS, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR))
        return false;
    const int64_t count = get(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                              CUDNN_KNOB_TYPE_COUNTS, knobs.items);
    *choice = (skf__engine_choice){.engine = (int32_t)index, .knob_count = (int32_t)count};
    bool ok = count >= 0 && count <= SKF__MAX_KNOBS;
    for (int64_t i = 0; ok && i < count; i++) {
        cudnnBackendKnobType_t type = CUDNN_KNOB_TYPE_COUNTS;
        int64_t value = 0;
        ok = get(knobs.items[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type) >= 0 &&
             get(knobs.items[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value) >= 0 &&
             value == (int32_t)value;
        choice->knobs[i].type = (int32_t)type;
        choice->knobs[i].value = (int32_t)value;
    }
    return ok;
}

/* Builds the plan that an earlier run chose, if cuDNN still accepts it. */
static void restore_choice(plan *self, cudnnHandle_t handle, const convolution *c, const skf__engine_choice *choice)
{
    TEMPORARIES descriptors knobs = {{0}};
    int64_t engines = 0;
    bool ok =
        get(self->graph.whole, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64, 1, &engines) >= 0 &&
        choice->engine < engines && create(&self->engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR) &&
        set_descriptor(self->engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, self->graph.whole) &&
        set_integer(self->engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, choice->engine) && finalize(self->engine) &&
        create_all(&knobs, choice->knob_count, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    for (int32_t i = 0; ok && i < choice->knob_count; i++) {
        const cudnnBackendKnobType_t type = (cudnnBackendKnobType_t)choice->knobs[i].type;
        ok = set(knobs.items[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type) &&
             set_integer(knobs.items[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, choice->knobs[i].value) &&
             finalize(knobs.items[i]);
    }
    ok = ok && create(&self->config, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) &&
         set_descriptor(self->config, CUDNN_ATTR_ENGINECFG_ENGINE, self->engine) &&
         (choice->knob_count == 0 || set(self->config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                         choice->knob_count, knobs.items)) &&
         finalize(self->config) && make_execution(&self->execution, &self->workspace_bytes, handle, self->config, c);
    if (!ok) {
        discard(&self->execution);
        discard(&self->config);
        discard(&self->engine);
    }
}

static void choose_engine(skf__device *device, plan *self, const convolution *c)
{
    const bool timed = skf__cuda_may_tune(device, c->args->flags);
    skf__engine_choice choice;
    if (timed && skf__cuda_recall(device, &c->key, &choice))
        restore_choice(self, skf__gpu_of(device)->cudnn, c, &choice);
    if (self->execution)
        return;
    search(device, self, c, CUDNN_HEUR_MODE_A, timed);
    if (!self->execution)
        search(device, self, c, CUDNN_HEUR_MODE_FALLBACK, timed);
    /* A fallback is not saved, so that later runs know it for one. */
    if (self->execution && timed && !self->is_fallback && read_choice(self->config, &choice))
        skf__cuda_remember(device, &c->key, &choice);
    /* If nothing ran, memory may have been short for a moment, which must not cost the plain convolution its plan. */
    if (!self->execution && timed && !c->args->bias)
        search(device, self, c, CUDNN_HEUR_MODE_A, false);
}

static bool is_exact(skf__device *device, const plan *self, skf__conv_args args)
{
    trial t = {skf__gpu_of(device)->cudnn, self->execution, &args};
    const skf__clamp_probe probe = {args.dtype, args.epilogue, args.out_channels,
                                    &args.bias, args.y,        (size_t)self->workspace_bytes};
    return (args.epilogue != SKF__FORMULA_RELU && args.epilogue != SKF__FORMULA_RELU6) ||
           skf__cuda_clamps_exactly(device, &probe, attempt, &t);
}

static void destroy(void *made)
{
    plan *self = made;
    discard(&self->execution);
    discard(&self->config);
    discard(&self->engine);
    skf__conv_graph_free(&self->graph);
    skf__cuda_host->free(self);
}

static void *build(skf__device *device, const void *problem, bool *failed)
{
    const convolution *c = problem;
    cudnnHandle_t handle = skf__cudnn_handle(device);
    plan *self = handle ? skf__cuda_host->try_malloc(sizeof *self) : NULL;
    if (!self) {
        *failed = !skf__fail(SKF_ENOMEM, "conv", "out of host memory for a plan");
        return NULL;
    }
    *self = (plan){0};
    if (skf__conv_graph_build(&self->graph, handle, c->args, c->alignments))
        choose_engine(device, self, c);
    if (self->execution && is_exact(device, self, *c->args))
        return self;
    destroy(self);
    return NULL;
}

static skf__outcome run(skf__device *device, void *made, const void *problem)
{
    const plan *self = made;
    const convolution *c = problem;
    if (self->is_fallback)
        SKF__WARN_SLOW("conv", "cuDNN has only a slow fallback engine for %" PRId64 " to %" PRId64 " channels",
                       c->args->in_channels, c->args->out_channels);
    cudnnHandle_t handle = skf__cudnn_handle(device);
    SKF__WORKSPACE skf__memory workspace = {0};
    if (!handle || (self->workspace_bytes && !(workspace = skf__allocate(device, (size_t)self->workspace_bytes)).data))
        return SKF__FAILED;
    return skf__cudnn_outcome(device, execute(handle, self->execution, c->args, workspace.data), "a convolution");
}

skf__outcome skf__cudnn_conv(skf__device *device, const skf__conv_args *args)
{
    static const skf__planner planner = {build, run, destroy};
    const void *pointers[IN_MEMORY] = {args->x, args->w, args->y, args->bias};
    convolution c = {.args = args, .workspace_limit = skf__cuda_workspace_limit()};
    for (int i = 0; i < IN_MEMORY; i++)
        c.alignments[i] = skf__alignment((uintptr_t)pointers[i], FULL_ALIGNMENT);
    c.key = skf__conv_key(args, c.alignments, c.workspace_limit);
    return skf__cuda_run_plan(device, &planner, &c.key, &c);
}
