/* The optimizer's update and the gradients' norm, each one launch over all the tensors, and the loss scaler. */
#include "device/cuda/elements.cuh"

#include "device/kernels/optimizer.h"

constexpr int64_t CHUNK = BLOCK * WIDE * 4; /* the elements that a block takes */

/* The list of tensors on the device, where each one's `first` is the number of chunks before it. */
struct Table {
    const skf__update_tensor *tensors;
    int32_t count;
    int64_t chunks;
    bool vectors;
};

static bool upload_table(skf__device *device, const skf__update_tensor *tensors, int32_t count, skf__memory *memory,
                         Table *table)
{
    *table = {nullptr, count, 0, skf__cuda_uses(SKF__PATH_VECTORS)};
    if (count == 0)
        return true;
    const size_t bytes = (size_t)count * sizeof *tensors;
    auto *copy = (skf__update_tensor *)skf__cuda_host->try_malloc(bytes);
    if (!copy)
        return skf__fail(SKF_ENOMEM, "optimizer_step", "out of host memory for a list of %d tensors", count);
    for (int32_t i = 0; i < count; i++) {
        copy[i] = tensors[i];
        copy[i].first = table->chunks;
        table->chunks += skf__ceil_div(tensors[i].count, CHUNK);
    }
    *memory = skf__allocate(device, bytes);
    table->tensors = (const skf__update_tensor *)memory->data;
    const bool ok = memory->data && skf__cuda_write(device, memory->data, copy, bytes);
    skf__cuda_host->free(copy);
    return ok;
}

DEVICE int32_t owner_of(const Table &table, int64_t chunk)
{
    int32_t low = 0, high = table.count - 1;
    while (low < high) {
        const int32_t middle = high - (high - low) / 2;
        if (table.tensors[middle].first <= chunk)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* A chunk is first..packed in wide packs, and then packed..end singly. */
struct Chunk {
    int64_t first, packed, end;
};

DEVICE Chunk chunk_of(const Table &table, const skf__update_tensor &tensor, int64_t chunk, uintptr_t addresses)
{
    const int64_t first = (chunk - tensor.first) * CHUNK, end = smaller(first + CHUNK, tensor.count);
    const bool wide = table.vectors && addresses % 16 == 0 && tensor.grad_dtype != SKF_F64;
    return {first, wide ? end / WIDE * WIDE : first, end};
}

#define FOR_PACKED(i, chunk) \
    ROLLED                   \
    for (int64_t i = (chunk).first + threadIdx.x * WIDE; i < (chunk).packed; i += BLOCK * WIDE)
#define FOR_SINGLE(i, chunk) \
    ROLLED                   \
    for (int64_t i = (chunk).packed + threadIdx.x; i < (chunk).end; i += BLOCK)

static __global__ void squares_kernel(ARGUMENT Table table, double *partials)
{
    FOR_EACH_BLOCK (number, table.chunks) {
        const skf__update_tensor tensor = table.tensors[owner_of(table, number)];
        const Chunk chunk = chunk_of(table, tensor, number, (uintptr_t)tensor.grad);
        const auto dtype = (skf_dtype)tensor.grad_dtype;
        double sum = 0;
        FOR_PACKED (i, chunk) {
            const Pack<float, WIDE> grad = load<float, WIDE>(tensor.grad, dtype, i);
            FOR_LANES (k, WIDE)
                sum += (double)grad[k] * grad[k];
        }
        FOR_SINGLE (i, chunk) {
            const double grad = load_real<double>(tensor.grad, dtype, i);
            sum += grad * grad;
        }
        sum = block_reduce(sum, Sum());
        if (threadIdx.x == 0)
            partials[number] = sum;
    }
}

static __global__ void square_sum_kernel(const double *partials, int64_t count, double *square_sum)
{
    double sum = 0;
    FOR_EACH (i, count)
        sum += partials[i];
    sum = block_reduce(sum, Sum());
    if (threadIdx.x == 0)
        *square_sum = sum;
}

bool skf__cuda_grad_norm(skf__device *device, const skf__grad_norm_args *args)
{
    SKF__WORKSPACE skf__memory list = {};
    Table table;
    if (!upload_table(device, args->tensors, args->count, &list, &table))
        return false;
    SKF__WORKSPACE skf__memory partials = skf__allocate(device, (size_t)(table.chunks + 1) * sizeof(double));
    return partials.data && launch(device, squares_kernel, table.chunks, BLOCK, table, (double *)partials.data) &&
           launch(device, square_sum_kernel, 1, LARGEST_BLOCK, (double *)partials.data, table.chunks, args->square_sum);
}

static __global__ void __launch_bounds__(BLOCK) plan_kernel(ARGUMENT skf__optimizer_args args, ARGUMENT Table table,
                                                            skf__update_plan *plans, const skf__cuda_notes *notes)
{
    if (threadIdx.x == 0)
        skf__begin_update(&args, ((const volatile skf__cuda_notes *)notes)->faulted != 0);
    __syncthreads();
    if (args.status->skip != 0)
        return;
    FOR_EACH (i, table.count) {
        skf__count_update(&args, &table.tensors[i]);
        plans[i] = skf__plan_update(&args, &table.tensors[i]);
    }
}

template <typename T, int V>
DEVICE void update(const skf__update_tensor &tensor, const skf__update_plan &plan, int64_t at)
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
    FOR_LANES (i, V) {
        T state[SKF__UPDATE_STATES] = {states[0][i], states[1][i], states[2][i]};
        if constexpr (DTYPE_OF<T> == SKF_F64)
            values[i] = skf__update_f64((skf__update_rule)tensor.rule, &plan, values[i], grads[i], state);
        else
            values[i] = skf__update_f32((skf__update_rule)tensor.rule, &plan, values[i], grads[i], state);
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

static __global__ void __launch_bounds__(BLOCK, 2)
    update_kernel(ARGUMENT Table table, const skf__update_plan *plans, const skf__update_status *status)
{
    if (status->skip != 0)
        return;
    FOR_EACH_BLOCK (number, table.chunks) {
        const int32_t owner = owner_of(table, number);
        const skf__update_tensor tensor = table.tensors[owner];
        const skf__update_plan plan = plans[owner];
        uintptr_t addresses = (uintptr_t)tensor.value | (uintptr_t)tensor.grad | (uintptr_t)tensor.low;
        FOR_LANES (k, SKF__UPDATE_STATES)
            addresses |= (uintptr_t)tensor.state[k];
        Chunk chunk = chunk_of(table, tensor, number, addresses);
        if (tensor.dtype == SKF_F64) {
            chunk.packed = chunk.first;
            FOR_SINGLE (i, chunk)
                update<double, 1>(tensor, plan, i);
            continue;
        }
        FOR_PACKED (i, chunk)
            update<float, WIDE>(tensor, plan, i);
        FOR_SINGLE (i, chunk)
            update<float, 1>(tensor, plan, i);
    }
}

bool skf__cuda_optimizer(skf__device *device, const skf__optimizer_args *args)
{
    SKF__WORKSPACE skf__memory list = {};
    Table table;
    if (!upload_table(device, args->tensors, args->count, &list, &table))
        return false;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)(args->count + 1) * sizeof(skf__update_plan));
    auto *plans = (skf__update_plan *)memory.data;
    return plans && launch(device, plan_kernel, 1, BLOCK, *args, table, plans, skf__gpu_of(device)->notes) &&
           launch(device, update_kernel, table.chunks, BLOCK, table, plans, args->status);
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
