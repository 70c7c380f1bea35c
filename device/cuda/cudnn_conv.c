/* Convolution on cuDNN's backend graph API: describing one, choosing an engine for it, and running the plan. */
#include "device/cuda/libraries.h"

#include <cudnn.h>
#include <limits.h>
#include <stdlib.h>

enum { X, W, Y, TENSORS };
enum { FULL_ALIGNMENT = 32, MAX_CONFIGS = 64, MAX_TIMED = 10, DEFAULT_WORKSPACE_MB = 512 };

typedef cudnnBackendDescriptor_t descriptor;

typedef struct {
    const skf__conv_args *args;
    int64_t alignments[TENSORS], workspace_limit;
    skf__plan_key key;
} convolution;

/* A plan keeps every descriptor that it was built from. */
typedef struct {
    descriptor tensors[TENSORS], window, operation, graph, engine, config, execution;
    int64_t workspace_bytes;
} plan;

static const int64_t tensor_ids[TENSORS] = {'x', 'w', 'y'};

static bool create(descriptor *made, cudnnBackendDescriptorType_t type)
{
    if (cudnnBackendCreateDescriptor(type, made) == CUDNN_STATUS_SUCCESS)
        return true;
    *made = NULL;
    return false;
}

static void discard(descriptor *made)
{
    if (*made)
        cudnnBackendDestroyDescriptor(*made);
    *made = NULL;
}
#define TEMPORARY __attribute__((cleanup(discard)))

/* Room for cuDNN to return a list of descriptors in. */
typedef struct {
    descriptor items[MAX_CONFIGS];
} descriptors;
_Static_assert((int)CUDNN_KNOB_TYPE_COUNTS <= (int)MAX_CONFIGS, "a list must hold every knob");

static bool create_all(descriptors *list, int64_t count, cudnnBackendDescriptorType_t type)
{
    for (int64_t i = 0; i < count; i++)
        if (!create(&list->items[i], type))
            return false;
    return true;
}

static void discard_all(descriptors *list)
{
    for (int i = 0; i < MAX_CONFIGS; i++)
        discard(&list->items[i]);
}
#define TEMPORARIES __attribute__((cleanup(discard_all)))

static bool set(descriptor target, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                const void *values)
{
    return cudnnBackendSetAttribute(target, name, type, count, values) == CUDNN_STATUS_SUCCESS;
}

static bool set_integer(descriptor target, cudnnBackendAttributeName_t name, int64_t value)
{
    return set(target, name, CUDNN_TYPE_INT64, 1, &value);
}

static bool set_descriptor(descriptor target, cudnnBackendAttributeName_t name, descriptor value)
{
    return set(target, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &value);
}

/* How many values it got, or -1. */
static int64_t get(descriptor source, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                   void *values)
{
    int64_t count = 0;
    const cudnnStatus_t status = cudnnBackendGetAttribute(source, name, type, room, &count, values);
    return status == CUDNN_STATUS_SUCCESS ? skf__min(count, room) : -1;
}

static bool finalize(descriptor target)
{
    return cudnnBackendFinalize(target) == CUDNN_STATUS_SUCCESS;
}

static cudnnDataType_t data_type(skf_dtype dtype)
{
    if (skf__is_low(dtype))
        return dtype == SKF_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    return dtype == SKF_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

/* cuDNN has no 1-D convolution: it gets one of height 1. */
static int64_t spatial_rank(const skf__conv_args *args)
{
    return args->window.rank == 3 ? 3 : 2;
}

static bool describe_tensor(descriptor *tensor, const convolution *c, int which)
{
    const skf__conv_args *args = c->args;
    const int64_t rank = 2 + spatial_rank(args);
    /* cuDNN finds the groups from the channels of x and w. */
    int64_t shape[5] = {which == W ? args->out_channels : args->batch,
                        which == Y ? args->out_channels : args->in_channels / (which == W ? args->groups : 1)};
    int64_t strides[5], stride = args->channels_last ? shape[1] : 1;
    for (int64_t i = rank - 1; i >= 2; i--) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        shape[i] = which == X ? axis->input : which == W ? axis->kernel : axis->output;
        strides[i] = stride;
        stride *= shape[i];
    }
    strides[1] = args->channels_last ? 1 : stride;
    strides[0] = args->channels_last ? stride : stride * shape[1];
    const cudnnDataType_t type = data_type(args->dtype);
    return create(tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR) &&
           set(*tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type) &&
           set(*tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, shape) &&
           set(*tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, strides) &&
           set_integer(*tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, tensor_ids[which]) &&
           set_integer(*tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, c->alignments[which]) && finalize(*tensor);
}

