/* Convolutions and matrix products by oneDNN, with a bounded cache of primitives for each thread. */
#include "device/cpu/onednn.h"

#include "core/memory.h"
#include "core/profile.h"
#include "device/allocator.h"
#include "device/cpu/conv.h"
#include "device/cpu/cpu.h"
#include "device/cpu/onednn_shim.h"
#include "device/cpu/product.h"

#include <pthread.h>

enum { CACHE_SETS = 128, CACHE_WAYS = 4, KEY_WORDS = 32 };

/* The memory objects of a primitive. It sees PACKED, where the weights have to be reordered to or from its liking. */
enum { SOURCE, WEIGHTS, TARGET, BIAS, SCRATCH, PACKED, ROLES };

typedef struct {
    int64_t word[KEY_WORDS];
} key;

typedef struct {
    key key;
    uint64_t used;              /* when; 0 for a free entry */
    dnnl_primitive_t primitive; /* NULL if oneDNN has no fast kernel */
    dnnl_primitive_t reorder;
    dnnl_memory_t memory[ROLES];
    size_t scratch_bytes, packed_bytes;
} entry;

typedef struct {
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attr;
    uint64_t clock;
    entry entries[CACHE_SETS][CACHE_WAYS];
} cache;

static dnnl_engine_t engine;
static pthread_key_t cache_key;

static void clear_entry(entry *e)
{
    if (e->primitive)
        dnnl_primitive_destroy(e->primitive);
    if (e->reorder)
        dnnl_primitive_destroy(e->reorder);
    for (int32_t role = 0; role < ROLES; role++)
        if (e->memory[role])
            dnnl_memory_destroy(e->memory[role]);
    memset(e, 0, sizeof *e);
}

static void free_cache(void *pointer)
{
    cache *c = pointer;
    for (int32_t set = 0; set < CACHE_SETS; set++)
        for (int32_t way = 0; way < CACHE_WAYS; way++)
            clear_entry(&c->entries[set][way]);
    if (c->stream)
        dnnl_stream_destroy(c->stream);
    if (c->attr)
        dnnl_primitive_attr_destroy(c->attr);
    skf__free(c);
}

static void start(void)
{
#ifdef __x86_64__
    if (skf__cpu_isa() != SKF__ISA_AVX512)
        dnnl_set_max_cpu_isa(skf__cpu_isa() == SKF__ISA_AVX2 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
#endif
    if (pthread_key_create(&cache_key, free_cache) != 0 || dnnl_engine_create(&engine, dnnl_cpu, 0) != dnnl_success)
        engine = NULL;
}

static cache *thread_cache(const char *who)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    cache *c = engine ? pthread_getspecific(cache_key) : NULL;
    if (c)
        return c;
    c = skf__calloc(1, sizeof *c);
    if (!c)
        return NULL;
    if (engine && dnnl_stream_create(&c->stream, engine, dnnl_stream_default_flags) == dnnl_success &&
        dnnl_primitive_attr_create(&c->attr) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(c->attr, dnnl_scratchpad_mode_user) == dnnl_success &&
        pthread_setspecific(cache_key, c) == 0)
        return c;
    free_cache(c);
    skf__raise(SKF_ENOMEM, who, "oneDNN could not start");
    return NULL;
}

/* The entry with this key, or else a free one, for which the least recently used of its set may have made room. */
static entry *find_entry(cache *c, const key *k)
{
    uint64_t hash = 0;
    for (int32_t i = 0; i < KEY_WORDS; i++)
        hash = (hash ^ (hash >> 29) ^ (uint64_t)k->word[i]) * 0x9E3779B97F4A7C15U;
    entry *set = c->entries[(hash >> 32) % CACHE_SETS], *oldest = set;
    for (entry *e = set; e < set + CACHE_WAYS; e++) {
        if (e->used && memcmp(&e->key, k, sizeof *k) == 0)
            return e;
        oldest = e->used < oldest->used ? e : oldest;
    }
    clear_entry(oldest);
    return oldest;
}

bool skf__onednn_begin(const char *who, skf__onednn_context *context)
{
    const cache *c = thread_cache(who);
    if (c)
        *context = (skf__onednn_context){engine, c->stream, c->attr};
    return c != NULL;
}

