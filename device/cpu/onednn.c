/* Convolutions and matrix products by oneDNN, with a bounded cache of primitives for each thread. */
#include "device/cpu/onednn.h"

#include "core/memory.h"
#include "core/profile.h"
#include "device/allocator.h"
#include "device/cpu/conv.h"
#include "device/cpu/cpu.h"
#include "device/cpu/onednn_shim.h"
#include "device/cpu/product.h"

#include <omp.h>
#include <pthread.h>

enum { CACHE_SETS = 128, CACHE_WAYS = 4, KEY_WORDS = 32 };

/* The memory objects of a primitive. It sees PACKED, where the weights have to be reordered to or from its liking. */
enum { SOURCE, WEIGHTS, TARGET, BIAS, SCRATCH, PACKED, ROLES };

typedef struct {
    int64_t word[KEY_WORDS];
} key;

typedef struct skf__onednn_entry {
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

static const int32_t forward_names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS,
                                        DNNL_ARG_SCRATCHPAD};

static dnnl_engine_t engine;
static pthread_key_t cache_key;
static pthread_once_t once = PTHREAD_ONCE_INIT;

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

bool skf__onednn_has_vnni(void)
{
    pthread_once(&once, start);
#ifdef __x86_64__
    const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    return (isa & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni ||
           (isa & dnnl_cpu_isa_avx2_vnni) == dnnl_cpu_isa_avx2_vnni;
#else
    return false;
#endif
}

static cache *thread_cache(const char *who)
{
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

static bool kernel_name_has(const_dnnl_primitive_desc_t description, const char *text)
{
    const char *name = NULL;
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &name);
    return name && strstr(name, text);
}

/* Fills an entry from a description and the caller's layouts, which are in the order of the roles. */
static dnnl_status_t build(entry *e, const_dnnl_primitive_desc_t description, const layout_view layouts[BIAS + 1],
                           bool writes_weights)
{
    if (kernel_name_has(description, "ref"))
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
    const int32_t *names;
} request;

bool skf__onednn_check(int32_t status, const char *who)
{
    return status == dnnl_success || skf__fail(status == dnnl_out_of_memory ? SKF_ENOMEM : SKF_EDEVICE, who,
                                               "oneDNN failed with status %d", status);
}

/* The request's entry, which has no primitive if oneDNN declines it. NULL after an error. */
static const entry *look_up(cache *c, request *r)
{
    r->key.word[KEY_WORDS - 1] = skf__cpu_threads();
    entry *e = find_entry(c, &r->key);
    if (!e->used) {
        const dnnl_status_t status = r->describe(e, c->attr, r->args);
        if (status != dnnl_success)
            clear_entry(e);
        if (status == dnnl_out_of_memory && !skf__onednn_check(status, r->who))
            return NULL;
        e->key = r->key;
    }
    e->used = ++c->clock;
    return e;
}

static dnnl_status_t reorder(const entry *e, dnnl_stream_t stream, int32_t from, int32_t to)
{
    const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, e->memory[from]}, {DNNL_ARG_TO, e->memory[to]}};
    TRY(dnnl_primitive_execute(e->reorder, stream, 2, ends));
    return dnnl_stream_wait(stream);
}

/* `memory` has the operands by their roles, with the weights as the primitive takes them. */
static dnnl_status_t multiply(const entry *e, dnnl_stream_t stream, const dnnl_memory_t *memory, const int32_t *names)
{
    dnnl_exec_arg_t operands[SCRATCH + 1];
    int32_t count = 0;
    for (int32_t role = 0; role <= SCRATCH; role++)
        if (memory[role])
            operands[count++] = (dnnl_exec_arg_t){names[role], memory[role]};
    TRY(dnnl_primitive_execute(e->primitive, stream, count, operands));
    return dnnl_stream_wait(stream);
}

static dnnl_memory_t operand_of(const entry *e, int32_t role)
{
    return e->memory[role == WEIGHTS && e->reorder ? PACKED : role];
}

static dnnl_status_t execute(const entry *e, dnnl_stream_t stream, const request *r)
{
    dnnl_memory_t memory[ROLES];
    for (int32_t role = 0; role < ROLES; role++) {
        memory[role] = operand_of(e, role);
        if (e->memory[role])
            TRY(dnnl_memory_set_data_handle(e->memory[role], r->data[role]));
    }
    const bool writes_weights = r->names[WEIGHTS] == DNNL_ARG_DIFF_WEIGHTS;
    if (e->reorder && !writes_weights)
        TRY(reorder(e, stream, WEIGHTS, PACKED));
    TRY(multiply(e, stream, memory, r->names));
    return e->reorder && writes_weights ? reorder(e, stream, PACKED, WEIGHTS) : dnnl_success;
}

