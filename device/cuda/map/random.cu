/* Random and regular sequences, and dropout. */
#include "device/cuda/runtime/elements.cuh"

#include "device/kernels/random.h"

DEVICE void unit_values(skf__random_block block, bool normal, float (&values)[4])
{
    FOR_LANES (i, 4)
        values[i] = skf__uniform_float(block.word[i]);
    if (normal) {
        skf__normal_floats(block.word[0], block.word[1], &values[0], &values[1]);
        skf__normal_floats(block.word[2], block.word[3], &values[2], &values[3]);
    }
}

DEVICE void unit_values(skf__random_block block, bool normal, double (&values)[2])
{
    const uint64_t first = skf__join_words(block.word[0], block.word[1]);
    const uint64_t second = skf__join_words(block.word[2], block.word[3]);
    values[0] = skf__uniform_double(first);
    values[1] = skf__uniform_double(second);
    if (normal)
        skf__normal_doubles(first, second, &values[0], &values[1]);
}

template <typename T> static __global__ void real_kernel(ARGUMENT skf__random_args args, skf__cuda_draw queued)
{
    constexpr int PER_BLOCK = sizeof(skf__random_block) / sizeof(T);
    const skf__random draw = resolve_draw(queued);
    const bool normal = args.rule == SKF__FILL_NORMAL;
    FOR_EACH (block, (args.count + PER_BLOCK - 1) / PER_BLOCK) {
        T values[PER_BLOCK];
        unit_values(skf__philox(draw, (uint64_t)block), normal, values);
        FOR_LANES (i, PER_BLOCK) {
            const T value = (T)args.start + (T)args.step * values[i];
            if (block * PER_BLOCK + i < args.count)
                store_real(args.out, args.dtype, block * PER_BLOCK + i, normal ? value : smaller(value, (T)args.last));
        }
    }
}

static __global__ void sequence_kernel(ARGUMENT skf__random_args args, skf__cuda_draw queued)
{
    const skf__random draw = resolve_draw(queued);
    FOR_EACH (i, args.count) {
        if (args.rule == SKF__FILL_ARANGE || args.rule == SKF__FILL_LINSPACE) {
            store_any(args.out, args.dtype, i, skf__sequence_value(&args, i));
            continue;
        }
        const uint64_t step = args.rule == SKF__FILL_COUNT
                                  ? (uint64_t)i * args.span
                                  : skf__uniform_integer(skf__philox(draw, (uint64_t)i), args.span);
        store_any(args.out, args.dtype, i, (int64_t)(args.base + step));
    }
}

bool skf__cuda_random(skf__device *device, const skf__random_args *args)
{
    const bool real = args->rule == SKF__FILL_UNIFORM || args->rule == SKF__FILL_NORMAL;
    const bool draws = real || args->rule == SKF__FILL_INTEGERS;
    const auto kernel = !real ? sequence_kernel : args->dtype == SKF_F64 ? real_kernel<double> : real_kernel<float>;
    return launch_each(device, kernel, args->count / (real ? 2 : 1), *args,
                       draws ? skf__cuda_draw_of(device, args->draw) : skf__cuda_draw{});
}

/* A wide pack is exactly the positions of one block of the draw. */
template <typename T, int V>
static __global__ void dropout_kernel(ARGUMENT skf__dropout_args args, skf__cuda_draw queued)
{
    const skf__random draw = resolve_draw(queued);
    FOR_EACH (pack, args.count / V) {
        Pack<T, V> value = load<T, V>(args.x, args.dtype, pack * V);
        const auto position = (uint64_t)(V == 1 ? skf__dropout_position(&args, pack) : pack * V);
        const skf__random_block block = skf__philox(draw, position / 8);
        FOR_LANES (i, V)
            value[i] = skf__keeps(block, V == 1 ? position : i, args.threshold) ? value[i] * (T)args.scale : 0;
        store(args.y, args.dtype, pack * V, value);
    }
}

bool skf__cuda_dropout(skf__device *device, const skf__dropout_args *args)
{
    const bool wide = args->dtype != SKF_F64 && args->rank == 1 && args->steps[0] == 1 && args->count % WIDE == 0 &&
                      allows_vectors({args->x, args->y});
    return launch_each(device, INSTANCE(dropout_kernel, args->dtype, wide), args->count / (wide ? WIDE : 1), *args,
                       skf__cuda_draw_of(device, args->draw));
}
