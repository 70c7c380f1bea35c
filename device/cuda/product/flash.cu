/* Fits an attention to cuDNN's flash attention: its strides, its mask as a bias, and its dropout as a tensor.
 *
 * cuDNN could draw the dropped weights itself, but no other kernel could then find them again. Written out from
 * skiff's stream, they are the same on every path, in both passes and at any order. Such tensors are quadratic in the
 * lengths, so a call that has them goes in parts that fit the workspace. */
#include "device/cuda/product/flash.h"
#include "device/cuda/runtime/elements.cuh"

#include "core/philox.h"

#include <inttypes.h>

/* An excluded key's bias lies FAR below the others', which is within f16's range. That hides the key as long as no
 * score is larger than LARGEST_MASKED_SCORE, either way. */
constexpr float FAR = 60000, LARGEST_MASKED_SCORE = 29000;
/* cuDNN saves a log-sum-exp as one f32. Up to this size, its rounding changes a weight less than f16's does. */
constexpr float LARGEST_LOG_SUM_EXP = 4096;
/* cuDNN sums in f32, whose error over more terms than this would show in 16 bits. */
constexpr int64_t LONGEST = 1 << 20;

struct Problem {
    const skf__attention_args *args;
    skf__flash part; /* the first */
};

/* Where a part starts in the whole. Its planes are neighbours: whole samples, or heads of one sample. */
struct Start {
    int64_t batch, head;
};

DEVICE float mask_value(const skf__attention_args &args, int64_t offset)
{
    if (args.mask_dtype == SKF_BOOL)
        return ((const uint8_t *)args.mask)[offset] ? 0 : -INFINITY;
    return load_real<float>(args.mask, args.mask_dtype, offset);
}

/* A warp writes a row of the bias. cuDNN does not say what it makes of -infinity, so that becomes a finite number far
 * below the row's peak. A query that may attend to nothing gets zeros, and a peak of -infinity. */
static __global__ void bias_kernel(ARGUMENT skf__attention_args args, ARGUMENT skf__flash part, Start start,
                                   float *peaks)
{
    const int lane = (int)threadIdx.x % WARP;
    FOR_EACH (thread, part.bias_batch * part.bias_heads * part.queries * WARP) {
        const int64_t row = thread / WARP, plane = row / part.queries, query = row - plane * part.queries;
        const int64_t *strides = args.mask_strides;
        const int64_t origin = (start.batch + plane / part.bias_heads) * strides[0] +
                               (start.head + plane % part.bias_heads) * strides[1] + query * strides[2];
        const int64_t visible = part.causal ? smaller(query + 1, part.keys) : part.keys;
        float peak = -INFINITY;
        for (int64_t key = lane; key < visible; key += WARP) {
            const float value = mask_value(args, origin + key * strides[3]);
            peak = fmaxf(peak, value != value ? 0 : value);
        }
        peak = warp_reduce(peak, Peak());
        const auto level = (float)skf__mask_level(peak);
        for (int64_t key = lane; key < part.keys; key += WARP) {
            const float value =
                key < visible && peak > -INFINITY ? mask_value(args, origin + key * strides[3]) - level : 0;
            store_real(part.bias, part.dtype, row * part.keys + key, value < -FAR ? -FAR : value);
        }
        if (lane == 0)
            peaks[row] = peak;
    }
}

/* Saves each query's mask level. A query that may attend to nothing gets an output of zero, and an infinite
 * log_sum_exp, which makes its weights zero in the backward pass. */
static __global__ void finish_masked_kernel(ARGUMENT skf__flash part, const float *peaks, float *levels)
{
    const skf__heads &out = part.of[SKF__OUT];
    FOR_EACH (row, part.batch * part.heads * part.queries) {
        const int64_t plane = row / part.queries, query = row - plane * part.queries;
        const int64_t batch = plane / part.heads, head = plane - batch * part.heads;
        const float peak =
            peaks[(batch % part.bias_batch * part.bias_heads + head % part.bias_heads) * part.queries + query];
        levels[row] = (float)skf__mask_level(peak);
        if (peak > -INFINITY)
            continue;
        ((float *)part.log_sum_exp)[row] = INFINITY;
        for (int64_t i = 0; i < part.value_width; i++)
            ((uint16_t *)out.data)[batch * out.batch_stride + head * out.head_stride + query * out.row_stride + i] = 0;
    }
}