static skf__onednn_result run(skf__device *device, request *r)
{
    cache *c = thread_cache(r->who);
    const entry *e = c ? look_up(c, r) : NULL;
    if (!e || !e->primitive)
        return e ? SKF__ONEDNN_DECLINED : SKF__ONEDNN_FAILED;
    skf__note_kernel("onednn");
    const size_t packed_at = (e->scratch_bytes / 256 + 1) * 256;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, packed_at + e->packed_bytes);
    if (!memory.data)
        return SKF__ONEDNN_FAILED;
    r->data[SCRATCH] = memory.data;
    r->data[PACKED] = (char *)memory.data + packed_at;
    return skf__onednn_check(execute(e, c->stream, r), r->who) ? SKF__ONEDNN_DONE : SKF__ONEDNN_FAILED;
}

static dnnl_data_type_t type_of(skf_dtype dtype)
{
    return dtype == SKF_BF16 ? dnnl_bf16 : dtype == SKF_I8 ? dnnl_s8 : dtype == SKF_U8 ? dnnl_u8 : dnnl_f32;
}

typedef struct {
    dnnl_dims_t strides, gaps, before, after;
} window_dims;

static inline dnnl_status_t describe_window(const skf__window *window, window_dims *dims)
{
    memset(dims, 0, sizeof *dims);
    for (int32_t i = 0; i < window->rank; i++) {
        const skf__window_axis *axis = &window->axis[SKF__WINDOW_AXES - window->rank + i];
        dims->strides[i] = axis->stride;
        dims->gaps[i] = axis->dilation - 1;
        dims->before[i] = axis->before;
        dims->after[i] = skf__max(skf__window_overhang(axis), 0);
        /* Its fast kernels are not to be trusted with windows that see only padding. */
        if (skf__max(dims->before[i], dims->after[i]) >= skf__window_extent(axis) || axis->dilation > axis->input)
            return dnnl_unimplemented;
    }
    return dnnl_success;
}

/* The shapes of a convolution's operands. The spare entries let the weights' be dnnl_dims_t from either of the first
 * two. */
typedef struct {
    window_dims window;
    int32_t rank, skipped; /* the weights have an axis of groups only if there are several */
    dnnl_format_tag_t tag;
    dnnl_dims_t x, y;
    dnnl_dim_t w[DNNL_MAX_NDIMS + 1], w_strides[DNNL_MAX_NDIMS + 1];
} conv_dims;

static dnnl_status_t measure_conv(const skf__conv_args *args, conv_dims *dims)
{
    static const dnnl_format_tag_t tags[2][SKF__WINDOW_AXES] = {{dnnl_ncw, dnnl_nchw, dnnl_ncdhw},
                                                                {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}};
    const int32_t rank = args->window.rank;
    const int64_t channels = args->in_channels / args->groups, filters = args->out_channels / args->groups;
    const int64_t taps = skf__window_taps(&args->window);
    *dims = (conv_dims){.rank = rank + 2,
                        .skipped = args->groups == 1,
                        .tag = tags[args->channels_last][rank - 1],
                        .x = {args->batch, args->in_channels},
                        .y = {args->batch, args->out_channels},
                        .w = {args->groups, filters, channels},
                        .w_strides = {filters * channels * taps, channels * taps, args->channels_last ? 1 : taps}};
    int64_t step = args->channels_last ? channels : 1;
    for (int32_t i = rank - 1; i >= 0; i--) {
        const skf__window_axis *axis = &args->window.axis[SKF__WINDOW_AXES - rank + i];
        dims->x[2 + i] = axis->input;
        dims->y[2 + i] = axis->output;
        dims->w[3 + i] = axis->kernel;
        dims->w_strides[3 + i] = step;
        step *= axis->kernel;
    }
    /* Its kernels index with 32 bits here and there. */
    if ((args->in_channels * skf__window_inputs(&args->window) | skf__conv_weights(args) |
         args->out_channels * skf__window_outputs(&args->window)) > INT32_MAX / 4)
        return dnnl_unimplemented;
    return describe_window(&args->window, &dims->window);
}

/* The weights as they are, and in whatever layout a kernel likes. */
static dnnl_status_t weight_layouts(const conv_dims *dims, dnnl_data_type_t type, dnnl_memory_desc_t *plain,
                                    dnnl_memory_desc_t *any)
{
    const int32_t rank = dims->rank + 1 - dims->skipped;
    TRY(layout_by_strides(plain, rank, dims->w + dims->skipped, type, dims->w_strides + dims->skipped));
    return layout_by_tag(any, rank, dims->w + dims->skipped, type, dnnl_format_tag_any);
}

#define WINDOW(dims) (dims).window.strides, (dims).window.gaps, (dims).window.before, (dims).window.after

