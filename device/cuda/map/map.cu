/* The elementwise kernel, and the pass that adds a bias and an activation to what a library has computed. */
#include "device/cuda/map/formulas.cuh"
#include "device/kernels/map.h"

enum { OPERANDS = 1 + SKF__MAP_INPUTS };

template <typename T> struct Map {
    int32_t formula, rank;
    T p, q;
    int64_t count;        /* of packs */
    const char *division; /* see skf__integer_division() */
    skf__cuda_notes *notes;
    Divisor shape[SKF_MAX_RANK];
    struct {
        void *data; /* NULL for a constant, and for an input that the formula lacks */
        skf_dtype dtype;
        bool repeats; /* along the innermost axis */
        T constant;
        int64_t strides[SKF_MAX_RANK]; /* the innermost is from one pack to the next */
    } operands[OPERANDS];              /* the output comes first */
};

template <typename T> static __device__ __noinline__ T any_formula(int32_t formula, FORMULA_PARAMETERS)
{
    if constexpr (IS_INTEGER<T>) {
        switch (formula) {
            SKF__INTEGER_FORMULAS(FORMULA_CASE)
        }
    } else {
        switch (formula) {
            SKF__FLOAT_FORMULAS(FORMULA_CASE)
        }
    }
    return 0;
}

template <typename T> DEVICE void locate(const Map<T> &map, int64_t index, int64_t (&offsets)[OPERANDS])
{
    FOR_LANES (k, OPERANDS)
        offsets[k] = 0;
    ROLLED
    for (int32_t axis = map.rank - 1; axis >= 0; axis--) {
        const int64_t place = axis ? split(index, map.shape[axis]) : index;
        FOR_LANES (k, OPERANDS)
            offsets[k] += place * map.operands[k].strides[axis];
    }
}

template <typename T> static __global__ void plain_map_kernel(ARGUMENT Map<T> map)
{
    FOR_EACH (index, map.count) {
        int64_t offsets[OPERANDS];
        locate(map, index, offsets);
        T in[SKF__MAP_INPUTS];
        FOR_LANES (k, SKF__MAP_INPUTS) {
            const auto &operand = map.operands[1 + k];
            in[k] = operand.data ? load_any<T>(operand.data, operand.dtype, offsets[1 + k]) : operand.constant;
        }
        if constexpr (IS_INTEGER<T>)
            if (skf__divides_by_zero(map.formula, in[0], in[1]))
                note_fault(map.notes, map.division, SKF__CUDA_ZERO_DIVISOR, 0, 0);
        if (map.formula != SKF__FORMULA_COPY)
            in[0] = any_formula<T>(map.formula, in[0], in[1], in[2], map.p, map.q);
        store_any(map.operands[0].data, map.operands[0].dtype, offsets[0], in[0]);
    }
}

/* clang-format off */
#define INLINED_FORMULAS(X) \
    X(COPY) X(ADD) X(SUB) X(MUL) X(RELU) X(RELU_BACKWARD) X(RELU6) X(RELU6_BACKWARD) X(SILU) X(SILU_BACKWARD) \
    X(GELU) X(GELU_BACKWARD) X(GELU_TANH) X(GELU_TANH_BACKWARD)
/* clang-format on */
#define INLINED_CASE(name)                                             \
    case SKF__FORMULA_##name:                                          \
        FOR_LANES (i, WIDE)                                            \
            a[i] = formula_##name<float>(a[i], b[i], 0, map.p, map.q); \
        break;

/* For formulas of one or two inputs. */
static __global__ void wide_map_kernel(ARGUMENT Map<float> map)
{
    FOR_EACH (index, map.count) {
        int64_t offsets[OPERANDS];
        locate(map, index, offsets);
        Raw<float, WIDE> raw[2] = {};
        FOR_LANES (k, 2) {
            const auto &operand = map.operands[1 + k];
            if (operand.data && !operand.repeats)
                raw[k] = fetch<float, WIDE>(operand.data, operand.dtype, offsets[1 + k]);
        }
        Pack<float, WIDE> in[2];
        FOR_LANES (k, 2) {
            const auto &operand = map.operands[1 + k];
            if (!operand.data)
                in[k] = splat<float, WIDE>(operand.constant);
            else if (operand.repeats)
                in[k] = splat<float, WIDE>(load_real<float>(operand.data, operand.dtype, offsets[1 + k]));
            else
                in[k] = unpack(raw[k], operand.dtype);
        }
        Pack<float, WIDE> &a = in[0], &b = in[1];
        switch (map.formula) {
            INLINED_FORMULAS(INLINED_CASE)
        default:
            FOR_LANES (i, WIDE)
                a[i] = any_formula<float>(map.formula, a[i], b[i], 0, map.p, map.q);
        }
        store(map.operands[0].data, map.operands[0].dtype, offsets[0], a);
    }
}

template <typename T> static T parameter(double value)
{
    if constexpr (IS_INTEGER<T>)
        return skf__integer_parameter(value);
    else
        return (T)value;
}