static bool describe_window(descriptor *window, const skf__conv_args *args)
{
    const int64_t rank = spatial_rank(args);
    int64_t before[3], after[3], dilations[3], strides[3];
    for (int64_t i = 0; i < rank; i++) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        before[i] = axis->before;
        after[i] = axis->after;
        dilations[i] = axis->dilation;
        strides[i] = axis->stride;
    }
    const cudnnDataType_t compute = data_type(skf__compute_dtype(args->dtype));
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    return create(window, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &compute) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode) &&
           set_integer(*window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, rank) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, before) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, after) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations) &&
           set(*window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides) && finalize(*window);
}

static bool describe_operation(plan *self, const skf__conv_args *args)
{
#define PASS(type, pass, x, w, y)                                                                               \
    {                                                                                                           \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, {NAME(pass, x), NAME(pass, w), NAME(pass, y)}, \
            NAME(pass, CONV_DESC), NAME(pass, ALPHA), NAME(pass, BETA)                                          \
    }
#define NAME(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
    static const struct pass_names {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t tensors[TENSORS], window, alpha, beta;
    } passes[] = {[SKF__CONV_FORWARD] = PASS(FORWARD, FORWARD, X, W, Y),
                  [SKF__CONV_INPUT_GRADIENT] = PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                  [SKF__CONV_WEIGHT_GRADIENT] = PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const struct pass_names *names = &passes[args->pass];
    const bool is_double = args->dtype == SKF_F64;
    const cudnnBackendAttributeType_t scalar = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    bool ok = create(&self->operation, names->type);
    for (int i = 0; ok && i < TENSORS; i++)
        ok = set_descriptor(self->operation, names->tensors[i], self->tensors[i]);
    return ok && set_descriptor(self->operation, names->window, self->window) &&
           set(self->operation, names->alpha, scalar, 1, is_double ? (const void *)&doubles[1] : &floats[1]) &&
           set(self->operation, names->beta, scalar, 1, is_double ? (const void *)&doubles[0] : &floats[0]) &&
           finalize(self->operation);
}

static bool describe(plan *self, cudnnHandle_t handle, const convolution *c)
{
    return describe_tensor(&self->tensors[X], c, X) && describe_tensor(&self->tensors[W], c, W) &&
           describe_tensor(&self->tensors[Y], c, Y) && describe_window(&self->window, c->args) &&
           describe_operation(self, c->args) && create(&self->graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) &&
           set_descriptor(self->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, self->operation) &&
           set(self->graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle) && finalize(self->graph);
}

static bool engine_of(descriptor config, descriptor *engine)
{
    return create(engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR) &&
           get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, engine) >= 0;
}

/* Whether the engine's arithmetic is what the dtype and the modes ask for. */
static bool is_allowed(descriptor config, const skf__conv_args *args)
{
    TEMPORARY descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    const int64_t count = engine_of(config, &engine) ? get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                           CUDNN_TYPE_NUMERICAL_NOTE, SKF__COUNT(notes), notes)
                                                     : -1;
    const bool exact_f32 = args->dtype == SKF_F32 && !(args->flags & SKF__MODE_TF32_CONV);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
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
    void *pointers[TENSORS] = {args->x, args->w, args->y};
    TEMPORARY descriptor pack = NULL;
    const bool ok = create(&pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) &&
                    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, TENSORS, pointers) &&
                    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, TENSORS, tensor_ids) &&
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

/* Gives the plan the first engine that this heuristic offers or, if `timed`, the fastest of the first few. Returns
 * whether the choice rests on a measurement. */
