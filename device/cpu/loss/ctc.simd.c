/* Connectionist temporal classification on the CPU: each thread takes whole sequences, and vectors span the states. */
#include "device/kernels/ctc.h"
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"

#include <math.h>

enum { WALK_ROWS = 4 };

typedef struct {
    const skf__ctc_args *args;
    int64_t width;    /* of a row: the most states, and two before them */
    double *rows;     /* WALK_ROWS for each thread */
    int64_t *symbols; /* one row for each thread */
} ctc_job;

/* One sequence's way through its states. */
typedef struct {
    int64_t states;
    int64_t *symbols;
    double *skips; /* 0 where a state can be reached from two before it, and otherwise -infinity */
    double *from;  /* after the last step, with two unreachable states before the first */
    double *reached, *joint;
} ctc_walk;

static ctc_walk start_walk(const ctc_job *job, int32_t thread, int64_t index, bool backwards)
{
    const skf__ctc_args *args = job->args;
    const int64_t length = args->target_lengths[index], *labels = args->targets + index * args->labels;
    double *rows = job->rows + job->width * thread * WALK_ROWS;
    const ctc_walk walk = {.states = 2 * length + 1,
                           .symbols = job->symbols + job->width * thread,
                           .skips = rows,
                           .from = rows + job->width + 2,
                           .reached = rows + 2 * job->width,
                           .joint = rows + 3 * job->width};
    walk.from[-2] = walk.from[-1] = -INFINITY;
    for (int64_t s = 0; s < walk.states; s++) {
        walk.symbols[s] = s % 2 ? labels[backwards ? length - 1 - s / 2 : s / 2] : args->blank;
        walk.skips[s] = s >= 2 && walk.symbols[s] != walk.symbols[s - 2] ? 0 : -INFINITY;
        walk.from[s] = s == 0 ? 0 : -INFINITY;
    }
    return walk;
}

#define SKF__TEMPLATE "device/cpu/loss/ctc.inc"
#include "device/cpu/arch/instantiate.h"

static bool check_sequence(const skf__ctc_args *args, int64_t index)
{
    const int64_t steps = args->input_lengths[index], length = args->target_lengths[index];
    if (steps < 0 || steps > args->steps)
        return skf__fail(SKF_EINVAL, "ctc_loss", "input length %lld is %lld, but there are %lld steps",
                         (long long)index, (long long)steps, (long long)args->steps);
    if (length < 0 || length > args->labels)
        return skf__fail(SKF_EINVAL, "ctc_loss", "target length %lld is %lld, but there is room for %lld labels",
                         (long long)index, (long long)length, (long long)args->labels);
    for (int64_t i = 0; i < length; i++) {
        const int64_t label = args->targets[index * args->labels + i];
        if (label < 0 || label >= args->classes || label == args->blank)
            return skf__fail(
                SKF_EINVAL, "ctc_loss",
                "label %lld of target %lld is %lld, but must be one of the %lld classes, and not the blank",
                (long long)i, (long long)index, (long long)label, (long long)args->classes);
    }
    return true;
}

bool SKF__SIMD(ctc)(skf__device *device, const skf__ctc_args *args)
{
    for (int64_t index = 0; index < args->batch; index++)
        if (!check_sequence(args, index))
            return false;
    const int64_t width = 2 * args->labels + 3, threads = skf__min(skf__cpu_threads(), args->batch);
    SKF__SCRATCH(double, rows, device, width *threads *WALK_ROWS);
    SKF__SCRATCH(int64_t, symbols, device, width * threads);
    if (!rows || !symbols)
        return false;
    const ctc_job job = {args, width, rows, symbols};
    skf__parallel_for(args->batch, args->steps * (8 * width + (args->grad ? args->classes : 0)),
                      args->grad ? PICK(find_gradients, args->dtype) : PICK(find_losses, args->dtype), &job);
    return true;
}