static dnnl_status_t describe_conv(entry *e, const_dnnl_primitive_attr_t attr, const void *pointer)
{
    const skf__conv_args *args = pointer;
    const dnnl_data_type_t type = type_of(args->dtype);
    conv_dims dims;
    TRY(measure_conv(args, &dims));
    LAYOUT(x);
    LAYOUT(y);
    LAYOUT(w);
    LAYOUT(any_w);
    LAYOUT(bias);
    TRY(layout_by_tag(&x, dims.rank, dims.x, type, dims.tag));
    TRY(layout_by_tag(&y, dims.rank, dims.y, type, dims.tag));
    TRY(weight_layouts(&dims, type, &w, &any_w));
    TRY(layout_by_tag(&bias, 1, (dnnl_dims_t){args->out_channels}, type, dnnl_a));
    const layout_view layouts[] = {VIEW(x), VIEW(w), VIEW(y),
                                   args->bias && args->pass == SKF__CONV_FORWARD ? VIEW(bias) : NULL};
    DESCRIPTION(forward);
    DESCRIPTION(backward);
    TRY(DESCRIBE_CONV(forward, &forward, engine, NULL, attr, dnnl_forward_training, dnnl_convolution_direct, VIEW(x),
                      VIEW(any_w), layouts[BIAS], VIEW(y), WINDOW(dims)));
    if (args->pass == SKF__CONV_INPUT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_data, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), VIEW(y), WINDOW(dims)));
    if (args->pass == SKF__CONV_WEIGHT_GRADIENT)
        TRY(DESCRIBE_CONV(backward_weights, &backward, engine, forward, attr, dnnl_convolution_direct, VIEW(x),
                          VIEW(any_w), NULL, VIEW(y), WINDOW(dims)));
    return build(e, backward ? backward : forward, layouts, args->pass == SKF__CONV_WEIGHT_GRADIENT);
}

static key conv_key(const skf__conv_args *args, bool variant)
{
    key k = {{args->pass, args->dtype, args->channels_last, variant, args->batch, args->groups, args->in_channels,
              args->out_channels, args->window.rank}};
    memcpy(&k.word[9], args->window.axis, sizeof args->window.axis);
    return k;
}

/* oneDNN's ReLU would swallow NaN, so the epilogue is ours. */
skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args)
{
    const bool forward = args->pass == SKF__CONV_FORWARD, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    request r = {"conv",
                 conv_key(args, forward && args->bias),
                 describe_conv,
                 args,
                 {args->x, args->w, args->y, (void *)args->bias},
                 (const int32_t[]){forward || correlates ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC,
                                   correlates ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                                   forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD}};
    const skf__onednn_result result = run(device, &r);
    if (result != SKF__ONEDNN_DONE || correlates)
        return result;
    return skf__finish_product(device, skf__conv_operand(args, args->pass), forward ? NULL : args->bias, args->epilogue)
               ? SKF__ONEDNN_DONE
               : SKF__ONEDNN_FAILED;
}

static void swap_channel_axes(dnnl_dim_t *dims)
{
    const dnnl_dim_t first = dims[1];
    dims[1] = dims[2];
    dims[2] = first;
}

/* In int8, oneDNN has the input gradient only as a "deconvolution", whose weights count the channels the other way. */
static dnnl_status_t describe_int8_conv(entry *e, const_dnnl_primitive_attr_t attr, const void *pointer)
{
    const skf__conv_args *args = pointer;
    const bool forward = args->pass == SKF__CONV_FORWARD;
    conv_dims dims;
    TRY(measure_conv(args, &dims));
    /* Its transposed kernels miss cells that no tap reaches at the edges. */
    for (const skf__window_axis *axis = args->window.axis; axis < args->window.axis + SKF__WINDOW_AXES; axis++)
        if (!forward && (skf__window_overhang(axis) < 0 || axis->dilation > 1 || axis->stride > axis->kernel))
            return dnnl_unimplemented;
    if (!forward) {
        swap_channel_axes(dims.w);
        swap_channel_axes(dims.w_strides);
    }
    LAYOUT(read);
    LAYOUT(sums);
    LAYOUT(w);
    LAYOUT(any_w);
    TRY(layout_by_tag(&read, dims.rank, forward ? dims.x : dims.y, type_of(args->dtype), dims.tag));
    TRY(layout_by_tag(&sums, dims.rank, forward ? dims.y : dims.x, dnnl_f32, dims.tag));
    TRY(weight_layouts(&dims, dnnl_s8, &w, &any_w));
    DESCRIPTION(product);
    if (forward)
        TRY(DESCRIBE_CONV(forward, &product, engine, NULL, attr, dnnl_forward_inference, dnnl_convolution_direct,
                          VIEW(read), VIEW(any_w), NULL, VIEW(sums), WINDOW(dims)));
    else
        TRY(DESCRIBE_DECONV(&product, engine, attr, dnnl_forward_inference, dnnl_deconvolution_direct, VIEW(read),
                            VIEW(any_w), NULL, VIEW(sums), WINDOW(dims)));
    const bool exact = args->dtype == SKF_U8 || kernel_name_has(product, "vnni") || kernel_name_has(product, "amx") ||
                       *skf__forced_conv_algorithm() == SKF__CONV_ONEDNN;
    if (!exact || !skf__int8_sums_fit(args) || (kernel_name_has(product, "gemm") && !kernel_name_has(product, "brg")))
        return dnnl_unimplemented;
    return build(e, product, (const layout_view[]){VIEW(read), VIEW(w), VIEW(sums), NULL}, false);
}

