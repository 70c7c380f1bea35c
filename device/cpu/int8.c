/* int8 convolutions by oneDNN.
 *
 * Without VNNI its kernels add pairs of u8 * s8 products in 16 bits, which saturate, and halve the weights for a signed
 * input. Here a u8 is at most 128 and a weight at most 127 in magnitude, so a pair always fits. A signed input goes
 * through as the difference of two unsigned ones. */
#include "device/cpu/int8.h"

#include "core/memory.h"
#include "core/shape.h"
#include "device/allocator.h"
#include "device/cpu/cpu.h"
#include "device/cpu/onednn_shim.h"

/* Images go through in groups whose results are still in the cache when they are rescaled. */
enum { PLANS = 6, GROUP_BYTES = 384 << 10, BLOCK = 256 };
enum { SOURCE, WEIGHTS, TARGET, SCRATCH, ROLES };

typedef struct {
    int64_t batch, threads, is_signed;
    skf__window_axis axis[SKF__WINDOW_AXES];
} key;

typedef struct {
    key key;
    uint64_t used;              /* when; 0 for a free one */
    dnnl_primitive_t primitive; /* NULL if oneDNN has no fast kernel */
    dnnl_memory_t memory[ROLES];
    size_t scratch_bytes;
    skf__memory packed;
} plan;

struct skf__int8_plans {
    uint64_t clock;
    plan of[PLANS];
};

typedef struct {
    skf__device *device;
    const skf__int8_args *args;
    const skf__int8_loops *loops;
    skf__onednn_context context;
    int64_t x_size, y_size; /* of one image */
    float *factors, *bias;
    /* Of the group of images at hand. */
    int64_t batch;
    const float *x;
    int8_t *quantized;
    uint8_t *negatives;
    float *y, *subtrahend;
    uint32_t *seen;
} job;

static void clear_plan(plan *p)
{
    if (p->primitive)
        dnnl_primitive_destroy(p->primitive);
    for (int role = 0; role < ROLES; role++)
        if (p->memory[role])
            dnnl_memory_destroy(p->memory[role]);
    skf__deallocate(&p->packed);
    memset(p, 0, sizeof *p);
}

void skf__int8_plans_free(skf__int8_plans *plans)
{
    for (int i = 0; plans && i < PLANS; i++)
        clear_plan(&plans->of[i]);
    skf__free(plans);
}

static bool has_vnni(void)
{
#ifdef __x86_64__
    const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    return (isa & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni || isa == dnnl_cpu_isa_avx2_vnni;
#else
    return false;
#endif
}

static const skf__int8_loops *pick_loops(void)
{
#ifdef __x86_64__
    if (skf__cpu_isa() != SKF__ISA_BASELINE)
        return skf__cpu_isa() == SKF__ISA_AVX2 ? &skf__int8_loops_avx2 : &skf__int8_loops_avx512;
#endif
    return &skf__int8_loops_baseline;
}

static dnnl_status_t pack_weights(plan *p, const job *j, layout_view plain, layout_view packed)
{
    dnnl_engine_t engine = j->context.engine;
    p->packed = skf__allocate(j->device, dnnl_memory_desc_get_size(packed));
    if (!p->packed.data)
        return dnnl_out_of_memory;
    DESCRIPTION(description);
    TRY(dnnl_memory_create(&p->memory[WEIGHTS], packed, engine, p->packed.data));
    TRY(dnnl_reorder_primitive_desc_create(&description, plain, engine, packed, engine, NULL));
    dnnl_primitive_t reorder;
    TRY(dnnl_primitive_create(&reorder, description));
    dnnl_memory_t given;
    dnnl_status_t status = dnnl_memory_create(&given, plain, engine, (void *)j->args->weights);
    if (status == dnnl_success) {
        const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, p->memory[WEIGHTS]}};
        status = dnnl_primitive_execute(reorder, j->context.stream, 2, ends);
        dnnl_stream_wait(j->context.stream);
        dnnl_memory_destroy(given);
    }
    dnnl_primitive_destroy(reorder);
    return status;
}