/* Fills an entry from a description and the caller's layouts, which are in the order of the roles. */
static dnnl_status_t build(entry *e, const_dnnl_primitive_desc_t description, const layout_view layouts[BIAS + 1],
                           bool writes_weights)
{
    const char *name = NULL;
    TRY(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &name));
    if (!name || strstr(name, "ref"))
        return dnnl_unimplemented;
    for (int32_t role = 0; role <= BIAS; role++)
        if (layouts[role])
            TRY(dnnl_memory_create(&e->memory[role], layouts[role], engine, DNNL_MEMORY_NONE));
    const layout_view scratch = dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0);
    e->scratch_bytes = dnnl_memory_desc_get_size(scratch);
    if (e->scratch_bytes)
        TRY(dnnl_memory_create(&e->memory[SCRATCH], scratch, engine, DNNL_MEMORY_NONE));
    const layout_view plain = layouts[WEIGHTS];
    const layout_view packed = dnnl_primitive_desc_query_md(
        description, writes_weights ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    if (!dnnl_memory_desc_equal(plain, packed)) {
        DESCRIPTION(reorder);
        e->packed_bytes = dnnl_memory_desc_get_size(packed);
        TRY(dnnl_memory_create(&e->memory[PACKED], packed, engine, DNNL_MEMORY_NONE));
        TRY(dnnl_reorder_primitive_desc_create(&reorder, writes_weights ? packed : plain, engine,
                                               writes_weights ? plain : packed, engine, NULL));
        TRY(dnnl_primitive_create(&e->reorder, reorder));
    }
    return dnnl_primitive_create(&e->primitive, description);
}

/* One call: its operands, and their names in oneDNN's terms, in the order of the roles. */
typedef struct {
    const char *who;
    key key;
    dnnl_status_t (*describe)(entry *e, const_dnnl_primitive_attr_t attr, const void *args);
    const void *args;
    void *data[ROLES];
    int32_t names[SCRATCH + 1];
} request;

static dnnl_status_t execute(const entry *e, dnnl_stream_t stream, const request *r)
{
    for (int32_t role = 0; role < ROLES; role++)
        if (e->memory[role])
            TRY(dnnl_memory_set_data_handle(e->memory[role], r->data[role]));
    dnnl_exec_arg_t operands[SCRATCH + 1];
    int32_t count = 0;
    for (int32_t role = 0; role <= SCRATCH; role++)
        if (e->memory[role])
            operands[count++] =
                (dnnl_exec_arg_t){r->names[role], e->memory[role == WEIGHTS && e->reorder ? PACKED : role]};
    const bool writes_weights = r->names[WEIGHTS] == DNNL_ARG_DIFF_WEIGHTS;
    const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, e->memory[writes_weights ? PACKED : WEIGHTS]},
                                    {DNNL_ARG_TO, e->memory[writes_weights ? WEIGHTS : PACKED]}};
    if (e->reorder && !writes_weights)
        TRY(dnnl_primitive_execute(e->reorder, stream, 2, ends));
    TRY(dnnl_primitive_execute(e->primitive, stream, count, operands));
    if (e->reorder && writes_weights)
        TRY(dnnl_primitive_execute(e->reorder, stream, 2, ends));
    return dnnl_stream_wait(stream);
}

static skf__onednn_result fail(const request *r, dnnl_status_t status)
{
    skf__raise(status == dnnl_out_of_memory ? SKF_ENOMEM : SKF_EDEVICE, r->who, "oneDNN failed with status %d",
               (int)status);
    return SKF__ONEDNN_FAILED;
}

static skf__onednn_result run(skf__device *device, request *r)
{
    r->key.word[KEY_WORDS - 1] = skf__cpu_threads();
    cache *c = thread_cache(r->who);
    if (!c)
        return SKF__ONEDNN_FAILED;
    entry *e = find_entry(c, &r->key);
    if (!e->used) {
        const dnnl_status_t status = r->describe(e, c->attr, r->args);
        if (status != dnnl_success)
            clear_entry(e);
        if (status == dnnl_out_of_memory)
            return fail(r, status);
        e->key = r->key;
    }
    e->used = ++c->clock;
    if (!e->primitive)
        return SKF__ONEDNN_DECLINED;
    skf__note_kernel("onednn");
    const size_t packed_at = (e->scratch_bytes / 256 + 1) * 256;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, packed_at + e->packed_bytes);
    if (!memory.data)
        return SKF__ONEDNN_FAILED;
    r->data[SCRATCH] = memory.data;
    r->data[PACKED] = (char *)memory.data + packed_at;
    const dnnl_status_t status = execute(e, c->stream, r);
    return status == dnnl_success ? SKF__ONEDNN_DONE : fail(r, status);
}