/* A kept packing's form is a memory object without data, for its layout. */
static void forget_form(void *form)
{
    dnnl_memory_destroy(form);
}

static layout_view layout_of(const_dnnl_memory_t memory)
{
    layout_view layout = NULL;
    dnnl_memory_get_memory_desc(memory, &layout);
    return layout;
}

static dnnl_status_t pack(const entry *e, dnnl_stream_t stream, void *weights, skf__packing *packing)
{
    dnnl_memory_t form;
    TRY(dnnl_memory_create(&form, layout_of(e->memory[PACKED]), engine, DNNL_MEMORY_NONE));
    packing->form = form;
    packing->forget = forget_form;
    TRY(dnnl_memory_set_data_handle(e->memory[WEIGHTS], weights));
    TRY(dnnl_memory_set_data_handle(e->memory[PACKED], packing->memory.data));
    return reorder(e, stream, WEIGHTS, PACKED);
}

/* Points the product at its weights in the form that its kernel takes. */
static bool find_packed(skf__device *device, dnnl_stream_t stream, skf__kept_weights *kept,
                        skf__onednn_product *product)
{
    const entry *e = product->entry;
    const skf__packing *found;
    for (int32_t slot = 0; (found = skf__kept_at(kept, slot)); slot++)
        if (found->forget == forget_form &&
            dnnl_memory_desc_equal(layout_of(found->form), layout_of(e->memory[PACKED])))
            break;
    if (!found) {
        found = product->unkept = skf__packing_new(device, e->packed_bytes);
        if (!found || !skf__onednn_check(pack(e, stream, product->weights, product->unkept), "int8"))
            return false;
        if (skf__keep_packing(kept, product->unkept))
            product->unkept = NULL;
    }
    product->weights = found->memory.data;
    return true;
}

skf__onednn_result skf__onednn_int8_prepare(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept,
                                            bool alone, skf__onednn_product *product)
{
    request r = {"int8", conv_key(args, *skf__forced_conv_algorithm() == SKF__CONV_ONEDNN), describe_int8_conv,
                 .args = args};
    cache *c = thread_cache(r.who);
    skf__cpu_threads();
    const int team = omp_get_max_threads();
    omp_set_num_threads(alone ? 1 : team);
    const entry *e = c ? look_up(c, &r) : NULL;
    omp_set_num_threads(team);
    if (!e || !e->primitive)
        return e ? SKF__ONEDNN_DECLINED : SKF__ONEDNN_FAILED;
    *product = (skf__onednn_product){e, args->w, NULL, e->scratch_bytes, alone};
    return !e->reorder || find_packed(device, c->stream, kept, product) ? SKF__ONEDNN_DONE : SKF__ONEDNN_FAILED;
}

/* The entry's own memory objects belong to its thread, so each run has others. */
int32_t skf__onednn_int8_run(const skf__onednn_product *product, const void *read, float *sums, void *scratch)
{
    void *const data[] = {[SOURCE] = (void *)read, [WEIGHTS] = product->weights, [TARGET] = sums, [SCRATCH] = scratch};
    dnnl_memory_t memory[SCRATCH + 1] = {NULL};
    dnnl_stream_t stream = NULL;
    const int team = omp_get_max_threads();
    omp_set_num_threads(product->alone ? 1 : team);
    dnnl_status_t status = dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    for (int32_t role = 0; role <= SCRATCH && status == dnnl_success; role++)
        if (operand_of(product->entry, role))
            status = dnnl_memory_create(&memory[role], layout_of(operand_of(product->entry, role)), engine, data[role]);
    if (status == dnnl_success)
        status = multiply(product->entry, stream, memory, forward_names);
    omp_set_num_threads(team);
    for (int32_t role = 0; role <= SCRATCH; role++)
        if (memory[role])
            dnnl_memory_destroy(memory[role]);
    if (stream)
        dnnl_stream_destroy(stream);
    return status;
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
                 forward_names};
    const skf__onednn_result result = run(device, &r);
    const skf__channels out = {args->out, args->dtype, batch * args->rows, args->columns, 1};
    return result != SKF__ONEDNN_DONE || skf__finish_product(device, out, NULL, args->epilogue) ? result
                                                                                                : SKF__ONEDNN_FAILED;
}