static dnnl_status_t build(plan *p, const job *j, bool is_signed)
{
    static const dnnl_format_tag_t tags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    const skf__int8_args *args = j->args;
    const int32_t rank = args->window.rank, ungrouped = args->groups == 1;
    const int64_t in = args->in_channels / args->groups, out = args->out_channels / args->groups;
    const int64_t taps = skf__window_taps(&args->window);
    dnnl_dims_t x_shape = {j->batch, args->in_channels}, y_shape = {j->batch, args->out_channels};
    dnnl_dim_t shape[DNNL_MAX_NDIMS + 1] = {args->groups, out, in};
    dnnl_dim_t steps[DNNL_MAX_NDIMS + 1] = {out * in * taps, args->transposed ? taps : in * taps,
                                            args->transposed ? out * taps : taps};
    window_dims dims;
    TRY(describe_window(&args->window, &dims));
    for (int64_t i = 0, step = taps; i < rank; i++) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        x_shape[2 + i] = args->transposed ? axis->output : axis->input;
        y_shape[2 + i] = args->transposed ? axis->input : axis->output;
        shape[3 + i] = axis->kernel;
        steps[3 + i] = step /= axis->kernel;
        /* Its transposed kernels miss cells that no tap reaches at the edges. */
        if (args->transposed && (skf__window_overhang(axis) < 0 || axis->dilation > 1 || axis->stride > axis->kernel))
            return dnnl_unimplemented;
    }
    LAYOUT(x);
    LAYOUT(y);
    LAYOUT(plain);
    LAYOUT(any);
    TRY(layout_by_tag(&x, rank + 2, x_shape, is_signed ? dnnl_s8 : dnnl_u8, tags[rank - 1]));
    TRY(layout_by_tag(&y, rank + 2, y_shape, dnnl_f32, tags[rank - 1]));
    TRY(layout_by_strides(&plain, rank + 3 - ungrouped, shape + ungrouped, dnnl_s8, steps + ungrouped));
    TRY(layout_by_tag(&any, rank + 3 - ungrouped, shape + ungrouped, dnnl_s8, dnnl_format_tag_any));
    dnnl_engine_t engine = j->context.engine;
    DESCRIPTION(description);
    if (args->transposed)
        TRY(DESCRIBE_DECONV(&description, engine, j->context.attr, dnnl_forward_inference, dnnl_deconvolution_direct,
                            VIEW(x), VIEW(any), NULL, VIEW(y), dims.strides, dims.gaps, dims.before, dims.after));
    else
        TRY(DESCRIBE_CONV(forward, &description, engine, NULL, j->context.attr, dnnl_forward_inference,
                          dnnl_convolution_direct, VIEW(x), VIEW(any), NULL, VIEW(y), dims.strides, dims.gaps,
                          dims.before, dims.after));
    const char *name = NULL;
    TRY(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &name));
    if (!name || strstr(name, "ref") || strncmp(name, "gemm", 4) == 0)
        return dnnl_unimplemented;
    const layout_view scratch = dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0);
    p->scratch_bytes = dnnl_memory_desc_get_size(scratch);
    TRY(dnnl_memory_create(&p->memory[SOURCE], VIEW(x), engine, DNNL_MEMORY_NONE));
    TRY(dnnl_memory_create(&p->memory[TARGET], VIEW(y), engine, DNNL_MEMORY_NONE));
    if (p->scratch_bytes)
        TRY(dnnl_memory_create(&p->memory[SCRATCH], scratch, engine, DNNL_MEMORY_NONE));
    TRY(pack_weights(p, j, VIEW(plain), dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0)));
    return dnnl_primitive_create(&p->primitive, description);
}

/* NULL after an error. */
static const plan *find_plan(const job *j, bool is_signed)
{
    skf__int8_plans *plans = *j->args->plans;
    key wanted = {j->batch, skf__cpu_threads(), is_signed, {{0}}};
    memcpy(wanted.axis, j->args->window.axis, sizeof wanted.axis);
    plan *p = plans->of;
    for (plan *other = plans->of; other < plans->of + PLANS; other++) {
        if (other->used && memcmp(&other->key, &wanted, sizeof wanted) == 0) {
            other->used = ++plans->clock;
            return other;
        }
        p = other->used < p->used ? other : p;
    }
    clear_plan(p);
    const dnnl_status_t status = build(p, j, is_signed);
    if (status != dnnl_success)
        clear_plan(p);
    if (status == dnnl_out_of_memory) {
        skf__raise(SKF_ENOMEM, "int8", "oneDNN is out of memory");
        return NULL;
    }
    p->key = wanted;
    p->used = ++plans->clock;
    return p;
}

static dnnl_status_t execute(const job *j, const plan *p, void *x, float *y)
{
    SKF__WORKSPACE skf__memory scratch = skf__allocate(j->device, p->scratch_bytes + 1);
    if (!scratch.data)
        return dnnl_out_of_memory;
    TRY(dnnl_memory_set_data_handle(p->memory[SOURCE], x));
    TRY(dnnl_memory_set_data_handle(p->memory[TARGET], y));
    if (p->scratch_bytes)
        TRY(dnnl_memory_set_data_handle(p->memory[SCRATCH], scratch.data));
    const dnnl_exec_arg_t operands[] = {{DNNL_ARG_SRC, p->memory[SOURCE]},
                                        {DNNL_ARG_WEIGHTS, p->memory[WEIGHTS]},
                                        {DNNL_ARG_DST, p->memory[TARGET]},
                                        {DNNL_ARG_SCRATCHPAD, p->memory[SCRATCH]}};
    TRY(dnnl_primitive_execute(p->primitive, j->context.stream, p->scratch_bytes ? ROLES : SCRATCH, operands));
    return dnnl_stream_wait(j->context.stream);
}

