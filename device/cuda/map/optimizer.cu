/* The optimizer's update and the gradients' norm, each one launch over all the tensors, and the loss scaler. */
#include "device/cuda/runtime/elements.cuh"

#include "device/kernels/update_factors.h"

#include <cmath>
#include <type_traits>

#define PICK(holds, a, b) ((holds) ? (a) : (b))
#define ANY(holds) (holds)
#define DIFFER(a, b) ((a) < (b) || (a) > (b))
#define ABS(x) std::fabs(x)
#define ROOT(x) std::sqrt(x)
#define WITH_SIGN(x, sign) std::copysign(x, sign)

#define NUMBER float
#define REAL float
#define NAMED(name) name##_f32
#include "device/kernels/update_rules.inc"

#define NUMBER double
#define REAL double
#define NAMED(name) name##_f64
#include "device/kernels/update_rules.inc"

constexpr int64_t CHUNK = BLOCK * WIDE * 2; /* blocks share out the elements in runs of this many */
constexpr int BLOCKS_PER_PROCESSOR = 8;

/* The tensors of one launch, which travel in its arguments. Each one's `first` is the number of chunks before it. */
template <int CAPACITY> struct List {
    static constexpr int ROOM = CAPACITY;
    int32_t count;
    bool vectors;
    bool starts, ends; /* the whole list, which may take several launches */
    int64_t chunks, chunks_each;
    skf__update_tensor tensors[CAPACITY];
};

/* A kernel's arguments can always take 4,096 bytes, and since CUDA 12.1 they can take 32,764. */
constexpr int SHORT_LIST = 40, LONG_LIST = 360;
static_assert(sizeof(List<SHORT_LIST>) + sizeof(skf__optimizer_args) + 16 <= 4096, "a short list must fit");
static_assert(sizeof(List<LONG_LIST>) + sizeof(skf__optimizer_args) + 16 <= 32764, "a long list must fit");

template <int CAPACITY, typename Launch>
static bool launch_lists(const skf__device *device, const skf__update_tensor *tensors, int32_t count,
                         Launch launch_list)
{
    int32_t done = 0;
    do {
        List<CAPACITY> list = {smaller(count - done, CAPACITY),
                               skf__cuda_uses(SKF__PATH_VECTORS),
                               done == 0,
                               count - done <= CAPACITY,
                               0,
                               0,
                               {}};
        for (int32_t i = 0; i < list.count; i++) {
            list.tensors[i] = tensors[done++];
            list.tensors[i].first = list.chunks;
            list.chunks += skf__ceil_div(list.tensors[i].count, CHUNK);
        }
        const int64_t most_blocks = (int64_t)skf__gpu_of(device)->processors * BLOCKS_PER_PROCESSOR;
        list.chunks_each = skf__max(skf__ceil_div(list.chunks, most_blocks), 1);
        if (!launch_list(list, skf__ceil_div(list.chunks, list.chunks_each)))
            return false;
    } while (done < count);
    return true;
}

/* Calls launch_list(list, blocks) once, or more often if one list cannot hold the tensors. */
template <typename Launch>
static bool for_lists(const skf__device *device, const skf__update_tensor *tensors, int32_t count, Launch launch_list)
{
    return count > SHORT_LIST && skf__cuda_uses(SKF__PATH_LISTS)
               ? launch_lists<LONG_LIST>(device, tensors, count, launch_list)
               : launch_lists<SHORT_LIST>(device, tensors, count, launch_list);
}

/* A block's part of one tensor is first..packed in wide packs, and then packed..end singly. */
struct Share {
    int64_t first, packed, end;
};

/* Calls visit(tensor, share) for each tensor that this block has a part of. */
template <int CAPACITY, typename Visit> DEVICE void for_shares(const List<CAPACITY> &list, Visit visit)
{
    const int64_t first_chunk = blockIdx.x * list.chunks_each, end_chunk = first_chunk + list.chunks_each;
    int32_t low = 0, high = list.count - 1;
    while (low < high) {
        const int32_t middle = high - (high - low) / 2;
        if (list.tensors[middle].first <= first_chunk)
            low = middle;
        else
            high = middle - 1;
    }
    ROLLED
    for (int32_t owner = low; owner < list.count && list.tensors[owner].first < end_chunk; owner++) {
        const skf__update_tensor &tensor = list.tensors[owner];
        uintptr_t addresses = (uintptr_t)tensor.value | (uintptr_t)tensor.grad | (uintptr_t)tensor.low;
        FOR_LANES (k, SKF__UPDATE_STATES)
            addresses |= (uintptr_t)tensor.state[k];
        const bool wide =
            list.vectors && addresses % 16 == 0 && tensor.grad_dtype != SKF_F64 && tensor.dtype != SKF_F64;
        const int64_t first = larger<int64_t>(first_chunk - tensor.first, 0) * CHUNK;
        const int64_t end = smaller((end_chunk - tensor.first) * CHUNK, tensor.count);
        visit(tensor, Share{first, wide ? end / WIDE * WIDE : first, end});
    }
}