/* Element i stands for position `first + i` of the draw. A thread takes one block of it. */
static __global__ void kept_kernel(void *kept, skf_dtype dtype, int64_t first, int64_t count, uint32_t threshold,
                                   skf__cuda_draw queued)
{
    const skf__random draw = resolve_draw(queued);
    const int64_t lead = first % WIDE;
    FOR_EACH (pack, (lead + count + WIDE - 1) / WIDE) {
        const skf__random_block block = skf__philox(draw, (uint64_t)(first / WIDE + pack));
        const int64_t at = pack * WIDE - lead;
        Pack<float, WIDE> values;
        FOR_LANES (i, WIDE)
            values[i] = skf__keeps(block, (uint64_t)i, threshold) ? 1 : 0;
        if (lead == 0 && at + WIDE <= count)
            store(kept, dtype, at, values);
        else
            FOR_LANES (i, WIDE)
                if (at + i >= 0 && at + i < count)
                    store_real(kept, dtype, at + i, values[i]);
    }
}

static __global__ void lengths_kernel(ARGUMENT skf__flash part)
{
    FOR_EACH (i, part.batch) {
        ((int32_t *)part.lengths[0])[i] = (int32_t)part.queries;
        ((int32_t *)part.lengths[1])[i] = (int32_t)part.keys;
    }
}

/* The largest magnitudes in a call. NaN counts as infinite. */
struct Extremes {
    float log_sum_exp, q_squared, k_squared;
};

DEVICE float magnitude(float value)
{
    return value != value ? INFINITY : fabsf(value);
}

/* Among this thread's rows. */
DEVICE float largest_squared_norm(const skf__attention_args &args, const skf__heads &heads, int64_t length)
{
    float largest = 0;
    FOR_EACH (row, args.batch * args.heads * length) {
        const int64_t plane = row / length, batch = plane / args.heads;
        const int64_t origin = batch * heads.batch_stride + (plane - batch * args.heads) * heads.head_stride +
                               (row - plane * length) * heads.row_stride;
        float sum = 0;
        for (int64_t column = 0; column < args.width; column += WIDE) {
            const Pack<float, WIDE> values = load<float, WIDE>(heads.data, args.dtype, origin + column);
            FOR_LANES (i, WIDE)
                sum += values[i] * values[i];
        }
        largest = fmaxf(largest, magnitude(sum));
    }
    return largest;
}

DEVICE Extremes block_extremes(const Extremes &own)
{
    return {block_reduce(own.log_sum_exp, Peak()), block_reduce(own.q_squared, Peak()),
            block_reduce(own.k_squared, Peak())};
}

