/* Reductions and running sums. */
#include "device/cuda/norm/columns.cuh"
#include "device/cuda/runtime/teams.cuh"
#include "device/kernels/reduce.h"

template <typename T> struct Item {
    T value;
    int64_t position; /* of the best value, or -1 before the first */
};

/* A block takes `width` lines and one slice of their length, with `height` threads on each line. */
struct Reduction {
    skf__reduce_args args;
    int32_t width, height; /* powers of two whose product is BLOCK */
    int64_t slices;
    const void *items_in; /* instead of x: the items of an earlier pass, as [outer, length, inner] */
    void *items_out;      /* instead of out: [outer, slices, inner] */
    bool sums_narrow;     /* each thread tries its own share in f32 first */
};

template <typename T> DEVICE T plus(T a, T b)
{
    if constexpr (IS_INTEGER<T>)
        return (T)((uint64_t)a + (uint64_t)b);
    else
        return a + b;
}

template <typename T> DEVICE T times(T a, T b)
{
    if constexpr (IS_INTEGER<T>)
        return (T)((uint64_t)a * (uint64_t)b);
    else
        return a * b;
}

template <typename T> DEVICE Item<T> combine(skf__reducer reducer, Item<T> a, Item<T> b)
{
    if (reducer == SKF__REDUCE_SUM || reducer == SKF__REDUCE_SQUARES)
        return {plus(a.value, b.value), 0};
    if (reducer == SKF__REDUCE_PRODUCT)
        return {times(a.value, b.value), 0};
    if (a.position < 0 || b.position < 0)
        return a.position < 0 ? b : a;
    const Item<T> earlier = a.position < b.position ? a : b, later = a.position < b.position ? b : a;
    const bool largest = reducer == SKF__REDUCE_MAX || reducer == SKF__REDUCE_ARGMAX;
    return SKF__BEATS(largest, later.value, earlier.value) ? later : earlier;
}

template <typename T> DEVICE void write_result(const skf__reduce_args &args, int64_t line, Item<T> item)
{
    if (args.reducer == SKF__REDUCE_ARGMAX || args.reducer == SKF__REDUCE_ARGMIN)
        ((int64_t *)args.out)[line] = item.position;
    else if (args.root)
        store_real(args.out, args.out_dtype, line, sqrt((double)item.value / args.divisor));
    else if (skf__is_float(args.out_dtype))
        store_real(args.out, args.out_dtype, line, (double)item.value / args.divisor);
    else
        store_any(args.out, args.out_dtype, line, item.value);
}

/* A thread's share of a sum of narrow floats, taken in f32. */
DEVICE float narrow_sum(const skf__reduce_args &args, int64_t start, int64_t first, int64_t length, int64_t step)
{
    float sum = 0;
    for (int64_t place = first; place < length; place += step) {
        const float value = load_real<float>(args.x, args.dtype, start + place * args.lines.inner);
        sum += args.reducer == SKF__REDUCE_SQUARES ? value * value : value;
    }
    return sum;
}

