/* Fits an attention to cuDNN's flash attention: its strides, its mask as a bias, and its dropout as a tensor.
 *
 * cuDNN could draw the dropped weights itself, but no other kernel could then find them again. Written out from
 * skiff's stream, they are the same on every path, in both passes and at any order. Such tensors are quadratic in the
 * lengths, so a call that has them goes in parts that fit the workspace. */
#include "device/cuda/elements.cuh"
#include "device/cuda/flash.h"

#include "core/philox.h"

#include <cudnn.h>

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
 * below the row's peak. A query that may attend to nothing gets zeros, and is marked as blind. */
static __global__ void bias_kernel(ARGUMENT skf__attention_args args, ARGUMENT skf__flash part, Start start,
                                   uint8_t *blind)
{
    constexpr float FAR = 60000; /* within f16's range */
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
        const float lowest = 2 * fminf(peak, 0) - FAR;
        for (int64_t key = lane; key < part.keys; key += WARP) {
            const float value = key < visible && peak > -INFINITY ? mask_value(args, origin + key * strides[3]) : 0;
            store_real(part.bias, part.dtype, row * part.keys + key, value < lowest ? lowest : value);
        }
        if (lane == 0)
            blind[row] = peak == -INFINITY;
    }
}

/* A blind query's output is zero, and its infinite log_sum_exp makes its weights zero in the backward pass. */
static __global__ void blind_kernel(ARGUMENT skf__flash part, const uint8_t *blind)
{
    const skf__heads &out = part.of[SKF__OUT];
    FOR_EACH (row, part.batch * part.heads * part.queries) {
        const int64_t plane = row / part.queries, query = row - plane * part.queries;
        const int64_t batch = plane / part.heads, head = plane - batch * part.heads;
        if (!blind[(batch % part.bias_batch * part.bias_heads + head % part.bias_heads) * part.queries + query])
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

static bool run_part(skf__device *device, const skf__attention_args &args, skf__flash part, Start start, uint8_t *blind,
                     void *plan)
{
    const int64_t first_row = (start.batch * args.heads + start.head) * args.queries;
    const int64_t rows = part.batch * part.heads * part.queries;
    for (int i = 0; i < skf__flash_operands(&part); i++)
        part.of[i].data =
            (uint16_t *)part.of[i].data + start.batch * part.of[i].batch_stride + start.head * part.of[i].head_stride;
    part.log_sum_exp = (float *)part.log_sum_exp + first_row;
    if (part.bias && !launch_each(device, bias_kernel, part.bias_batch * part.bias_heads * part.queries * WARP, args,
                                  part, start, blind))
        return false;
    if (part.kept &&
        !launch_each(device, kept_kernel, rows * part.keys / WIDE, part.kept, part.dtype, first_row * part.keys,
                     rows * part.keys, skf__drop_threshold(args.dropout), skf__cuda_draw_of(device, args.draw)))
        return false;
    return skf__cudnn_attention->run(device, plan, &part) == SKF__DONE &&
           (!part.bias || part.backward || launch_each(device, blind_kernel, rows, part, blind));
}

static skf__outcome run(skf__device *device, void *plan, const void *description)
{
    const auto &[args, first_part] = *static_cast<const Problem *>(description);
    skf__flash part = first_part;
    SKF__WORKSPACE skf__memory bias = {}, kept = {}, lengths = {};
    const auto bias_rows = (size_t)(part.bias_batch * part.bias_heads * part.queries),
               row_bytes = (size_t)part.keys * 2;
    const auto length_bytes = (size_t)skf__ceil_div(part.batch, 4) * 16;
    if ((bias_rows && !(bias = skf__allocate(device, bias_rows * (row_bytes + 1))).data) ||
        (part.kept_share > 0 &&
         !(kept = skf__allocate(device, (size_t)(part.batch * part.heads * part.queries) * row_bytes)).data) ||
        (part.has_lengths && !(lengths = skf__allocate(device, 2 * length_bytes)).data))
        return SKF__FAILED;
    part.bias = bias.data;
    part.kept = kept.data;
    part.lengths[0] = lengths.data;
    part.lengths[1] = lengths.data ? (char *)lengths.data + length_bytes : nullptr;
    uint8_t *blind = bias.data ? (uint8_t *)bias.data + bias_rows * row_bytes : nullptr;
    bool ok = !part.has_lengths || launch_each(device, lengths_kernel, part.batch, part);
    for (int64_t batch = 0; batch < args->batch; batch += part.batch)
        for (int64_t head = 0; ok && head < args->heads; head += part.heads)
            ok = run_part(device, *args, part, {batch, head}, blind, plan);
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

skf__outcome skf__cuda_flash(skf__device *device, const skf__attention_args *args,
                             const skf__attention_backward_args *backward)
{
    if (!skf__cudnn_attention || !skf__cuda_uses(SKF__PATH_FLASH) || !skf__cuda_uses(SKF__PATH_CUDNN) ||
        ((args->mask || args->dropout > 0) && !skf__cuda_uses(SKF__PATH_MASKS)) || !skf__is_low(args->dtype) ||
        skf__gpu_of(device)->architecture < 80 || !(args->scale > 0) || args->dropout >= 1 ||
        (args->queries | args->keys) > INT32_MAX || (uintptr_t)args->log_sum_exp % 16)
        return SKF__DECLINED;
    Problem problem = {args, {}};
    skf__flash &part = problem.part;
    part.dtype = args->dtype;
    part.backward = backward != nullptr;
    part.causal = args->causal;
    part.deterministic = backward && args->flags & SKF__MODE_DETERMINISTIC;
    /* Without lengths here, cudnn-frontend would upload its own from memory that it frees before a graph can run. */
    part.has_lengths = backward && args->keys % 128 != 0 && cudnnGetVersion() <= 91500;
    part.queries = args->queries;
    part.keys = args->keys;
    part.width = args->width;
    part.value_width = args->value_width;
    part.scale = (float)args->scale;
    part.kept_share = args->dropout > 0 ? (float)(1 - args->dropout) : 0;
    part.log_sum_exp = args->log_sum_exp;
    const skf__attention_backward_args none = {}, &grads = backward ? *backward : none;
    const skf__heads operands[] = {args->q,        args->k,      args->v,      args->out,
                                   grads.grad_out, grads.grad_q, grads.grad_k, grads.grad_v};
    if (!choose_part(part, *args))
        return SKF__DECLINED;
    skf__plan_key key = {{SKF__KEY_ATTENTION, part.dtype, part.backward, part.causal, part.deterministic, part.batch,
                          part.heads, part.queries, part.keys, part.width, part.value_width, part.bias_batch,
                          part.bias_heads, skf__float_bits(part.scale), skf__float_bits(part.kept_share)}};
    int64_t *strides = &key.word[SKF__KEY_WORDS - 3 * SKF__FLASH_HEADS];
    for (int i = 0; i < skf__flash_operands(&part); i++) {
        skf__heads &heads = part.of[i] = operands[i];
        if (!fit_strides(heads, *args, skf__flash_length(&part, i)))
            return SKF__DECLINED;
        *strides++ = heads.batch_stride;
        *strides++ = heads.head_stride;
        *strides++ = heads.row_stride;
    }
    const skf__planner planner = {build, run, skf__cudnn_attention->destroy};
    return skf__cuda_run_plan(device, &planner, &key, &problem);
}
