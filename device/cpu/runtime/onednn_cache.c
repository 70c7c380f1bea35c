/* Runs oneDNN's primitives, of which each thread keeps a bounded cache. */
#include "device/cpu/runtime/onednn_cache.h"

#include "core/memory.h"
#include "core/observe/profile.h"
#include "core/shape.h"
#include "core/sync.h"
#include "device/cpu/runtime/cpu.h"

#include <omp.h>

struct skf__onednn_entry {
    dnnl_primitive_t primitive;
    dnnl_primitive_t reorder;
    dnnl_memory_t memory[ROLES];
    size_t scratch_bytes, packed_bytes;
};

typedef struct {
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attr;
    skf__cache entries;
} cache;

const int32_t skf__onednn_forward_names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS,
                                             DNNL_ARG_SCRATCHPAD};

static dnnl_engine_t engine;
static skf__thread_key cache_key;
static bool is_loaded;

static void free_entry(void *pointer)
{
    entry *e = pointer;
    if (e->primitive)
        skf__dnnl.dnnl_primitive_destroy(e->primitive);
    if (e->reorder)
        skf__dnnl.dnnl_primitive_destroy(e->reorder);
    for (int32_t role = 0; role < ROLES; role++)
        if (e->memory[role])
            skf__dnnl.dnnl_memory_destroy(e->memory[role]);
    skf__free(e);
}

static void free_cache(void *pointer)
{
    cache *c = pointer;
    skf__cache_destroy(&c->entries);
    if (c->stream)
        skf__dnnl.dnnl_stream_destroy(c->stream);
    if (c->attr)
        skf__dnnl.dnnl_primitive_attr_destroy(c->attr);
    skf__free(c);
}

static void start(void)
{
    if (!(is_loaded = skf__load_onednn()))
        return;
    if (SKF__IS_X86 && skf__cpu_isa() != SKF__ISA_AVX512)
        skf__dnnl.dnnl_set_max_cpu_isa(skf__cpu_isa() == SKF__ISA_AVX2 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
    if (!skf__thread_key_init(&cache_key, free_cache) ||
        skf__dnnl.dnnl_engine_create(&engine, dnnl_cpu, 0) != dnnl_success)
        engine = NULL;
}

static bool is_available(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, start);
    return is_loaded;
}

bool skf__onednn_has_vnni(void)
{
    if (!is_available())
        return false;
    const dnnl_cpu_isa_t isa = skf__dnnl.dnnl_get_effective_cpu_isa();
    return SKF__IS_X86 && ((isa & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni ||
                           (isa & dnnl_cpu_isa_avx2_vnni) == dnnl_cpu_isa_avx2_vnni);
}

static cache *thread_cache(const char *who)
{
    cache *c = engine ? skf__thread_key_get(cache_key) : NULL;
    if (c)
        return c;
    c = skf__calloc(1, sizeof *c);
    if (!c)
        return NULL;
    if (engine && skf__dnnl.dnnl_stream_create(&c->stream, engine, dnnl_stream_default_flags) == dnnl_success &&
        skf__dnnl.dnnl_primitive_attr_create(&c->attr) == dnnl_success &&
        skf__dnnl.dnnl_primitive_attr_set_scratchpad_mode(c->attr, dnnl_scratchpad_mode_user) == dnnl_success &&
        skf__thread_key_set(cache_key, c))
        return c;
    free_cache(c);
    skf__raise(SKF_ENOMEM, who, "oneDNN could not start");
    return NULL;
}

dnnl_status_t skf__onednn_build(entry *e, const_dnnl_primitive_desc_t description, const layout_view layouts[BIAS + 1],
                                bool writes_weights)
{
    if (kernel_name_has(description, "ref"))
        return dnnl_unimplemented;
    for (int32_t role = 0; role <= BIAS; role++)
        if (layouts[role])
            TRY(skf__dnnl.dnnl_memory_create(&e->memory[role], layouts[role], engine, DNNL_MEMORY_NONE));
    const layout_view scratch = skf__dnnl.dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0);
    e->scratch_bytes = skf__dnnl.dnnl_memory_desc_get_size(scratch);
    if (e->scratch_bytes)
        TRY(skf__dnnl.dnnl_memory_create(&e->memory[SCRATCH], scratch, engine, DNNL_MEMORY_NONE));
    const layout_view plain = layouts[WEIGHTS];
    const layout_view packed = skf__dnnl.dnnl_primitive_desc_query_md(
        description, writes_weights ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    if (!skf__dnnl.dnnl_memory_desc_equal(plain, packed)) {
        DESCRIPTION(reorder);
        e->packed_bytes = skf__dnnl.dnnl_memory_desc_get_size(packed);
        TRY(skf__dnnl.dnnl_memory_create(&e->memory[PACKED], packed, engine, DNNL_MEMORY_NONE));
        TRY(skf__dnnl.dnnl_reorder_primitive_desc_create(&reorder, writes_weights ? packed : plain, engine,
                                                         writes_weights ? plain : packed, engine, NULL));
        TRY(skf__dnnl.dnnl_primitive_create(&e->reorder, reorder));
    }
    return skf__dnnl.dnnl_primitive_create(&e->primitive, description);
}

bool skf__onednn_check(int32_t status, const char *who)
{
    return status == dnnl_success || skf__fail(status == dnnl_out_of_memory ? SKF_ENOMEM : SKF_EDEVICE, who,
                                               "oneDNN failed with status %d", status);
}

/* Sets `found` to the request's entry, unless oneDNN has no fast kernel for it. */
static skf__onednn_result look_up(cache *c, request *r, const entry **found)
{
    r->key.word[SKF__KEY_WORDS - 1] = skf__cpu_threads();
    const skf__cache_entry *cached = skf__cache_find(&c->entries, &r->key);
    if (!cached) {
        entry *e = skf__calloc(1, sizeof *e);
        if (!e)
            return SKF__ONEDNN_FAILED;
        const dnnl_status_t status = r->describe(e, engine, c->attr, r->args);
        if (status != dnnl_success)
            free_entry(e);
        if (status == dnnl_out_of_memory && !skf__onednn_check(status, r->who))
            return SKF__ONEDNN_FAILED;
        cached = skf__cache_add(&c->entries, &r->key, status == dnnl_success ? e : NULL, free_entry);
    }
    *found = cached->value;
    return *found ? SKF__ONEDNN_DONE : SKF__ONEDNN_DECLINED;
}

static dnnl_status_t reorder(const entry *e, dnnl_stream_t stream, int32_t from, int32_t to)
{
    const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, e->memory[from]}, {DNNL_ARG_TO, e->memory[to]}};
    TRY(skf__dnnl.dnnl_primitive_execute(e->reorder, stream, 2, ends));
    return skf__dnnl.dnnl_stream_wait(stream);
}

