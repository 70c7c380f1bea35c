/* Kernels that give each line to a team: a whole block if the line is dense and long, and otherwise one thread. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_TEAMS_CUH
#define SKF_DEVICE_CUDA_RUNTIME_TEAMS_CUH

#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/lines.h"

struct Teams {
    skf__lines lines;
    int64_t count;
    bool solo; /* one thread to a line, and then packs are not wide */
    bool wide;
    int32_t threads;
    int64_t blocks;
};

static inline Teams plan_teams(skf__lines lines, bool may_be_wide)
{
    const int64_t count = lines.outer * lines.inner;
    /* Neighbouring threads read neighbouring lines well, provided that there are enough of them. */
    const bool solo = lines.length <= 16 || (lines.inner > 1 && count >= 4096);
    const bool wide = may_be_wide && !solo && lines.inner == 1;
    const int64_t warps = skf__ceil_div(lines.length, (wide ? WIDE * 3 : 8) * WARP);
    const auto threads = (int32_t)(solo ? BLOCK : skf__min(warps * WARP, LARGEST_BLOCK));
    return {lines, count, solo, wide, threads, solo ? skf__ceil_div(count, BLOCK) : count};
}

#define FOR_EACH_LINE(number, teams)                                                                  \
    for (int64_t number = (teams).solo ? (int64_t)blockIdx.x * blockDim.x + threadIdx.x : blockIdx.x; \
         number < (teams).count; number += (int64_t)gridDim.x * ((teams).solo ? blockDim.x : 1))

/* One thread's view of its team's line. Wide packs start at multiples of V in the whole tensor, so the first and the
 * last of a line may reach outside it. */
struct Line {
    int64_t start, length, stride;
    int32_t member, members;
    bool solo;
};

DEVICE Line line_of(const Teams &teams, int64_t number)
{
    const int64_t start = teams.lines.inner == 1 ? number * teams.lines.length : skf__line_start(teams.lines, number);
    return {start,
            teams.lines.length,
            teams.lines.inner,
            teams.solo ? 0 : (int32_t)threadIdx.x,
            teams.solo ? 1 : (int32_t)blockDim.x,
            teams.solo};
}

/* `place` is the position in the line of each of this thread's packs. */
#define FOR_PACKS(place, line, V) \
    ROLLED                        \
    for (int64_t place = (line).member * (V) - (line).start % (V); place < (line).length; place += (line).members * (V))

DEVICE bool holds(const Line &line, int64_t place)
{
    return place >= 0 && place < line.length;
}

template <typename T, typename Combine> DEVICE T team_reduce(const Line &line, T value, Combine combine)
{
    return line.solo ? value : block_reduce(value, combine);
}

template <typename T, int V>
DEVICE Pack<T, V> load_part(const void *data, skf_dtype dtype, const Line &line, int64_t place, T outside)
{
    Pack<T, V> pack;
    if (V == 1 || (place >= 0 && place + V <= line.length))
        pack = load<T, V>(data, dtype, line.start + place * line.stride);
    else
        FOR_LANES (i, V)
            pack[i] = holds(line, place + i) ? load_real<T>(data, dtype, line.start + place + i) : outside;
    return pack;
}

template <typename T, int V>
DEVICE void store_part(void *data, skf_dtype dtype, const Line &line, int64_t place, const Pack<T, V> &pack)
{
    if (V == 1 || (place >= 0 && place + V <= line.length))
        store(data, dtype, line.start + place * line.stride, pack);
    else
        FOR_LANES (i, V)
            if (holds(line, place + i))
                store_real(data, dtype, line.start + place + i, pack[i]);
}

#endif