/* Decides whether the call has to be redone. After the forward pass, it also completes the statistics. */
static __global__ void __launch_bounds__(BLOCK)
    verdict_kernel(ARGUMENT skf__attention_args args, bool backward, int32_t *redo, Extremes *of_block,
                   skf__cuda_notes *notes, skf__cuda_state *state)
{
    Extremes own = {};
    auto *statistics = (float *)args.statistics;
    FOR_EACH (row, args.batch * args.heads * args.queries) {
        const float log_sum_exp = statistics[skf__statistic_index(&args, SKF__LOG_SUM_EXP, 0, row)];
        if (!args.mask || log_sum_exp != INFINITY)
            own.log_sum_exp = fmaxf(own.log_sum_exp, magnitude(log_sum_exp));
        if (!backward)
            statistics[skf__statistic_index(&args, SKF__REMAINDER, 0, row)] = 0;
        if (!backward && !args.mask)
            statistics[skf__statistic_index(&args, SKF__MASK_LEVEL, 0, row)] = 0;
    }
    if (args.mask) {
        own.q_squared = largest_squared_norm(args, args.q, args.queries);
        own.k_squared = largest_squared_norm(args, args.k, args.keys);
    }
    own = block_extremes(own);
    if (threadIdx.x == 0)
        of_block[blockIdx.x] = own;
    if (!is_last_block(state))
        return;
    for (unsigned block = threadIdx.x; block < gridDim.x; block += BLOCK)
        own = {fmaxf(own.log_sum_exp, of_block[block].log_sum_exp), fmaxf(own.q_squared, of_block[block].q_squared),
               fmaxf(own.k_squared, of_block[block].k_squared)};
    own = block_extremes(own);
    if (threadIdx.x != 0)
        return;
    const float score_bound = (float)args.scale * sqrtf(own.q_squared) * sqrtf(own.k_squared);
    *redo = !(own.log_sum_exp <= LARGEST_LOG_SUM_EXP && score_bound <= LARGEST_MASKED_SCORE);
    if (*redo)
        notes->attention_redone = 1;
}

static bool queue_verdict(skf__device *device, const skf__attention_args &args, bool backward, skf__memory *verdict)
{
    const skf__gpu *gpu = skf__gpu_of(device);
    const int64_t rows = args.batch * args.heads * skf__max(args.queries, args.mask ? args.keys : 0);
    const int64_t blocks = skf__min(skf__ceil_div(rows, BLOCK), (int64_t)gpu->processors * 4);
    *verdict = skf__allocate(device, sizeof(int32_t) + (size_t)blocks * sizeof(Extremes));
    auto *redo = (int32_t *)verdict->data;
    return redo && launch(device, verdict_kernel, blocks, BLOCK, args, backward, redo, (Extremes *)(redo + 1),
                          gpu->notes, gpu->state);
}

static bool run_part(skf__device *device, const skf__attention_args &args, skf__flash part, Start start, float *peaks,
                     void *plan)
{
    const int64_t first_row = (start.batch * args.heads + start.head) * args.queries;
    const int64_t rows = part.batch * part.heads * part.queries;
    for (int i = 0; i < skf__flash_operands(&part); i++)
        part.of[i].data =
            (uint16_t *)part.of[i].data + start.batch * part.of[i].batch_stride + start.head * part.of[i].head_stride;
    part.log_sum_exp = (float *)part.log_sum_exp + first_row;
    if (part.bias && !launch_each(device, bias_kernel, part.bias_batch * part.bias_heads * part.queries * WARP, args,
                                  part, start, peaks))
        return false;
    if (part.kept &&
        !launch_each(device, kept_kernel, rows * part.keys / WIDE, part.kept, part.dtype, first_row * part.keys,
                     rows * part.keys, skf__drop_threshold(args.dropout), skf__cuda_draw_of(device, args.draw)))
        return false;
    float *levels = (float *)args.statistics + skf__statistic_index(&args, SKF__MASK_LEVEL, 0, first_row);
    return skf__cudnn_attention->run(device, plan, &part) == SKF__DONE &&
           (!part.bias || part.backward || launch_each(device, finish_masked_kernel, rows, part, peaks, levels));
}