template <typename T> static __global__ void reduce_kernel(ARGUMENT Reduction r)
{
    __shared__ Item<T> items[BLOCK];
    const skf__lines lines = r.args.lines;
    const skf__reducer reducer = r.args.reducer;
    const int64_t count = lines.outer * lines.inner;
    /* Neighbouring threads read neighbouring elements. */
    const bool dense = lines.inner == 1;
    const int32_t thread = (int32_t)threadIdx.x, level = dense ? thread % r.height : thread / r.width;
    FOR_EACH_BLOCK (block, (count + r.width - 1) / r.width * r.slices) {
        const int64_t slice = block % r.slices;
        const int64_t line = block / r.slices * r.width + (dense ? thread / r.height : thread % r.width);
        const int64_t start = skf__line_start(lines, line), length = line < count ? lines.length : 0;
        Item<T> item = {(T)(reducer == SKF__REDUCE_PRODUCT), -1};
        const int64_t first = slice * r.height + level, step = r.slices * r.height;
        bool done = false;
        if (r.sums_narrow) {
            const float sum = narrow_sum(r.args, start, first, length, step);
            done = skf__stayed_in_range(reducer, sum);
            item.value = done ? (T)sum : 0;
        }
        for (int64_t place = first; place < length && !done; place += step) {
            const int64_t offset = start + place * lines.inner;
            Item<T> next = {0, place};
            if (r.items_in) {
                next = ((const Item<T> *)r.items_in)[offset];
            } else {
                next.value = load_any<T>(r.args.x, r.args.dtype, offset);
                next.value = reducer == SKF__REDUCE_SQUARES ? times(next.value, next.value) : next.value;
            }
            item = combine(reducer, item, next);
        }
        for (int32_t half = r.height / 2; half > 0; half /= 2) {
            items[thread] = item;
            __syncthreads();
            if (level < half)
                item = combine(reducer, item, items[thread + half * (dense ? 1 : r.width)]);
            __syncthreads();
        }
        if (level == 0 && line < count && r.items_out)
            ((Item<T> *)
                 r.items_out)[skf__line_start({lines.outer, r.slices, lines.inner}, line) + slice * lines.inner] = item;
        else if (level == 0 && line < count)
            write_result(r.args, line, item);
    }
}

static int32_t power_of_two_for(int64_t count, int32_t limit)
{
    int32_t power = 1;
    while (power < limit && power < count)
        power *= 2;
    return power;
}

template <typename T> static bool reduce_lines(skf__device *device, const skf__reduce_args *args, const void *items)
{
    constexpr int64_t FEWEST_EACH = 16, MOST_EACH = 512; /* elements that one thread combines in a row */
    const skf__lines lines = args->lines;
    const int64_t count = lines.outer * lines.inner;
    const int32_t height =
        power_of_two_for(skf__ceil_div(lines.length, 4), BLOCK / power_of_two_for(lines.inner, WARP));
    const int64_t groups = skf__ceil_div(count, BLOCK / height);
    const int64_t to_fill = skf__ceil_div((int64_t)skf__gpu_of(device)->processors * 8, groups);
    const int64_t slices = skf__max(skf__min(to_fill, lines.length / (height * FEWEST_EACH)),
                                    skf__ceil_div(lines.length, height * MOST_EACH));
    SKF__WORKSPACE skf__memory partials = {};
    if (slices > 1 && !(partials = skf__allocate(device, (size_t)(count * slices) * sizeof(Item<T>))).data)
        return false;
    const bool sums_narrow = !items && skf__compute_dtype(args->dtype) == SKF_F32 &&
                             (args->reducer == SKF__REDUCE_SUM || args->reducer == SKF__REDUCE_SQUARES);
    if (!launch(device, reduce_kernel<T>, groups * slices, BLOCK,
                {*args, BLOCK / height, height, slices, items, partials.data, sums_narrow}))
        return false;
    skf__reduce_args rest = *args;
    rest.lines.length = slices;
    return slices == 1 || reduce_lines<T>(device, &rest, partials.data);
}

/* One channel of a thread's rows again, for a sum that has left the range of f32. */
static __device__ __noinline__ double wide_column_sum(const void *x, skf_dtype dtype, int64_t first, int64_t end,
                                                      int64_t step)
{
    double sum = 0;
    for (int64_t offset = first; offset < end; offset += step)
        sum += load_real<double>(x, dtype, offset);
    return sum;
}

/* Sums down wide columns, as a bias gradient and a global average pool are. */
static __global__ void __launch_bounds__(BLOCK, SUM_BLOCKS)
    column_sum_kernel(ARGUMENT Columns columns, const void *x, skf_dtype dtype, double *partials)
{
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<WIDE>(columns, block);
        Pack<float, WIDE> sums = splat<float, WIDE>(0);
        for_rows<3>(
            columns, column, [&](int64_t offset) { return fetch<float, WIDE>(x, dtype, offset); },
            [&](const Raw<float, WIDE> &raw, int64_t) {
                const Pack<float, WIDE> row = unpack(raw, dtype);
                FOR_LANES (i, WIDE)
                    sums[i] += row[i];
            });
        Pack<double, WIDE> totals;
        FOR_LANES (i, WIDE)
            totals[i] = skf__stayed_in_range(SKF__REDUCE_SUM, sums[i])
                            ? sums[i]
                            : wide_column_sum(x, dtype, column.origin + column.first_row * columns.channels + i,
                                              column.origin + columns.rows * columns.channels,
                                              column.row_step * columns.channels);
        write_partials(columns, column, totals, partials, 0, 1);
    }
}

