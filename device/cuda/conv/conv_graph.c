/* Describes a convolution to cuDNN. */
#include "device/cuda/conv/conv_graph.h"
#include "device/kernels/formulas.h"

enum { VIRTUAL_ALIGNMENT = 16 };

static cudnnDataType_t data_type(skf_dtype dtype)
{
    static const cudnnDataType_t types[] = {SKF__DTYPES(SKF__IN_CUDNN)};
    return types[dtype];
}

/* cuDNN has no 1-D convolution: it gets one of height 1. */
static int64_t spatial_rank(const skf__conv_args *args)
{
    return args->window.rank == 3 ? 3 : 2;
}

static bool describe_tensor(skf__conv_graph *graph, const skf__conv_args *args, int which, int64_t alignment)
{
    descriptor *tensor = &graph->tensors[which];
    const int64_t rank = 2 + spatial_rank(args);
    /* cuDNN finds the groups from the channels of x and w. */
    int64_t shape[5] = {which == W      ? args->out_channels
                        : which == BIAS ? 1
                                        : args->batch,
                        which >= Y ? args->out_channels : args->in_channels / (which == W ? args->groups : 1)};
    int64_t strides[5], stride = args->channels_last ? shape[1] : 1;
    for (int64_t i = rank - 1; i >= 2; i--) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        shape[i] = which == X ? axis->input : which == W ? axis->kernel : which == BIAS ? 1 : axis->output;
        strides[i] = stride;
        stride *= shape[i];
    }
    strides[1] = args->channels_last ? 1 : stride;
    strides[0] = args->channels_last ? stride : stride * shape[1];
    const bool is_virtual = which >= IN_MEMORY;
    const cudnnDataType_t type = data_type(is_virtual ? SKF_F32 : args->dtype);
    return create(tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR) &&
           set(*tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type) &&
           set(*tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, shape) &&
           set(*tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, strides) &&
           set_integer(*tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, which + 1) &&
           (!is_virtual || set(*tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual)) &&
           set_integer(*tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment) && finalize(*tensor);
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

static bool describe_convolution(skf__conv_graph *graph, const skf__conv_args *args)
{
#define PASS(type, pass, x, w, y)                                                                               \
    {                                                                                                           \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, {NAME(pass, x), NAME(pass, w), NAME(pass, y)}, \
            NAME(pass, CONV_DESC), NAME(pass, ALPHA), NAME(pass, BETA)                                          \
    }
#define NAME(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
    static const struct pass_names {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t tensors[Y + 1], window, alpha, beta;
    } passes[] = {[SKF__CONV_FORWARD] = PASS(FORWARD, FORWARD, X, W, Y),
                  [SKF__CONV_INPUT_GRADIENT] = PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                  [SKF__CONV_WEIGHT_GRADIENT] = PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const struct pass_names *names = &passes[args->pass];
    const bool is_double = args->dtype == SKF_F64;
    const cudnnBackendAttributeType_t scalar = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    descriptor *operation = &graph->operations[0];
    bool ok = describe_window(&graph->settings[0], args) && create(operation, names->type);
    for (int i = 0; ok && i <= Y; i++)
        ok = set_descriptor(*operation, names->tensors[i], graph->tensors[i == Y && args->bias ? PRODUCT : i]);
    return ok && set_descriptor(*operation, names->window, graph->settings[0]) &&
           set(*operation, names->alpha, scalar, 1, is_double ? (const void *)&doubles[1] : &floats[1]) &&
           set(*operation, names->beta, scalar, 1, is_double ? (const void *)&doubles[0] : &floats[0]) &&
           finalize(*operation);
}

/* The mode of an activation, or the identity if cuDNN lacks it. Its smooth ones are not good to f32's precision. */
static cudnnPointwiseMode_t mode_of(int32_t activation, skf_dtype dtype)
{
    if (activation == SKF__FORMULA_RELU || activation == SKF__FORMULA_RELU6)
        return CUDNN_POINTWISE_RELU_FWD;
    switch (skf__is_low(dtype) ? activation : 0) {
    case SKF__FORMULA_SILU:
        return CUDNN_POINTWISE_SWISH_FWD;
    case SKF__FORMULA_GELU:
        return CUDNN_POINTWISE_GELU_FWD;
    case SKF__FORMULA_GELU_TANH:
        return CUDNN_POINTWISE_GELU_APPROX_TANH_FWD;
    default:
        return CUDNN_POINTWISE_IDENTITY;
    }
}

bool skf__cudnn_may_fuse(const skf__conv_args *args)
{
    return args->pass == SKF__CONV_FORWARD && args->bias && args->channels_last && args->dtype != SKF_F64 &&
           (!args->epilogue || mode_of(args->epilogue, args->dtype) != CUDNN_POINTWISE_IDENTITY);
}

/* Operation 1 adds the bias, and operation 2 is the activation. */
static bool describe_pointwise(skf__conv_graph *graph, const skf__conv_args *args, int place)
{
    const bool adds = place == 1;
    const cudnnPointwiseMode_t mode = adds ? CUDNN_POINTWISE_ADD : mode_of(args->epilogue, args->dtype);
    const cudnnDataType_t compute = CUDNN_DATA_FLOAT;
    const double ceiling = 6;
    descriptor *settings = &graph->settings[place], *operation = &graph->operations[place];
    descriptor from = graph->tensors[adds ? PRODUCT : BIASED], to = graph->tensors[adds && args->epilogue ? BIASED : Y];
    return create(settings, CUDNN_BACKEND_POINTWISE_DESCRIPTOR) &&
           set(*settings, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode) &&
           set(*settings, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &compute) &&
           (adds || args->epilogue != SKF__FORMULA_RELU6 ||
            set(*settings, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, 1, &ceiling)) &&
           finalize(*settings) && create(operation, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) &&
           set_descriptor(*operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, *settings) &&
           set_descriptor(*operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, from) &&
           (!adds || set_descriptor(*operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, graph->tensors[BIAS])) &&
           set_descriptor(*operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to) && finalize(*operation);
}

bool skf__conv_graph_build(skf__conv_graph *graph, cudnnHandle_t handle, const skf__conv_args *args,
                           const int64_t alignments[IN_MEMORY])
{
    const int operations = 1 + (args->bias != NULL) + (args->epilogue != 0);
    const int last = args->epilogue ? BIASED : args->bias ? PRODUCT : Y;
    bool ok = true;
    for (int i = 0; ok && i <= last; i++)
        ok = describe_tensor(graph, args, i, i < IN_MEMORY ? alignments[i] : VIRTUAL_ALIGNMENT);
    for (int i = 0; ok && i < operations; i++)
        ok = i ? describe_pointwise(graph, args, i) : describe_convolution(graph, args);
    return ok && create(&graph->whole, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) &&
           set(graph->whole, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations,
               graph->operations) &&
           set(graph->whole, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle) && finalize(graph->whole);
}

void skf__conv_graph_free(skf__conv_graph *graph)
{
    discard(&graph->whole);
    for (int i = 0; i < MAX_OPERATIONS; i++) {
        discard(&graph->operations[i]);
        discard(&graph->settings[i]);
    }
    for (int i = 0; i < TENSORS; i++)
        discard(&graph->tensors[i]);
}