static bool search(skf__device *device, plan *self, const convolution *c, cudnnBackendHeurMode_t mode, bool timed)
{
    cudnnHandle_t handle = skf__gpu_of(device)->cudnn;
    TEMPORARY descriptor heuristic = NULL;
    TEMPORARIES descriptors configs = {{0}};
    int64_t count = 0;
    if (!create(&heuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) ||
        !set_descriptor(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, self->graph) ||
        !set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode) || !finalize(heuristic) ||
        cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count,
                                 NULL) != CUDNN_STATUS_SUCCESS)
        return false;
    count = skf__min(count, MAX_CONFIGS);
    if (count <= 0 || !create_all(&configs, count, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))
        return false;
    count = get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, configs.items);
    double best = INFINITY;
    for (int64_t i = 0, tried = 0; i < count && tried < (timed ? MAX_TIMED : 1); i++) {
        TEMPORARY descriptor execution = NULL;
        int64_t bytes = 0;
        if (!make_execution(&execution, &bytes, handle, configs.items[i], c))
            continue;
        tried++;
        trial t = {handle, execution, c->args};
        const double seconds = timed ? skf__cuda_time(device, (size_t)bytes, attempt, &t) : INFINITY;
        if (self->execution && !(seconds < best))
            continue;
        best = seconds;
        discard(&self->execution);
        discard(&self->config);
        self->execution = execution;
        self->config = configs.items[i];
        self->workspace_bytes = bytes;
        execution = configs.items[i] = NULL;
    }
    return best < INFINITY;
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
    bool ok = get(self->graph, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64, 1, &engines) >= 0 &&
              choice->engine < engines && create(&self->engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR) &&
              set_descriptor(self->engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, self->graph) &&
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
    const skf__gpu *gpu = skf__gpu_of(device);
    const bool timed = skf__cuda_may_tune(device, c->args->flags);
    char path[PATH_MAX];
    const bool has_file =
        timed && skf__plan_file_path(path, sizeof path, gpu->model, gpu->processors, cudnnGetVersion());
    skf__engine_choice choice;
    if (has_file && skf__plan_file_find(path, &c->key, &choice))
        restore_choice(self, gpu->cudnn, c, &choice);
    bool measured = !self->execution && search(device, self, c, CUDNN_HEUR_MODE_A, timed);
    if (!self->execution)
        measured = search(device, self, c, CUDNN_HEUR_MODE_FALLBACK, timed);
    if (measured && has_file && skf__cuda_host->self()->error == SKF_OK && read_choice(self->config, &choice))
        skf__plan_file_add(path, &c->key, &choice);
}

static void destroy(void *made)
{
    plan *self = made;
    descriptor *parts[] = {&self->execution, &self->config,     &self->engine,     &self->graph,     &self->operation,
                           &self->window,    &self->tensors[X], &self->tensors[W], &self->tensors[Y]};
    for (size_t i = 0; i < SKF__COUNT(parts); i++)
        discard(parts[i]);
    skf__cuda_host->free(self);
}

static void *build(skf__device *device, const void *problem, bool *failed)
{
    cudnnHandle_t handle = skf__cudnn_handle(device);
    plan *self = handle ? skf__cuda_host->try_malloc(sizeof *self) : NULL;
    if (!self) {
        *failed = !skf__fail(SKF_ENOMEM, "conv", "out of host memory for a plan");
        return NULL;
    }
    *self = (plan){0};
    if (describe(self, handle, problem))
        choose_engine(device, self, problem);
    if (self->execution)
        return self;
    destroy(self);
    static bool warned;
    if (!__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
        skf__cuda_host->warn("conv", "cuDNN has no plan for a convolution on %s, which will run much slower",
                             device->name);
    return NULL;
}

static skf__outcome run(skf__device *device, void *made, const void *problem)
{
    const plan *self = made;
    const convolution *c = problem;
    cudnnHandle_t handle = skf__cudnn_handle(device);
    SKF__WORKSPACE skf__memory workspace = {0};
    if (!handle || (self->workspace_bytes && !(workspace = skf__allocate(device, (size_t)self->workspace_bytes)).data))
        return SKF__FAILED;
    return skf__cudnn_outcome(device, execute(handle, self->execution, c->args, workspace.data), "a convolution");
}

static int64_t workspace_limit = (int64_t)DEFAULT_WORKSPACE_MB << 20;

static void read_workspace_limit(void)
{
    const char *text = getenv("SKIFF_CUDA_WORKSPACE_MB");
    if (!text)
        return;
    char *end = NULL;
    const int64_t megabytes = strtoll(text, &end, 10);
    if (end != text && !*end && megabytes >= 0 && megabytes <= INT32_MAX)
        workspace_limit = megabytes << 20;
    else
        skf__cuda_host->warn("cuda", "SKIFF_CUDA_WORKSPACE_MB=%s is not a size, and is ignored", text);
}

skf__outcome skf__cudnn_conv(skf__device *device, const skf__conv_args *args)
{
    static const skf__planner planner = {build, run, destroy};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_workspace_limit);
    convolution c = {.args = args, .workspace_limit = workspace_limit};
    c.alignments[X] = skf__alignment((uintptr_t)args->x, FULL_ALIGNMENT);
    c.alignments[W] = skf__alignment((uintptr_t)args->w, FULL_ALIGNMENT);
    c.alignments[Y] = skf__alignment((uintptr_t)args->y, FULL_ALIGNMENT);
    c.key = skf__conv_key(args, c.alignments, c.workspace_limit);
    return skf__cuda_run_plan(device, &planner, &c.key, &c);
}