static dnnl_data_type_t type_of(skf_dtype dtype)
{
    return dtype == SKF_BF16 ? dnnl_bf16 : dnnl_f32;
}

static dnnl_status_t describe_conv(entry *e, const_dnnl_primitive_attr_t attr, const void *pointer)
{
    static const dnnl_format_tag_t tags[2][SKF__WINDOW_AXES] = {{dnnl_ncw, dnnl_nchw, dnnl_ncdhw},
                                                                {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}};
    const skf__conv_args *args = pointer;
    const int32_t rank = args->window.rank, skipped = args->groups == 1;
    const int64_t channels = args->in_channels / args->groups, filters = args->out_channels / args->groups;
    const int64_t taps = skf__window_taps(&args->window);
    dnnl_dims_t x_dims = {args->batch, args->in_channels}, y_dims = {args->batch, args->out_channels};
    /* The weights have an axis of groups only if there are several; the spare entry lets either be a dnnl_dims_t. */
    dnnl_dim_t w_dims[DNNL_MAX_NDIMS + 1] = {args->groups, filters, channels};
    dnnl_dim_t w_strides[DNNL_MAX_NDIMS + 1] = {filters * channels * taps, channels * taps,
                                                args->channels_last ? 1 : taps};
    window_dims dims;
    TRY(describe_window(&args->window, &dims));
    int64_t step = args->channels_last ? channels : 1;
    for (int32_t i = rank - 1; i >= 0; i--) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        x_dims[2 + i] = axis->input;
        y_dims[2 + i] = axis->output;
        w_dims[3 + i] = axis->kernel;
        w_strides[3 + i] = step;
        step *= axis->kernel;
    }
    const dnnl_data_type_t type = type_of(args->dtype);
    LAYOUT(x);
    LAYOUT(y);
    LAYOUT(w);
    LAYOUT(any_w);
    LAYOUT(bias);
    TRY(layout_by_tag(&x, rank + 2, x_dims, type, tags[args->channels_last][rank - 1]));
    TRY(layout_by_tag(&y, rank + 2, y_dims, type, tags[args->channels_last][rank - 1]));
    TRY(layout_by_strides(&w, rank + 3 - skipped, w_dims + skipped, type, w_strides + skipped));
    TRY(layout_by_tag(&any_w, rank + 3 - skipped, w_dims + skipped, type, dnnl_format_tag_any));
    TRY(layout_by_tag(&bias, 1, (dnnl_dims_t){args->out_channels}, type, dnnl_a));
    const layout_view layouts[] = {VIEW(x), VIEW(w), VIEW(y),
                                   args->bias && args->pass == SKF__CONV_FORWARD ? VIEW(bias) : NULL};
    DESCRIPTION(forward);
    DESCRIPTION(backward);
    TRY(DESCRIBE_CONV(forward, &forward, engine, NULL, attr, dnnl_forward_training, dnnl_convolution_direct, VIEW(x),
                      VIEW(any_w), layouts[BIAS], VIEW(y), dims.strides, dims.gaps, dims.before, dims.after));
    if (args->pass == SKF__CONV_INPUT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_data, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), VIEW(y), dims.strides, dims.gaps, dims.before, dims.after));
    if (args->pass == SKF__CONV_WEIGHT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_weights, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), NULL, VIEW(y), dims.strides, dims.gaps, dims.before, dims.after));
    return build(e, backward ? backward : forward, layouts, args->pass == SKF__CONV_WEIGHT_GRADIENT);
}