static __global__ void column_total_kernel(ARGUMENT Columns columns, const double *partials,
                                           ARGUMENT skf__reduce_args args)
{
    for_totals<1>(columns, partials, [&](int64_t sample, int64_t channel, const double *totals) {
        store_real(args.out, args.out_dtype, sample * columns.channels + channel, totals[0] / args.divisor);
    });
}

static bool sum_columns(skf__device *device, const skf__reduce_args *args)
{
    const Columns columns =
        plan_columns(device, args->lines.outer, args->lines.length, args->lines.inner, WIDE, SUM_BLOCKS);
    SKF__WORKSPACE skf__memory partials = allocate_partials(device, columns, 1);
    return partials.data &&
           launch(device, column_sum_kernel, columns.blocks, BLOCK, columns, args->x, args->dtype,
                  (double *)partials.data) &&
           launch(device, column_total_kernel, total_blocks(columns), BLOCK, columns, (double *)partials.data, *args);
}

bool skf__cuda_reduce(skf__device *device, const skf__reduce_args *args)
{
    if (!skf__is_float(args->dtype))
        return reduce_lines<int64_t>(device, args, nullptr);
    const bool compares = args->reducer != SKF__REDUCE_SUM && args->reducer != SKF__REDUCE_SQUARES &&
                          args->reducer != SKF__REDUCE_PRODUCT;
    if (compares && args->dtype != SKF_F64)
        return reduce_lines<float>(device, args, nullptr);
    const bool columns = args->reducer == SKF__REDUCE_SUM && args->dtype != SKF_F64 && !args->root &&
                         skf__is_float(args->out_dtype) && args->lines.inner % WIDE == 0 && args->lines.length >= 32 &&
                         allows_vectors({args->x});
    return columns ? sum_columns(device, args) : reduce_lines<double>(device, args, nullptr);
}

/* Each member of a team has a run of the line, and starts from the sum of the runs before it. */
template <typename T>
static __global__ void __launch_bounds__(LARGEST_BLOCK) scan_kernel(ARGUMENT Teams teams, ARGUMENT skf__scan_args args)
{
    __shared__ T runs[LARGEST_BLOCK];
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        const int64_t each = (line.length + line.members - 1) / line.members;
        const int64_t first = line.member * each, end = smaller(first + each, line.length);
        const int64_t origin = line.start + (args.reverse ? (line.length - 1) * line.stride : 0);
        const int64_t step = args.reverse ? -line.stride : line.stride;
        T sum = 0;
        if (!line.solo) {
            for (int64_t place = first; place < end; place++)
                sum = plus(sum, load_any<T>(args.x, args.dtype, origin + place * step));
            runs[line.member] = sum;
            __syncthreads();
            sum = 0;
            for (int32_t member = 0; member < line.member; member++)
                sum = plus(sum, runs[member]);
            __syncthreads();
        }
        ROLLED
        for (int64_t place = first; place < end; place++) {
            sum = plus(sum, load_any<T>(args.x, args.dtype, origin + place * step));
            store_any(args.out, args.out_dtype, origin + place * step, sum);
        }
    }
}

bool skf__cuda_scan(skf__device *device, const skf__scan_args *args)
{
    const Teams teams = plan_teams(args->lines, false);
    const auto kernel = skf__is_float(args->dtype) ? scan_kernel<double> : scan_kernel<int64_t>;
    return launch(device, kernel, teams.blocks, teams.threads, teams, *args);
}
