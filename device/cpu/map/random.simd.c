/* Random and regular sequences, and dropout, on the CPU. */
#include "device/kernels/random.h"
#include "device/cpu/arch/vectors.h"
#include "device/cpu/runtime/scratch.h"

/* One Philox word for each of several blocks, in the low half of a 64-bit lane. The high half is junk. */
typedef skf__wide_words words;
enum {
    BLOCKS = SKF__LANES / 2,
    STREAMS = 2,     /* independent registers, to hide the latency of a round */
    RANDOM_COST = 4, /* in elements touched */
};

typedef union {
    uint16_t halves[2 * SKF__RUN_LENGTH];
    uint32_t words[SKF__RUN_LENGTH];
    uint64_t pairs[SKF__RUN_LENGTH / 2];
} random_bits;
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "random_bits needs the low part of a word to come first");

/* skf__philox() for `count` blocks from `first` on, and perhaps a few more. */
static void generate(skf__random draw, int64_t first, int64_t count, random_bits *bits)
{
    words lane;
    for (int i = 0; i < BLOCKS; i++)
        lane[i] = (uint64_t)i;
    for (int64_t done = 0; done < count; done += STREAMS * BLOCKS) {
        words a[STREAMS], b[STREAMS], c[STREAMS], d[STREAMS];
        for (int s = 0; s < STREAMS; s++) {
            a[s] = lane + (uint64_t)(first + done + s * BLOCKS);
            b[s] = a[s] >> 32;
            c[s] = (words){0} + draw.draw;
            d[s] = c[s] >> 32;
        }
#pragma GCC unroll 10
        for (uint32_t round = 0; round < SKF__PHILOX_ROUNDS; round++) {
            const uint64_t key_0 = (uint32_t)draw.seed + round * SKF__PHILOX_KEY_STEP_0;
            const uint64_t key_1 = (uint32_t)(draw.seed >> 32) + round * SKF__PHILOX_KEY_STEP_1;
            for (int s = 0; s < STREAMS; s++) {
                const words left = skf__multiply_low(a[s], SKF__PHILOX_MULTIPLIER_0);
                const words right = skf__multiply_low(c[s], SKF__PHILOX_MULTIPLIER_1);
                a[s] = (right >> 32) ^ (b[s] ^ key_0);
                c[s] = (left >> 32) ^ (d[s] ^ key_1);
                b[s] = right;
                d[s] = left;
            }
        }
        for (int s = 0; s < STREAMS; s++) {
            const words low = (a[s] & UINT32_MAX) | b[s] << 32, high = (c[s] & UINT32_MAX) | d[s] << 32;
            uint64_t *pairs = bits->pairs + 2 * (done + s * BLOCKS);
            for (int i = 0; i < BLOCKS; i++) {
                pairs[2 * i] = low[i];
                pairs[2 * i + 1] = high[i];
            }
        }
    }
}

/* These three fill a run that starts at a multiple of SKF__RUN_LENGTH, and may write past a short one. */
static void fill_floats(const skf__random_args *args, int64_t first, int64_t count, float *restrict values)
{
    const float start = (float)args->start, step = (float)args->step, last = (float)args->last;
    random_bits bits;
    generate(args->draw, first / 4, skf__ceil_div(count, 4), &bits);
    if (args->rule == SKF__FILL_UNIFORM) {
        for (int64_t i = 0; i < count; i++) {
            const float value = start + step * skf__uniform_float(bits.words[i]);
            values[i] = value < last ? value : last;
        }
        return;
    }
    /* Whole vectors only, so that no element's rounding depends on the count. */
    const int64_t pairs = skf__ceil_div(count, 2 * SKF__LANES) * SKF__LANES;
    for (int64_t i = 0; i < pairs; i++) {
        float even, odd;
        skf__normal_floats(bits.words[2 * i], bits.words[2 * i + 1], &even, &odd);
        values[2 * i] = start + step * even;
        values[2 * i + 1] = start + step * odd;
    }
}

static void fill_doubles(const skf__random_args *args, int64_t first, int64_t count, double *values)
{
    if (args->rule == SKF__FILL_ARANGE || args->rule == SKF__FILL_LINSPACE) {
        for (int64_t i = 0; i < count; i++)
            values[i] = skf__sequence_value(args, first + i);
        return;
    }
    random_bits bits;
    for (int64_t i = 0; i < count; i += 2) {
        const int64_t at = i % (int64_t)SKF__COUNT(bits.pairs);
        if (at == 0)
            generate(args->draw, (first + i) / 2, skf__min(count - i + 1, SKF__COUNT(bits.pairs)) / 2, &bits);
        double unit[2] = {skf__uniform_double(bits.pairs[at]), skf__uniform_double(bits.pairs[at + 1])};
        if (args->rule == SKF__FILL_NORMAL)
            skf__normal_doubles(bits.pairs[at], bits.pairs[at + 1], &unit[0], &unit[1]);
        for (int side = 0; side < 2; side++) {
            const double value = args->start + args->step * unit[side];
            values[i + side] = args->rule == SKF__FILL_NORMAL || value < args->last ? value : args->last;
        }
    }
}