static skf__outcome run(skf__device *device, void *plan, const void *description)
{
    const auto &[args, first_part] = *static_cast<const Problem *>(description);
    skf__flash part = first_part;
    SKF__WORKSPACE skf__memory bias = {}, peaks = {}, kept = {}, lengths = {};
    const auto bias_rows = (size_t)(part.bias_batch * part.bias_heads * part.queries),
               row_bytes = (size_t)part.keys * 2;
    const auto length_bytes = (size_t)skf__ceil_div(part.batch, 4) * 16;
    const bool has_lengths = skf__flash_has_lengths(&part);
    if ((bias_rows && !(bias = skf__allocate(device, bias_rows * row_bytes)).data) ||
        (bias_rows && !(peaks = skf__allocate(device, bias_rows * sizeof(float))).data) ||
        (part.kept_share > 0 &&
         !(kept = skf__allocate(device, (size_t)(part.batch * part.heads * part.queries) * row_bytes)).data) ||
        (has_lengths && !(lengths = skf__allocate(device, 2 * length_bytes)).data))
        return SKF__FAILED;
    part.bias = bias.data;
    part.kept = kept.data;
    part.lengths[0] = lengths.data;
    part.lengths[1] = lengths.data ? (char *)lengths.data + length_bytes : nullptr;
    bool ok = !has_lengths || launch_each(device, lengths_kernel, part.batch, part);
    for (int64_t batch = 0; batch < args->batch; batch += part.batch)
        for (int64_t head = 0; ok && head < args->heads; head += part.heads)
            ok = run_part(device, *args, part, {batch, head}, (float *)peaks.data, plan);
    return ok ? SKF__DONE : SKF__FAILED;
}

static void *build(skf__device *device, const void *problem, bool *failed)
{
    return skf__cudnn_attention->build(device, &static_cast<const Problem *>(problem)->part, failed);
}

/* An axis of length 1 comes with a stride of zero, which cuDNN would take for a broadcast. */
static bool fit_strides(skf__heads &heads, const skf__attention_args &args, int64_t length)
{
    if (args.heads == 1)
        heads.head_stride = length * heads.row_stride;
    if (args.batch == 1)
        heads.batch_stride = skf__max(args.heads * heads.head_stride, length * heads.row_stride);
    return (uintptr_t)heads.data % 16 == 0 && heads.batch_stride > 0 && heads.head_stride > 0 && heads.row_stride > 0 &&
           (heads.batch_stride | heads.head_stride | heads.row_stride) % 8 == 0;
}

/* Sizes the part, if one of this size will do. cuDNN's deterministic backward pass keeps a tensor of scores too. */
static bool try_part(skf__flash &part, const skf__attention_args &args, int64_t batch, int64_t heads)
{
    part.batch = batch;
    part.heads = heads;
    part.bias_batch = !args.mask ? 0 : args.mask_strides[0] ? batch : 1;
    part.bias_heads = !args.mask ? 0 : args.mask_strides[1] ? heads : 1;
    const int64_t planes =
        part.bias_batch * part.bias_heads + batch * heads * ((part.kept_share > 0) + part.deterministic);
    const bool whole = batch == args.batch && heads == args.heads;
    return args.batch % batch == 0 && args.heads % heads == 0 && (whole || batch * heads * args.queries % 4 == 0) &&
           planes <= skf__cuda_workspace_limit() / 2 / args.queries / args.keys;
}

static bool choose_part(skf__flash &part, const skf__attention_args &args)
{
    for (int64_t batch = args.batch; batch > 0; batch--)
        if (try_part(part, args, batch, args.heads))
            return true;
    for (int64_t heads = args.heads - 1; heads > 0; heads--)
        if (try_part(part, args, 1, heads))
            return true;
    return false;
}