#define FOR_PACKED(i, share) \
    ROLLED                   \
    for (int64_t i = (share).first + threadIdx.x * WIDE; i < (share).packed; i += BLOCK * WIDE)
#define FOR_SINGLE(i, share) \
    ROLLED                   \
    for (int64_t i = (share).packed + threadIdx.x; i < (share).end; i += BLOCK)

/* Blue's algorithm: f64 values whose squares would leave its range are scaled, and summed apart. */
struct Squares {
    double small, middle, large;
};

DEVICE void add_square(Squares &sums, double value)
{
    if (fabs(value) > 0x1p400)
        sums.large += (value * 0x1p-600) * (value * 0x1p-600);
    else if (fabs(value) < 0x1p-400)
        sums.small += (value * 0x1p600) * (value * 0x1p600);
    else
        sums.middle += value * value;
}

DEVICE Squares block_sums(const Squares &sums)
{
    return {block_reduce(sums.small, Sum()), block_reduce(sums.middle, Sum()), block_reduce(sums.large, Sum())};
}

template <int CAPACITY>
static __global__ void __launch_bounds__(BLOCK)
    norm_kernel(ARGUMENT List<CAPACITY> list, volatile Squares *partials, double *total, skf__cuda_state *state)
{
    Squares sums = {};
    for_shares(list, [&](const skf__update_tensor &tensor, const Share &share) {
        const auto dtype = (skf_dtype)tensor.grad_dtype;
        FOR_PACKED (i, share) {
            const Pack<float, WIDE> grad = load<float, WIDE>(tensor.grad, dtype, i);
            FOR_LANES (k, WIDE)
                sums.middle += (double)grad[k] * grad[k];
        }
        FOR_SINGLE (i, share)
            add_square(sums, load_real<double>(tensor.grad, dtype, i));
    });
    sums = block_sums(sums);
    if (threadIdx.x == 0) {
        partials[blockIdx.x].small = sums.small;
        partials[blockIdx.x].middle = sums.middle;
        partials[blockIdx.x].large = sums.large;
    }
    if (!is_last_block(state))
        return;
    sums = {};
    for (unsigned block = threadIdx.x; block < gridDim.x; block += BLOCK) {
        sums.small += partials[block].small;
        sums.middle += partials[block].middle;
        sums.large += partials[block].large;
    }
    sums = block_sums(sums);
    if (threadIdx.x != 0)
        return;
    const double norm = hypot(hypot(sqrt(sums.small) * 0x1p-600, sqrt(sums.middle)), sqrt(sums.large) * 0x1p600);
    *total = list.starts ? norm : hypot(*total, norm);
}

bool skf__cuda_grad_norm(skf__device *device, const skf__grad_norm_args *args)
{
    const skf__gpu *gpu = skf__gpu_of(device);
    SKF__WORKSPACE skf__memory partials =
        skf__allocate(device, (size_t)gpu->processors * BLOCKS_PER_PROCESSOR * sizeof(Squares));
    return partials.data && for_lists(device, args->tensors, args->count, [&](const auto &list, int64_t blocks) {
               return launch(device, norm_kernel<std::decay_t<decltype(list)>::ROOM>, blocks, BLOCK, list,
                             (Squares *)partials.data, args->norm, gpu->state);
           });
}

/* Works out on copies what this step will do to the counters, which stay as they are while any block may read them.
 * False if the step is skipped. Otherwise it gives the factors for `tensor`, unless that is NULL. */
static __device__ __noinline__ bool foresee(const skf__optimizer_args *given, bool halted,
                                            const skf__update_tensor *tensor, skf__update_factors *factors)
{
    skf__optimizer_args args = *given;
    skf__update_status status = *args.status;
    skf__loss_scale scaler = args.scaler ? *args.scaler : skf__loss_scale{};
    args.status = &status;
    args.scaler = args.scaler ? &scaler : nullptr;
    skf__begin_update(&args, halted);
    if (status.skip != 0 || !tensor)
        return status.skip == 0;
    skf__update_tensor alone = *tensor;
    double steps = args.steps ? args.steps[alone.slot] : 0;
    args.steps = &steps;
    alone.slot = 0;
    skf__count_update(&args, &alone);
    *factors = skf__factors_of(&args, &alone);
    return true;
}

