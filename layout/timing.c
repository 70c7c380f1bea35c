/* Which memory order a device's convolutions run fastest in. */
#include "layout/timing.h"

#include "core/shape.h"
#include "core/thread.h"
#include "device/allocator.h"
#include "device/fallback.h"
#include "device/kernels/conv.h"
#include "device/kernels/map.h"
#include "device/queue.h"

#include <math.h>

enum { FEW_CHANNELS = 4, MANY_CHANNELS = 64, BATCH = 8, CELLS = 4096, ROUNDS = 3 };
/* Row-major must be this many times as fast, since the ops around a convolution favour channels-last. */
#define MARGIN 1.15

typedef enum { UNKNOWN, CHANNELS_LAST, ROW_MAJOR } verdict;

static bool reorder(skf__device *device, const skf__conv_args *conv)
{
    const int64_t channels = conv->in_channels;
    const skf__map_args map = {.compute = skf__compute_dtype(conv->dtype),
                               .rank = 3,
                               .shape = {BATCH, CELLS, channels},
                               .out = {conv->y, conv->dtype, {0}, {CELLS * channels, channels, 1}},
                               .in = {{conv->x, conv->dtype, {0}, {CELLS * channels, 1, CELLS}}}};
    return device->backend->map(device, &map);
}

/* One forward pass, with the reorders into and out of row-major if it runs so. NaN if it could not be timed. */
static double time_once(skf__device *device, const skf__conv_args *conv)
{
    const skf__queue *queue = device->backend->queue;
    void *start = queue->mark(device);
    if (!start)
        return NAN;
    bool ran = device->backend->conv(device, conv);
    for (int32_t i = 0; ran && !conv->channels_last && i < 2; i++)
        ran = reorder(device, conv);
    skf__take_declined();
    void *end = ran ? queue->mark(device) : NULL;
    const double seconds = end ? queue->seconds_between(device, start, end) : NAN;
    queue->free_mark(device, start);
    if (end)
        queue->free_mark(device, end);
    return seconds;
}

static verdict probe(skf__device *device, skf_dtype dtype, int32_t rank, int64_t channels)
{
    /* There are no marks during a capture, when nothing may be queued that is not part of the step. */
    void *mark = device->backend->queue->mark(device);
    if (!mark)
        return UNKNOWN;
    device->backend->queue->free_mark(device, mark);

    skf__conv_args conv = {.dtype = dtype,
                           .flags = skf__self()->modes.flags,
                           .batch = BATCH,
                           .groups = 1,
                           .in_channels = channels,
                           .out_channels = channels,
                           .window.rank = rank};
    const int64_t side = rank == 1 ? CELLS : rank == 2 ? 64 : 16;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++)
        conv.window.axis[i] = i < SKF__WINDOW_AXES - rank ? (skf__window_axis){1, 1, 1, 1, 1, 0, 0}
                                                          : (skf__window_axis){side, side, 3, 1, 1, 1, 1};
    /* The values do not matter, so the weights are the start of x. */
    const int64_t elements = BATCH * CELLS * channels;
    const size_t bytes = (size_t)elements * skf__dtype_size(dtype);
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, 2 * bytes);
    const skf__map_args zeros = {.compute = skf__compute_dtype(dtype),
                                 .rank = 1,
                                 .shape = {elements},
                                 .out = {memory.data, dtype, {0}, {1}},
                                 .in = {{.dtype = dtype}}};
    if (!memory.data || !device->backend->map(device, &zeros))
        return UNKNOWN;
    conv.x = conv.w = memory.data;
    conv.y = (char *)memory.data + bytes;
    double least[2] = {INFINITY, INFINITY};
    for (int32_t i = 0; i < 2 * ROUNDS; i++) {
        conv.channels_last = i % 2;
        const double seconds = time_once(device, &conv);
        if (isnan(seconds))
            return UNKNOWN;
        least[i % 2] = fmin(least[i % 2], seconds);
    }
    return least[0] * MARGIN < least[1] ? ROW_MAJOR : CHANNELS_LAST;
}

bool skf__conv_prefers_channels_last(skf__device *device, skf_dtype dtype, int32_t spatial_rank, int64_t channels)
{
    static int32_t verdicts[SKF__MAX_DEVICES][SKF__DTYPE_END][SKF__WINDOW_AXES][2];
    const bool few = channels <= FEW_CHANNELS;
    if (!device->backend->queue || !skf__is_float(dtype) || spatial_rank < 1 || spatial_rank > SKF__WINDOW_AXES ||
        (skf__is_low(dtype) && !few && spatial_rank < 3) || skf__mode(SKF__MODE_DETERMINISTIC))
        return true;
    int32_t *slot = &verdicts[device->index][dtype][spatial_rank - 1][few];
    int32_t known = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (known == UNKNOWN && skf_error() == SKF_OK) {
        /* Of two threads that time at once, the first to finish decides for both. */
        const int32_t found = (int32_t)probe(device, dtype, spatial_rank, few ? FEW_CHANNELS : MANY_CHANNELS);
        if (__atomic_compare_exchange_n(slot, &known, found, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            known = found;
    }
    return known != ROW_MAJOR;
}