/* `memory` has the operands by their roles, with the weights as the primitive takes them. */
static dnnl_status_t multiply(const entry *e, dnnl_stream_t stream, const dnnl_memory_t *memory, const int32_t *names)
{
    dnnl_exec_arg_t operands[SCRATCH + 1];
    int32_t count = 0;
    for (int32_t role = 0; role <= SCRATCH; role++)
        if (memory[role])
            operands[count++] = (dnnl_exec_arg_t){names[role], memory[role]};
    TRY(skf__dnnl.dnnl_primitive_execute(e->primitive, stream, count, operands));
    return skf__dnnl.dnnl_stream_wait(stream);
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
            TRY(skf__dnnl.dnnl_memory_set_data_handle(e->memory[role], r->data[role]));
    }
    const bool writes_weights = r->names[WEIGHTS] == DNNL_ARG_DIFF_WEIGHTS;
    if (e->reorder && !writes_weights)
        TRY(reorder(e, stream, WEIGHTS, PACKED));
    TRY(multiply(e, stream, memory, r->names));
    return e->reorder && writes_weights ? reorder(e, stream, PACKED, WEIGHTS) : dnnl_success;
}

skf__onednn_result skf__onednn_run(skf__device *device, request *r)
{
    if (!is_available())
        return SKF__ONEDNN_DECLINED;
    cache *c = thread_cache(r->who);
    const entry *e = NULL;
    const skf__onednn_result result = c ? look_up(c, r, &e) : SKF__ONEDNN_FAILED;
    if (!e)
        return result;
    skf__note_kernel("onednn");
    const size_t packed_at = (e->scratch_bytes / 256 + 1) * 256;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, packed_at + e->packed_bytes);
    if (!memory.data)
        return SKF__ONEDNN_FAILED;
    r->data[SCRATCH] = memory.data;
    r->data[PACKED] = (char *)memory.data + packed_at;
    return skf__onednn_check(execute(e, c->stream, r), r->who) ? SKF__ONEDNN_DONE : SKF__ONEDNN_FAILED;
}

/* A kept packing's form is a memory object without data, for its layout. */
static void forget_form(void *form)
{
    skf__dnnl.dnnl_memory_destroy(form);
}

static layout_view layout_of(const_dnnl_memory_t memory)
{
    layout_view layout = NULL;
    skf__dnnl.dnnl_memory_get_memory_desc(memory, &layout);
    return layout;
}

static dnnl_status_t pack(const entry *e, dnnl_stream_t stream, void *weights, skf__packing *packing)
{
    dnnl_memory_t form;
    TRY(skf__dnnl.dnnl_memory_create(&form, layout_of(e->memory[PACKED]), engine, DNNL_MEMORY_NONE));
    packing->form = form;
    packing->forget = forget_form;
    TRY(skf__dnnl.dnnl_memory_set_data_handle(e->memory[WEIGHTS], weights));
    TRY(skf__dnnl.dnnl_memory_set_data_handle(e->memory[PACKED], packing->memory.data));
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
            skf__dnnl.dnnl_memory_desc_equal(layout_of(found->form), layout_of(e->memory[PACKED])))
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

skf__onednn_result skf__onednn_prepare(skf__device *device, request *r, skf__kept_weights *kept, bool alone,
                                       skf__onednn_product *product)
{
    if (!is_available())
        return SKF__ONEDNN_DECLINED;
    cache *c = thread_cache(r->who);
    skf__cpu_threads();
    const int team = omp_get_max_threads();
    omp_set_num_threads(alone ? 1 : team);
    const entry *e = NULL;
    const skf__onednn_result result = c ? look_up(c, r, &e) : SKF__ONEDNN_FAILED;
    omp_set_num_threads(team);
    if (!e)
        return result;
    *product = (skf__onednn_product){e, r->data[WEIGHTS], NULL, e->scratch_bytes, alone};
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
    dnnl_status_t status = skf__dnnl.dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    for (int32_t role = 0; role <= SCRATCH && status == dnnl_success; role++)
        if (operand_of(product->entry, role))
            status = skf__dnnl.dnnl_memory_create(&memory[role], layout_of(operand_of(product->entry, role)), engine,
                                                  data[role]);
    if (status == dnnl_success)
        status = multiply(product->entry, stream, memory, skf__onednn_forward_names);
    omp_set_num_threads(team);
    for (int32_t role = 0; role <= SCRATCH; role++)
        if (memory[role])
            skf__dnnl.dnnl_memory_destroy(memory[role]);
    if (stream)
        skf__dnnl.dnnl_stream_destroy(stream);
    return status;
}