static void quantize_part(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    const int64_t first = begin * BLOCK, count = skf__min(end * BLOCK, j->batch * j->x_size) - first;
    __atomic_fetch_or(j->seen, j->loops->quantize(j->quantized + first, j->x + first, j->args->scale, count),
                      __ATOMIC_RELAXED);
}

static void rescale_part(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    const int64_t width = j->args->out_channels;
    j->loops->rescale(j->y + begin * width, j->subtrahend ? j->subtrahend + begin * width : NULL, j->factors, j->bias,
                      end - begin, width);
}

static skf__onednn_result run_group(job *j)
{
    const int64_t inputs = j->batch * j->x_size, outputs = j->batch * j->y_size;
    *j->seen = 0;
    skf__parallel_for(skf__ceil_div(inputs, BLOCK), BLOCK, quantize_part, j);
    if (*j->seen & SKF__SAW_NAN)
        return SKF__ONEDNN_DECLINED;
    const bool negative = *j->seen & SKF__SAW_NEGATIVE, splits = negative && !has_vnni();
    const plan *p = find_plan(j, negative && !splits);
    if (!p || !p->primitive)
        return p ? SKF__ONEDNN_DECLINED : SKF__ONEDNN_FAILED;
    SKF__WORKSPACE skf__memory second =
        splits ? skf__allocate(j->device, (size_t)outputs * sizeof(float)) : (skf__memory){0};
    if (splits && !second.data)
        return SKF__ONEDNN_FAILED;
    j->subtrahend = second.data;
    if (splits)
        j->loops->split(j->quantized, j->negatives, inputs);
    dnnl_status_t status = execute(j, p, j->quantized, j->y);
    if (splits && status == dnnl_success)
        status = execute(j, p, j->negatives, j->subtrahend);
    if (status != dnnl_success) {
        skf__raise(status == dnnl_out_of_memory ? SKF_ENOMEM : SKF_EDEVICE, "int8", "oneDNN failed with status %d",
                   (int)status);
        return SKF__ONEDNN_FAILED;
    }
    skf__parallel_for(outputs / j->args->out_channels, j->args->out_channels, rescale_part, j);
    return SKF__ONEDNN_DONE;
}

skf__onednn_result skf__int8_conv(skf__device *device, const skf__int8_args *args)
{
    const int64_t cells[] = {skf__window_inputs(&args->window), skf__window_outputs(&args->window)};
    const int64_t depth = args->in_channels / args->groups * skf__window_taps(&args->window),
                  channels = args->out_channels;
    uint32_t seen;
    job j = {device,
             args,
             pick_loops(),
             .x_size = args->in_channels * cells[args->transposed],
             .y_size = channels * cells[!args->transposed],
             .seen = &seen};
    /* A sum, with oneDNN's offset of 128 in it, must fit in 32 bits, and so must its kernels' indices. */
    if (depth > INT32_MAX / (256 * 127) || (j.x_size | j.y_size | depth * channels) > INT32_MAX / 4)
        return SKF__ONEDNN_DECLINED;
    const int64_t budget = skf__max((int64_t)GROUP_BYTES * skf__cpu_threads(), 8 * depth * channels);
    const int64_t group = skf__min(skf__max(budget / (j.x_size + j.y_size * 4), 1), args->batch);
    const size_t quantized_bytes = (size_t)skf__ceil_div(group * j.x_size, BLOCK) * BLOCK;
    if (!skf__onednn_begin("int8", &j.context) ||
        (!*args->plans && !(*args->plans = skf__calloc(1, sizeof **args->plans))))
        return SKF__ONEDNN_FAILED;
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, 2 * (quantized_bytes + (size_t)channels * sizeof(float)) + BLOCK);
    if (!memory.data)
        return SKF__ONEDNN_FAILED;
    j.quantized = memory.data;
    j.negatives = (uint8_t *)memory.data + quantized_bytes;
    j.factors = (float *)(j.negatives + quantized_bytes);
    j.bias = j.factors + channels;
    for (int64_t c = 0; c < channels; c++) {
        j.factors[c] = args->scale * args->weight_scales[c];
        j.bias[c] = args->bias ? args->bias[c] : 0;
    }
    skf__onednn_result result = SKF__ONEDNN_DONE;
    for (int64_t first = 0; first < args->batch && result == SKF__ONEDNN_DONE; first += group) {
        j.batch = skf__min(group, args->batch - first);
        j.x = args->x + first * j.x_size;
        j.y = args->y + first * j.y_size;
        result = run_group(&j);
    }
    return result;
}
