/* The calls of cuDNN's backend API that the backend makes, for convolutions.
 * It has three engines, which it offers from the slowest to the fastest, and none for a dilation of 3. They take
 * a bias and an activation at no cost, except in a grouped convolution. */
#include "tests/cuda/emulator/emulator.h"

#include <cudnn.h>
#include <stdlib.h>

enum { MAX_ATTRIBUTES = 8, MAX_VALUES = 5, ENGINES = 4, ENGINE_KNOB = 7 };
enum { X, W, Y, BIAS, TENSORS };

static const struct {
    int64_t workspace_bytes, note_count;
    cudnnBackendNumericalNote_t notes[2];
} engines[ENGINES] = {{0, 0, {0}},
                      {2 << 20, 0, {0}},
                      {512, 2, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                      {0, 1, {CUDNN_NUMERICAL_NOTE_WINOGRAD}}};

/* Every shape has three spatial axes here. */
typedef struct {
    cudnnBackendDescriptorType_t pass;
    skf_dtype dtype;
    int64_t shapes[3][MAX_VALUES], strides[3][MAX_VALUES], ids[TENSORS], alignments[TENSORS];
    int64_t before[3], steps[3], dilations[3];
    int64_t engine;
    cudnnPointwiseMode_t activation; /* CUDNN_POINTWISE_ADD for none */
    double ceiling;
    void *data[TENSORS], *workspace;
} convolution;

typedef struct {
    cudnnBackendAttributeName_t name;
    int64_t count, values[MAX_VALUES];
} attribute;

typedef struct {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    int32_t count;
    attribute attributes[MAX_ATTRIBUTES];
    convolution problem; /* passed on from an operation to all that is built on it */
} object;

static const attribute *seek(const object *owner, cudnnBackendAttributeName_t name)
{
    for (int32_t i = 0; i < owner->count; i++)
        if (owner->attributes[i].name == name)
            return &owner->attributes[i];
    return NULL;
}

static const attribute *find(const object *owner, cudnnBackendAttributeName_t name)
{
    if (!seek(owner, name))
        emulate_fault("a cuDNN descriptor lacks an attribute");
    return seek(owner, name);
}

static void *pointer_at(const attribute *list, int64_t index)
{
    void *pointer;
    memcpy(&pointer, &list->values[index], sizeof pointer);
    return pointer;
}

static const object *part(const object *owner, cudnnBackendAttributeName_t name)
{
    const object *found = pointer_at(find(owner, name), 0);
    if (!found->finalized)
        emulate_fault("a cuDNN descriptor is used before it is finalized");
    return found;
}

size_t cudnnGetVersion(void)
{
    return emulated_quirk("cudnn_9.14") ? 91400 : CUDNN_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_BAD_PARAM ? "bad parameter" : "emulated error";
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    memset(message, 0, max_size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    return (*handle = calloc(1, sizeof **handle)) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    object *made = *descriptor = calloc(1, sizeof *made);
    if (made)
        made->type = descriptorType;
    return made ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements)
{
    object *self = descriptor;
    if (self->finalized || self->count == MAX_ATTRIBUTES || elementCount > MAX_VALUES)
        return CUDNN_STATUS_BAD_PARAM;
    const bool is_long = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_DOUBLE ||
                         attributeType == CUDNN_TYPE_VOID_PTR || attributeType == CUDNN_TYPE_HANDLE ||
                         attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    attribute *added = &self->attributes[self->count++];
    *added = (attribute){attributeName, elementCount, {0}};
    memcpy(added->values, arrayOfElements,
           (size_t)elementCount * (is_long                               ? 8
                                   : attributeType == CUDNN_TYPE_BOOLEAN ? 1
                                                                         : 4));
    return CUDNN_STATUS_SUCCESS;
}

/* Copies a list whose first `kept` values stay in front, and whose others move to the end of `length`. */
static void widen(int64_t *to, int64_t length, const attribute *from, int64_t kept, int64_t filler)
{
    const int64_t gap = length - from->count;
    for (int64_t i = 0; i < length; i++)
        to[i] = i < kept ? from->values[i] : i < kept + gap ? filler : from->values[i - gap];
}

static bool finalize_operation(object *self)
{
#define NAME(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
    static const cudnnBackendAttributeName_t names[][4] = {
        {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y), NAME(FORWARD_CONV_DESC)},
        {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY), NAME(BWD_FILTER_CONV_DESC)},
        {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY), NAME(BWD_DATA_CONV_DESC)}};
    const cudnnBackendAttributeName_t *own = names[self->type - CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR];
    convolution *c = &self->problem;
    c->pass = self->type;
    for (int i = X; i <= Y; i++) {
        const object *tensor = part(self, own[i]);
        const int64_t type = find(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE)->values[0];
        const skf_dtype low = type == CUDNN_DATA_HALF ? SKF_F16 : SKF_BF16;
        if (i == X)
            c->dtype = type == CUDNN_DATA_FLOAT ? SKF_F32 : type == CUDNN_DATA_DOUBLE ? SKF_F64 : low;
        widen(c->shapes[i], MAX_VALUES, find(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS), 2, 1);
        widen(c->strides[i], MAX_VALUES, find(tensor, CUDNN_ATTR_TENSOR_STRIDES), 2, 0);
        c->ids[i] = find(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values[0];
        c->alignments[i] = find(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->values[0];
    }
    const object *window = part(self, own[3]);
    int64_t after[3];
    widen(c->before, 3, find(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), 0, 0);
    widen(after, 3, find(window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS), 0, 0);
    widen(c->steps, 3, find(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), 0, 1);
    widen(c->dilations, 3, find(window, CUDNN_ATTR_CONVOLUTION_DILATIONS), 0, 1);
    for (int i = 0; i < 3; i++) {
        const int64_t room = c->shapes[X][2 + i] + 2 * after[i] - (c->shapes[W][2 + i] - 1) * c->dilations[i] - 1;
        if (after[i] != c->before[i] || room < 0 || room / c->steps[i] + 1 != c->shapes[Y][2 + i])
            emulate_fault("a convolution's output does not follow from its input and even padding");
    }
    return c->dilations[2] != 3;
}

/* A convolution, then perhaps the addition of a bias, and then perhaps an activation, joined by virtual tensors. */
static void finalize_graph(object *self)
{
    const attribute *operations = find(self, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    convolution *c = &self->problem;
    *c = part(self, CUDNN_ATTR_OPERATIONGRAPH_OPS)->problem;
    for (int64_t i = 1; i < operations->count; i++) {
        const object *operation = pointer_at(operations, i);
        const object *settings = part(operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        const object *from = part(operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
        const object *to = part(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        const attribute *ceiling = seek(settings, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP);
        c->activation = (cudnnPointwiseMode_t)find(settings, CUDNN_ATTR_POINTWISE_MODE)->values[0];
        c->ceiling = ceiling ? skf__load_double(ceiling->values, SKF_F64, 0) : INFINITY;
        if (find(from, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values[0] != c->ids[Y] ||
            !seek(from, CUDNN_ATTR_TENSOR_IS_VIRTUAL) || (i == 1) != (c->activation == CUDNN_POINTWISE_ADD) ||
            c->strides[Y][1] != 1 || (i + 1 == operations->count && seek(to, CUDNN_ATTR_TENSOR_IS_VIRTUAL)))
            emulate_fault("a graph's operations do not form a chain that cuDNN fuses");
        c->ids[Y] = find(to, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values[0];
        c->alignments[Y] = find(to, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->values[0];
        if (i == 1) {
            const object *bias = part(operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
            c->ids[BIAS] = find(bias, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values[0];
            c->alignments[BIAS] = find(bias, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->values[0];
        }
    }
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    object *self = descriptor;
    bool ok = true;
    if (self->type >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
        self->type <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
        ok = finalize_operation(self);
    } else if (self->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        finalize_graph(self);
    } else if (self->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        self->problem = part(self, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)->problem;
        const bool is_fallback = (int32_t)find(self, CUDNN_ATTR_ENGINEHEUR_MODE)->values[0] == CUDNN_HEUR_MODE_FALLBACK;
        ok = !emulated_quirk("no_engines") && (is_fallback || !emulated_quirk("only_fallbacks"));
    } else if (self->type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) {
        self->problem = part(self, CUDNN_ATTR_ENGINE_OPERATION_GRAPH)->problem;
        self->problem.engine = find(self, CUDNN_ATTR_ENGINE_GLOBAL_INDEX)->values[0];
    } else if (self->type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
        self->problem = part(self, CUDNN_ATTR_ENGINECFG_ENGINE)->problem;
        ok = find(part(self, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES), CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)->values[0] ==
             ENGINE_KNOB;
    } else if (self->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        self->problem = part(self, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)->problem;
    }
    self->finalized = ok;
    return ok ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t *elementCount, void *arrayOfElements)
{
    const object *self = descriptor;
    const int64_t engine = self->problem.engine;
    *elementCount = attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS ? ENGINES : 1;
    if (!self->finalized)
        return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        for (int64_t i = 0; i < skf__min(*elementCount, requestedElementCount); i++) {
            object *filled = ((object **)arrayOfElements)[i];
            filled->problem = self->problem;
            filled->problem.engine = attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS ? i : engine;
            filled->finalized = true;
        }
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *elementCount = engines[engine].note_count;
        memcpy(arrayOfElements, engines[engine].notes, (size_t)*elementCount * sizeof *engines->notes);
    } else if (attributeName == CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE) {
        *(cudnnBackendKnobType_t *)arrayOfElements = CUDNN_KNOB_TYPE_TILE_SIZE;
    } else {
        *(int64_t *)arrayOfElements = attributeName == CUDNN_ATTR_ENGINE_GLOBAL_INDEX      ? engine
                                      : attributeName == CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE ? ENGINE_KNOB
                                      : attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
                                          ? engines[engine].workspace_bytes
                                          : ENGINES;
    }
    return CUDNN_STATUS_SUCCESS;
}

static int64_t count_of(const int64_t *shape, int first)
{
    int64_t count = 1;
    for (int i = first; i < MAX_VALUES; i++)
        count *= shape[i];
    return count;
}

/* Splits a row-major index into `place`, from axis `first` on. */
static void unravel(int64_t index, const int64_t *shape, int first, int64_t *place)
{
    for (int i = MAX_VALUES - 1; i >= first; i--) {
        place[i] = index % shape[i];
        index /= shape[i];
    }
}

static int64_t offset_of(const convolution *c, int tensor, const int64_t *place)
{
    int64_t offset = 0;
    for (int i = 0; i < MAX_VALUES; i++)
        offset += place[i] * c->strides[tensor][i];
    return offset;
}

static double activate(const convolution *c, double x)
{
    switch (c->activation) {
    case CUDNN_POINTWISE_RELU_FWD:
        return x < 0 || (isnan(x) && emulated_quirk("relu_loses_nan")) ? 0 : x > c->ceiling ? c->ceiling : x;
    case CUDNN_POINTWISE_SWISH_FWD:
        return x / (1 + exp(-x));
    case CUDNN_POINTWISE_GELU_FWD:
        return x * erfc(-x / M_SQRT2) / 2;
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    default:
        return x;
    }
}

/* Each pass sums the same products of x, w and y, into a different one of them. */
static void convolve(const void *state)
{
    const convolution *c = state;
    const int written = c->pass == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? Y
                        : c->pass == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? X
                                                                                                  : W;
    const int first = (written + 1) % 3, second = (written + 2) % 3;
    const int64_t count = count_of(c->shapes[written], 0), per_group = c->shapes[W][1];
    const int64_t outputs_per_group = c->shapes[Y][1] / (c->shapes[X][1] / per_group);
    double *sums = calloc((size_t)count, sizeof *sums);
    if (!sums)
        emulate_fault("out of memory");
    for (int64_t i = 0; i < count_of(c->shapes[Y], 0); i++) {
        int64_t x[MAX_VALUES], w[MAX_VALUES], y[MAX_VALUES];
        unravel(i, c->shapes[Y], 0, y);
        for (int64_t tap = 0; tap < count_of(c->shapes[W], 2); tap++) {
            unravel(tap, c->shapes[W], 2, w);
            bool inside = true;
            for (int axis = 0; axis < 3; axis++) {
                x[2 + axis] = y[2 + axis] * c->steps[axis] - c->before[axis] + w[2 + axis] * c->dilations[axis];
                inside = inside && x[2 + axis] >= 0 && x[2 + axis] < c->shapes[X][2 + axis];
            }
            x[0] = y[0];
            w[0] = y[1];
            for (w[1] = 0; inside && w[1] < per_group; w[1]++) {
                x[1] = y[1] / outputs_per_group * per_group + w[1];
                const int64_t offsets[3] = {offset_of(c, X, x), offset_of(c, W, w), offset_of(c, Y, y)};
                sums[offsets[written]] += skf__load_double(c->data[first], c->dtype, offsets[first]) *
                                          skf__load_double(c->data[second], c->dtype, offsets[second]);
            }
        }
    }
    for (int64_t i = 0; i < count; i++) {
        if (c->data[BIAS])
            sums[i] = activate(c, sums[i] + skf__load_double(c->data[BIAS], c->dtype, i % c->shapes[Y][1]));
        skf__store_double(c->data[written], c->dtype, i, sums[i]);
    }
    free(sums);
    if (engines[c->engine].workspace_bytes)
        ((char *)c->workspace)[engines[c->engine].workspace_bytes - 1] = -1;
    emulate_delay((double)(ENGINES - 1 - c->engine + (c->data[BIAS] && per_group < c->shapes[X][1])));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    convolution c = ((const object *)executionPlan)->problem;
    const attribute *ids = find(variantPack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (int i = X; i <= (c.ids[BIAS] ? BIAS : Y); i++) {
        for (int64_t k = 0; k < ids->count; k++)
            if (ids->values[k] == c.ids[i])
                c.data[i] = pointer_at(find(variantPack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS), k);
        if (!c.data[i] || (uintptr_t)c.data[i] % (uintptr_t)c.alignments[i])
            return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
    }
    if (c.data[BIAS] && emulated_quirk("fusion_fails"))
        return CUDNN_STATUS_EXECUTION_FAILED;
    c.workspace = pointer_at(find(variantPack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE), 0);
    return emulate_queue(handle->stream, convolve, &c, sizeof c, 0, 0) ? CUDNN_STATUS_EXECUTION_FAILED
                                                                       : CUDNN_STATUS_SUCCESS;
}