template <typename T, int V, typename Terms>
DEVICE void update(const skf__update_tensor &tensor, const Terms &terms, int64_t at)
{
    const auto grad_dtype = (skf_dtype)tensor.grad_dtype, low_dtype = (skf_dtype)tensor.low_dtype;
    const bool reads_low = tensor.low && (tensor.is_master || !tensor.value);
    const Raw<T, V> raw_grad = fetch<T, V>(tensor.grad, grad_dtype, at);
    Pack<T, V> values = {}, states[SKF__UPDATE_STATES] = {};
    if (tensor.value)
        values = load<T, V>(tensor.value, DTYPE_OF<T>, at);
    FOR_LANES (k, SKF__UPDATE_STATES)
        if (tensor.state[k])
            states[k] = load<T, V>(tensor.state[k], DTYPE_OF<T>, at);
    if (reads_low) {
        const Pack<T, V> lows = load<T, V>(tensor.low, low_dtype, at);
        FOR_LANES (i, V)
            values[i] = tensor.value ? skf__current_master((float)values[i], rounded((float)values[i], low_dtype),
                                                           (float)lows[i])
                                     : lows[i];
    }
    const Pack<T, V> grads = unpack(raw_grad, grad_dtype);
    const auto rule = (skf__update_rule)tensor.rule;
    FOR_LANES (i, V) {
        T state[SKF__UPDATE_STATES] = {states[0][i], states[1][i], states[2][i]};
        if constexpr (DTYPE_OF<T> == SKF_F64)
            values[i] = update_f64(rule, &terms, values[i], grads[i], state);
        else
            values[i] = update_f32(rule, &terms, values[i], grads[i], state);
        FOR_LANES (k, SKF__UPDATE_STATES)
            states[k][i] = state[k];
    }
    if (tensor.value)
        store(tensor.value, DTYPE_OF<T>, at, values);
    if (tensor.low)
        store(tensor.low, low_dtype, at, values);
    FOR_LANES (k, SKF__UPDATE_STATES)
        if (tensor.state[k])
            store(tensor.state[k], DTYPE_OF<T>, at, states[k]);
}

template <int CAPACITY>
static __global__ void __launch_bounds__(BLOCK, 2)
    update_kernel(ARGUMENT List<CAPACITY> list, ARGUMENT skf__optimizer_args args, skf__cuda_state *state)
{
    __shared__ skf__update_factors foreseen;
    __shared__ bool runs;
    const bool halted = state->halted != 0;
    for_shares(list, [&](const skf__update_tensor &listed, const Share &share) {
        __syncthreads();
        if (threadIdx.x == 0)
            runs = foresee(&args, halted, &listed, &foreseen);
        __syncthreads();
        if (!runs)
            return;
        const skf__update_tensor tensor = listed;
        if (tensor.dtype == SKF_F64) {
            const terms_f64 terms = terms_of_f64(&foreseen);
            FOR_SINGLE (i, share)
                update<double, 1>(tensor, terms, i);
            return;
        }
        const terms_f32 terms = terms_of_f32(&foreseen);
        FOR_PACKED (i, share)
            update<float, WIDE>(tensor, terms, i);
        FOR_SINGLE (i, share)
            update<float, 1>(tensor, terms, i);
    });
    if (!is_last_block(state))
        return;
    if (threadIdx.x == 0) {
        runs = foresee(&args, halted, nullptr, nullptr);
        if (list.ends)
            skf__begin_update(&args, halted);
    }
    __syncthreads();
    for (auto i = (int32_t)threadIdx.x; runs && i < list.count; i += BLOCK)
        skf__count_update(&args, &list.tensors[i]);
}

bool skf__cuda_optimizer(skf__device *device, const skf__optimizer_args *args)
{
    return for_lists(device, args->tensors, args->count, [&](const auto &list, int64_t blocks) {
        return launch(device, update_kernel<std::decay_t<decltype(list)>::ROOM>, blocks, BLOCK, list, *args,
                      skf__gpu_of(device)->state);
    });
}

static __global__ void loss_scale_kernel(ARGUMENT skf__loss_scale_args args, skf__cuda_notes *notes)
{
    if (threadIdx.x == 0 && skf__update_loss_scale(&args))
        notes->stuck = 1;
}

bool skf__cuda_loss_scale(skf__device *device, const skf__loss_scale_args *args)
{
    return launch(device, loss_scale_kernel, 1, WARP, *args, skf__gpu_of(device)->notes);
}