/* Says once why the tiled kernel runs, and returns `result`. */
#define DECLINE(result, why, ...)                                                              \
    do {                                                                                       \
        SKF__WARN_SLOW("attention", "a much slower kernel runs, because " why, ##__VA_ARGS__); \
        return result;                                                                         \
    } while (0)

static bool may_ask_cudnn(const skf__device *device, const skf__attention_args &args)
{
    const int32_t architecture = skf__gpu_of(device)->architecture;
    if (!skf__cuda_uses(SKF__PATH_FLASH) || !skf__cuda_uses(SKF__PATH_CUDNN) ||
        ((args.mask || args.dropout > 0) && !skf__cuda_uses(SKF__PATH_MASKS)))
        return false;
    if (architecture < 80)
        DECLINE(false, "flash attention needs sm_80 or later, and %s is sm_%d", device->name, architecture);
    if (!skf__cudnn_attention)
        DECLINE(false, "skiff was built without cudnn-frontend; run `make deps` and build it again");
    if (!skf__is_low(args.dtype))
        DECLINE(false, "flash attention needs bf16 or f16, not %s; see skf_autocast", skf__dtype_name(args.dtype));
    if ((args.width | args.value_width) % WIDE != 0)
        DECLINE(false, "flash attention needs widths that are multiples of 8, not %" PRId64 " and %" PRId64, args.width,
                args.value_width);
    if (!((float)args.scale > 0) || args.dropout >= 1)
        DECLINE(false, "flash attention needs a positive scale and a dropout below 1, not %g and %g", args.scale,
                args.dropout);
    if (skf__max(args.queries, args.keys) > LONGEST)
        DECLINE(false, "flash attention is not accurate over more than %" PRId64 " queries or keys", LONGEST);
    return true;
}

skf__outcome skf__cuda_flash(skf__device *device, const skf__attention_args *args,
                             const skf__attention_backward_args *backward, skf__memory *verdict)
{
    if (!may_ask_cudnn(device, *args))
        return SKF__DECLINED;
    Problem problem = {args, {}};
    skf__flash &part = problem.part;
    part.dtype = args->dtype;
    part.backward = backward != nullptr;
    part.causal = args->causal;
    part.deterministic = backward && args->flags & SKF__MODE_DETERMINISTIC;
    part.queries = args->queries;
    part.keys = args->keys;
    part.width = args->width;
    part.value_width = args->value_width;
    part.scale = (float)args->scale;
    part.kept_share = args->dropout > 0 ? (float)(1 - args->dropout) : 0;
    part.log_sum_exp = (float *)args->statistics + skf__statistic_index(args, SKF__LOG_SUM_EXP, 0, 0);
    const skf__attention_backward_args none = {}, &grads = backward ? *backward : none;
    const skf__heads operands[] = {args->q,        args->k,      args->v,      args->out,
                                   grads.grad_out, grads.grad_q, grads.grad_k, grads.grad_v};
    if (!choose_part(part, *args))
        DECLINE(SKF__DECLINED,
                "flash attention's tensors of %" PRId64 " by %" PRId64 " scores do not fit in %" PRId64
                " MiB; raise SKIFF_CUDA_WORKSPACE_MB",
                args->queries, args->keys, skf__cuda_workspace_limit() >> 20);
    skf__cache_key key = {{SKF__KEY_ATTENTION, part.dtype, part.backward, part.causal, part.deterministic, part.batch,
                           part.heads, part.queries, part.keys, part.width, part.value_width, part.bias_batch,
                           part.bias_heads, skf__float_bits(part.scale), skf__float_bits(part.kept_share)}};
    int64_t *strides = &key.word[SKF__KEY_WORDS - 3 * SKF__FLASH_HEADS];
    for (int i = 0; i < skf__flash_operands(&part); i++) {
        skf__heads &heads = part.of[i] = operands[i];
        if (!fit_strides(heads, *args, skf__flash_length(&part, i)) || (uintptr_t)part.log_sum_exp % 16)
            DECLINE(SKF__DECLINED, "flash attention takes no operand that is broadcast, or whose rows are not aligned "
                                   "to 16 bytes; expand it and make it contiguous");
        *strides++ = heads.batch_stride;
        *strides++ = heads.head_stride;
        *strides++ = heads.row_stride;
    }
    const skf__planner planner = {build, run, skf__cudnn_attention->destroy};
    const skf__outcome outcome = skf__cuda_run_plan(device, &planner, &key, &problem);
    if (outcome == SKF__DECLINED)
        DECLINE(outcome,
                "cuDNN has no plan for the %s pass over %" PRId64 " queries and %" PRId64 " keys, with widths %" PRId64
                " and %" PRId64,
                backward ? "backward" : "forward", args->queries, args->keys, args->width, args->value_width);
    return outcome == SKF__DONE && queue_verdict(device, *args, part.backward, verdict) ? SKF__DONE : SKF__FAILED;
}
