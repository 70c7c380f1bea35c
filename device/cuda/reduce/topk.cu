/* The first k of each line in sorted order: by k searches while k is small, and otherwise by a bitonic sort. */
#include "device/cuda/runtime/teams.cuh"
#include "device/kernels/reduce.h"

constexpr int64_t MOST_SEARCHES = 32;

/* Entries sort by rising key and then by rising position, so no two of a line are equal. */
struct Entry {
    uint64_t key;
    int64_t position;
};

DEVICE Entry last_entry()
{
    return {UINT64_MAX, INT64_MAX};
}

DEVICE bool precedes(const Entry &a, const Entry &b)
{
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

DEVICE Entry entry_at(const skf__topk_args &args, int64_t start, int64_t position)
{
    const int64_t offset = start + position * args.lines.inner;
    const uint64_t key = skf__is_float(args.dtype) ? skf__real_key(load_real<double>(args.x, args.dtype, offset))
                                                   : skf__integer_key(load_any<int64_t>(args.x, args.dtype, offset));
    return {args.smallest ? key : ~key, position};
}

DEVICE void write_place(const skf__topk_args &args, int64_t line, int64_t place, int64_t position)
{
    const int64_t inner = args.lines.inner;
    const int64_t to = skf__line_start({args.lines.outer, args.k, inner}, line) + place * inner;
    args.indices[to] = position;
    move_element(args.values, to, args.x, skf__line_start(args.lines, line) + position * inner,
                 skf__dtype_size(args.dtype));
}

struct Least {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return smaller(a, b);
    }
};

static __global__ void __launch_bounds__(LARGEST_BLOCK)
    search_kernel(ARGUMENT Teams teams, ARGUMENT skf__topk_args args)
{
    FOR_EACH_LINE (number, teams) {
        const Line line = line_of(teams, number);
        Entry previous = {0, -1};
        for (int64_t place = 0; place < args.k; place++) {
            Entry best = last_entry();
            FOR_PACKS (position, line, 1) {
                const Entry entry = entry_at(args, line.start, position);
                if (precedes(previous, entry) && precedes(entry, best))
                    best = entry;
            }
            previous.key = team_reduce(line, best.key, Least());
            previous.position = team_reduce(line, best.key == previous.key ? best.position : INT64_MAX, Least());
            if (line.member == 0)
                write_place(args, number, place, previous.position);
        }
    }
}

/* Each line has `padded` entries, a power of two. */
struct Sorting {
    Entry *entries;
    int64_t lines, padded;
};

static __global__ void fill_kernel(Sorting sorting, ARGUMENT skf__topk_args args)
{
    FOR_EACH (i, sorting.lines * sorting.padded) {
        const int64_t position = i & (sorting.padded - 1), start = skf__line_start(args.lines, i / sorting.padded);
        sorting.entries[i] = position < args.lines.length ? entry_at(args, start, position) : last_entry();
    }
}

/* Runs the network's steps for runs of `first_run` to `last_run` entries, at distances from `farthest` to `nearest`.
 * Several steps may share a launch only at distances of at most BLOCK, where no pair leaves its block's entries. */
static __global__ void sort_kernel(Sorting sorting, int64_t first_run, int64_t last_run, int64_t farthest,
                                   int64_t nearest)
{
    const int64_t pairs = sorting.lines * sorting.padded / 2;
    FOR_EACH_BLOCK (block, (pairs + BLOCK - 1) / BLOCK) {
        const int64_t pair = block * BLOCK + threadIdx.x;
        for (int64_t run = first_run; run <= last_run; run *= 2) {
            for (int64_t distance = smaller(run / 2, farthest); distance >= nearest; distance /= 2) {
                const int64_t low = 2 * pair - (pair & (distance - 1));
                if (pair < pairs) {
                    const Entry a = sorting.entries[low], b = sorting.entries[low + distance];
                    const bool rising = (low & (sorting.padded - 1) & run) == 0;
                    if (precedes(b, a) == rising) {
                        sorting.entries[low] = b;
                        sorting.entries[low + distance] = a;
                    }
                }
                __syncthreads();
            }
        }
    }
}

static __global__ void collect_kernel(Sorting sorting, ARGUMENT skf__topk_args args)
{
    FOR_EACH (i, sorting.lines * args.k)
        write_place(args, i / args.k, i % args.k, sorting.entries[i / args.k * sorting.padded + i % args.k].position);
}

static bool sort_lines(skf__device *device, const skf__topk_args *args)
{
    Sorting sorting = {nullptr, args->lines.outer * args->lines.inner, 2};
    while (sorting.padded < args->lines.length)
        sorting.padded *= 2;
    const int64_t count = sorting.lines * sorting.padded, blocks = skf__ceil_div(count / 2, BLOCK);
    SKF__WORKSPACE skf__memory entries = skf__allocate(device, (size_t)count * sizeof(Entry));
    sorting.entries = (Entry *)entries.data;
    bool ok = entries.data && launch_each(device, fill_kernel, count, sorting, *args) &&
              launch(device, sort_kernel, blocks, BLOCK, sorting, 2, skf__min(sorting.padded, 2 * BLOCK), BLOCK, 1);
    for (int64_t run = 4 * BLOCK; ok && run <= sorting.padded; run *= 2)
        for (int64_t distance = run / 2; ok && distance >= BLOCK; distance /= 2)
            ok = launch(device, sort_kernel, blocks, BLOCK, sorting, run, run, distance,
                        distance > BLOCK ? distance : 1);
    return ok && launch_each(device, collect_kernel, sorting.lines * args->k, sorting, *args);
}

bool skf__cuda_topk(skf__device *device, const skf__topk_args *args)
{
    const Teams teams = plan_teams(args->lines, false);
    return args->k > MOST_SEARCHES ? sort_lines(device, args)
                                   : launch(device, search_kernel, teams.blocks, teams.threads, teams, *args);
}