/* oneDNN's kernels index with 32 bits here and there, and its ReLU would swallow NaN, so the epilogue is ours. */
skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args)
{
    const bool forward = args->pass == SKF__CONV_FORWARD, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    if ((args->in_channels * skf__window_inputs(&args->window) | skf__conv_weights(args) |
         args->out_channels * skf__window_outputs(&args->window)) > INT32_MAX / 4)
        return SKF__ONEDNN_DECLINED;
    request r = {"conv",
                 {{args->pass, args->dtype, args->channels_last, forward && args->bias, args->batch, args->groups,
                   args->in_channels, args->out_channels, args->window.rank}},
                 describe_conv,
                 args,
                 {args->x, args->w, args->y, (void *)args->bias},
                 {forward || correlates ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC,
                  correlates ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                  DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD}};
    memcpy(&r.key.word[9], args->window.axis, sizeof args->window.axis);
    const skf__onednn_result result = run(device, &r);
    if (result != SKF__ONEDNN_DONE || correlates)
        return result;
    return skf__finish_product(device, skf__conv_operand(args, args->pass), forward ? NULL : args->bias, args->epilogue)
               ? SKF__ONEDNN_DONE
               : SKF__ONEDNN_FAILED;
}

/* [batch, rows, columns], where an operand that every product shares has a batch of 1. */
static dnnl_status_t matrices_layout(dnnl_memory_desc_t *layout, const skf__matmul_args *args, const skf__matrices *m,
                                     int64_t rows, int64_t columns)
{
    const int32_t skipped = args->batch_rank == 0;
    const bool shared = skipped || m->batch_strides[0] == 0;
    const dnnl_dim_t dims[DNNL_MAX_NDIMS + 1] = {shared ? 1 : args->batch[0], rows, columns};
    const dnnl_dim_t strides[DNNL_MAX_NDIMS + 1] = {shared ? m->leading * (m->transposed ? columns : rows)
                                                           : m->batch_strides[0],
                                                    m->transposed ? 1 : m->leading, m->transposed ? m->leading : 1};
    return layout_by_strides(layout, 3 - skipped, dims + skipped, type_of(args->dtype), strides + skipped);
}

static dnnl_status_t describe_matmul(entry *e, const_dnnl_primitive_attr_t attr, const void *pointer)
{
    const skf__matmul_args *args = pointer;
    const skf__matrices dense = {.leading = args->columns, .batch_strides = {args->rows * args->columns}};
    LAYOUT(a);
    LAYOUT(b);
    LAYOUT(out);
    LAYOUT(bias);
    TRY(matrices_layout(&a, args, &args->a, args->rows, args->depth));
    TRY(matrices_layout(&b, args, &args->b, args->depth, args->columns));
    TRY(matrices_layout(&out, args, &dense, args->rows, args->columns));
    TRY(matrices_layout(&bias, args, &(skf__matrices){.leading = args->columns}, 1, args->columns));
    const layout_view layouts[] = {VIEW(a), VIEW(b), VIEW(out), args->bias ? VIEW(bias) : NULL};
    DESCRIPTION(product);
    TRY(DESCRIBE_MATMUL(&product, engine, attr, VIEW(a), VIEW(b), layouts[BIAS], VIEW(out)));
    return build(e, product, layouts, false);
}

/* Whether the matrices of a batch are one and the same, or lie one after the other. */
static bool is_stacked(const skf__matrices *m, int64_t rows, int64_t columns)
{
    return m->batch_strides[0] == 0 || m->batch_strides[0] == m->leading * (m->transposed ? columns : rows);
}

skf__onednn_result skf__onednn_matmul(skf__device *device, const skf__matmul_args *args)
{
    const skf__matrices *a = &args->a, *b = &args->b;
    const int64_t batch = args->batch_rank ? args->batch[0] : 1;
    if (args->batch_rank > 1 ||
        (args->batch_rank && (!is_stacked(a, args->rows, args->depth) || !is_stacked(b, args->depth, args->columns) ||
                              (a->batch_strides[0] | b->batch_strides[0]) == 0)))
        return SKF__ONEDNN_DECLINED;
    request r = {"matmul",
                 {{-1, args->dtype, args->bias != NULL, args->rows, args->columns, args->depth, args->batch_rank, batch,
                   a->transposed, a->leading, a->batch_strides[0], b->transposed, b->leading, b->batch_strides[0]}},
                 describe_matmul,
                 args,
                 {(void *)a->data, (void *)b->data, args->out, (void *)args->bias},
                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD}};
    const skf__onednn_result result = run(device, &r);
    const skf__channels out = {args->out, args->dtype, batch * args->rows, args->columns, 1};
    return result != SKF__ONEDNN_DONE || skf__finish_product(device, out, NULL, args->epilogue) ? result
                                                                                                : SKF__ONEDNN_FAILED;
}