static void fill_integers(const skf__random_args *args, int64_t first, int64_t count, uint64_t *values)
{
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = (uint64_t)(first + i);
        values[i] = args->base + (args->rule == SKF__FILL_COUNT
                                      ? position * args->span
                                      : skf__uniform_integer(skf__philox(args->draw, position), args->span));
    }
}

static void fill_runs(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__random_args *args = context;
    const bool is_random_real = args->rule == SKF__FILL_UNIFORM || args->rule == SKF__FILL_NORMAL;
    const bool is_integer = args->rule == SKF__FILL_INTEGERS || args->rule == SKF__FILL_COUNT;
    const skf_dtype compute = is_random_real ? skf__compute_dtype(args->dtype) : is_integer ? SKF_I64 : SKF_F64;
    union {
        float floats[SKF__RUN_LENGTH];
        double doubles[SKF__RUN_LENGTH];
        uint64_t integers[SKF__RUN_LENGTH];
    } scratch;
    for (int64_t first = begin * SKF__RUN_LENGTH; first < end * SKF__RUN_LENGTH; first += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(args->count - first, SKF__RUN_LENGTH);
        void *out = skf__element(args->out, args->dtype, first);
        void *values = count == SKF__RUN_LENGTH ? skf__staging(&scratch, compute, out, args->dtype, 1) : &scratch;
        if (compute == SKF_F32)
            fill_floats(args, first, count, values);
        else if (compute == SKF_F64)
            fill_doubles(args, first, count, values);
        else
            fill_integers(args, first, count, values);
        SKF__SIMD(store)(out, args->dtype, 1, values, compute, count);
    }
}

bool SKF__SIMD(random)(skf__device *device, const skf__random_args *args)
{
    (void)device;
    skf__parallel_for(skf__ceil_div(args->count, SKF__RUN_LENGTH), RANDOM_COST * SKF__RUN_LENGTH, fill_runs, args);
    return true;
}

typedef struct {
    const skf__dropout_args *args;
    uint8_t *choices; /* for every position, unless positions are offsets */
} dropout_job;

static void choose(const skf__dropout_args *args, int64_t first, int64_t count, uint8_t *restrict keeps)
{
    const uint32_t threshold = args->threshold;
    random_bits bits;
    generate(args->draw, first / 8, skf__ceil_div(count, 8), &bits);
    for (int64_t i = 0; i < count; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a block has eight halves */
        keeps[i] = bits.halves[i] >= threshold;
}

static void choose_runs(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const dropout_job *job = context;
    for (int64_t first = begin * SKF__RUN_LENGTH; first < end * SKF__RUN_LENGTH; first += SKF__RUN_LENGTH)
        choose(job->args, first, skf__min(job->args->positions - first, SKF__RUN_LENGTH), job->choices + first);
}

static void look_up(const dropout_job *job, int64_t first, int64_t count, uint8_t *restrict keeps)
{
    const skf__dropout_args *args = job->args;
    const int64_t length = args->shape[args->rank - 1], step = args->steps[args->rank - 1];
    for (int64_t done = 0, span; done < count; done += span) {
        const uint8_t *choices = job->choices + skf__dropout_position(args, first + done);
        span = skf__min(count - done, length - (first + done) % length);
        if (step == 0)
            memset(keeps + done, choices[0], (size_t)span);
        else
            for (int64_t i = 0; i < span; i++)
                keeps[done + i] = choices[i * step];
    }
}

static void drop_runs(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const dropout_job *job = context;
    const skf__dropout_args *args = job->args;
    const float scale = (float)args->scale;
    float scratch[SKF__RUN_LENGTH];
    uint8_t keeps[SKF__RUN_LENGTH] = {0};
    for (int64_t first = begin * SKF__RUN_LENGTH; first < end * SKF__RUN_LENGTH; first += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(args->count - first, SKF__RUN_LENGTH);
        const void *data = skf__element(args->x, args->dtype, first);
        void *out = skf__element(args->y, args->dtype, first);
        if (job->choices)
            look_up(job, first, count, keeps);
        else
            choose(args, first, count, keeps);
        if (args->dtype == SKF_F64) {
            for (int64_t i = 0; i < count; i++)
                ((double *)out)[i] = keeps[i] ? ((const double *)data)[i] * args->scale : 0;
            continue;
        }
        const float *x = SKF__SIMD(load)(scratch, SKF_F32, data, args->dtype, 1, count);
        float *y = skf__staging(scratch, SKF_F32, out, args->dtype, 1);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = skf__bits_float(skf__float_bits(x[i] * scale) & (0U - keeps[i]));
        SKF__SIMD(store)(out, args->dtype, 1, y, SKF_F32, count);
    }
}

bool SKF__SIMD(dropout)(skf__device *device, const skf__dropout_args *args)
{
    const bool in_order = args->rank == 1 && args->steps[0] == 1;
    SKF__SCRATCH(uint8_t, choices, device, in_order ? 0 : args->positions);
    if (!choices)
        return false;
    const dropout_job job = {args, in_order ? NULL : choices};
    if (!in_order)
        skf__parallel_for(skf__ceil_div(args->positions, SKF__RUN_LENGTH), 2 * SKF__RUN_LENGTH, choose_runs, &job);
    skf__parallel_for(skf__ceil_div(args->count, SKF__RUN_LENGTH), RANDOM_COST * SKF__RUN_LENGTH, drop_runs, &job);
    return true;
}