/* The map over `length` elements of the innermost axis, from `first` on, in packs of `width`. */
template <typename T> static Map<T> describe(const skf__map_args *args, int64_t first, int64_t length, int width)
{
    const int32_t last = args->rank - 1;
    Map<T> map = {args->formula, args->rank, parameter<T>(args->p), parameter<T>(args->q), 1, NULL, NULL, {}, {}};
    for (int32_t axis = 0; axis <= last; axis++) {
        map.shape[axis] = divisor(axis == last ? length / width : args->shape[axis]);
        map.count *= map.shape[axis].value;
    }
    for (int32_t k = 0; k <= skf__formula_inputs(args->formula); k++) {
        const skf__operand &from = k ? args->in[k - 1] : args->out;
        auto &to = map.operands[k];
        if (!from.data) {
            to.constant = IS_INTEGER<T> ? (T)from.constant.integer : (T)from.constant.real;
            continue;
        }
        to.data = (char *)from.data + first * from.strides[last] * (int64_t)skf__dtype_size(from.dtype);
        to.dtype = from.dtype;
        to.repeats = from.strides[last] == 0;
        memcpy(to.strides, from.strides, sizeof to.strides);
        to.strides[last] *= width;
    }
    return map;
}

static bool suits_packs(const skf__operand &operand, int32_t rank, bool may_repeat)
{
    if (!operand.data)
        return true;
    if (operand.dtype != SKF_F32 && !skf__is_low(operand.dtype))
        return false;
    if (may_repeat && operand.strides[rank - 1] == 0)
        return true;
    for (int32_t axis = 0; axis < rank - 1; axis++)
        if (operand.strides[axis] % WIDE)
            return false;
    return operand.strides[rank - 1] == 1 && allows_vectors({operand.data});
}

template <typename T> static bool plain_map(skf__device *device, const skf__map_args *args, int64_t first)
{
    Map<T> map = describe<T>(args, first, args->shape[args->rank - 1] - first, 1);
    map.division = skf__integer_division(args);
    map.notes = skf__gpu_of(device)->notes;
    return map.count == 0 || launch_each(device, plain_map_kernel<T>, map.count, map);
}

bool skf__cuda_map(skf__device *device, const skf__map_args *args)
{
    if (args->compute != SKF_F32)
        return args->compute == SKF_F64 ? plain_map<double>(device, args, 0) : plain_map<int64_t>(device, args, 0);
    if (skf__cuda_is_transposition(args))
        return skf__cuda_transpose(device, args);
    const int32_t inputs = skf__formula_inputs(args->formula);
    const int64_t length = args->shape[args->rank - 1];
    /* A second launch for the remainder is worth it only on a long axis. */
    bool wide = inputs <= 2 && (length % WIDE == 0 || length > 1024) && suits_packs(args->out, args->rank, false);
    for (int32_t k = 0; k < inputs; k++)
        wide = wide && suits_packs(args->in[k], args->rank, true);
    const int64_t packed = wide ? length / WIDE * WIDE : 0;
    if (packed) {
        const Map<float> map = describe<float>(args, 0, packed, WIDE);
        if (!launch_each(device, wide_map_kernel, map.count, map))
            return false;
    }
    return packed == length || plain_map<float>(device, args, packed);
}

struct Epilogue {
    void *data;
    const void *bias;
    skf_dtype dtype;
    int32_t activation;
    int64_t count;
    Divisor channels, inner;
};

template <typename T, int V> static __global__ void epilogue_kernel(ARGUMENT Epilogue e)
{
    FOR_EACH (pack, e.count / V) {
        Pack<T, V> value = load<T, V>(e.data, e.dtype, pack * V);
        if (e.bias) {
            int64_t line = quotient(pack * V, e.inner);
            const int64_t channel = split(line, e.channels);
            const Pack<T, V> bias = e.inner.value == 1 ? load<T, V>(e.bias, e.dtype, channel)
                                                       : splat<T, V>(load_real<T>(e.bias, e.dtype, channel));
            FOR_LANES (i, V)
                value[i] += bias[i];
        }
        activate<T, V>(e.activation, value, 0);
        store(e.data, e.dtype, pack * V, value);
    }
}

static bool is_activation(int32_t formula)
{
#define IS_ROW(name, inputs, expression) || formula == SKF__FORMULA_##name
    return formula == 0 SKF__ACTIVATION_FORMULAS(IS_ROW);
}

bool skf__cuda_epilogue(skf__device *device, void *data, skf_dtype dtype, int64_t outer, int64_t channels,
                        int64_t inner, const void *bias, int32_t activation)
{
    const int64_t count = outer * channels * inner;
    if (skf__is_float(dtype) && is_activation(activation)) {
        const bool wide =
            dtype != SKF_F64 && (inner == 1 ? channels : inner) % WIDE == 0 && allows_vectors({data, bias});
        const Epilogue e = {data, bias, dtype, activation, count, divisor(channels), divisor(inner)};
        return (!bias && !activation) ||
               launch_each(device, INSTANCE(epilogue_kernel, dtype, wide), count / (wide ? WIDE : 1), e);
    }
    const skf__operand all = {data, dtype, {0}, {channels * inner, inner, 1}};
    const skf__operand addend = {const_cast<void *>(bias), dtype, {0}, {0, 1, 0}};
    skf__map_args map = {SKF__FORMULA_ADD, skf__compute_dtype(dtype), 0, 0, 3, {outer, channels, inner}, all,
                         {all, addend}};
    if (bias && !skf__cuda_map(device, &map))
        return false;
    map.formula = (skf__formula)activation;
    return !activation || skf__cuda_map(device, &map);
}
