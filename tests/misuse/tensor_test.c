/* Misuse of the calls that make, hold, describe and read tensors, and of errors, modes and the profiler. */
#include "core/dtype.h"
#include "formats/dlpack_one.h"
#include "tests/misuse/misuse.h"
#include "tests/numbers.h"

#include <stdlib.h>

#define PLACEMENT(type)                                                   \
    OPTIONS(skf_tensor_options, .dtype = dtype(type), .device = device(), \
            .requires_grad = type == SKF_I64 ? wild() : flag())
#define FLOATS PLACEMENT(now.dtype)
MISUSE_CALL(zeros_with, dims(now.shape), FLOATS)
MISUSE_CALL(ones_with, dims(now.shape), FLOATS)
MISUSE_CALL(full_with, dims(now.shape), real(1), FLOATS)
MISUSE_CALL(full_like, tensor(), real(1))
MISUSE_CALL(scalar, real(1))
MISUSE_CALL(scalar_integer, number(1))
MISUSE_CALL(to_with, tensor(), PLACEMENT(SKF_F64))
MISUSE_CALL(arange_with, real(0), real(5), real(1), FLOATS)
MISUSE_CALL(linspace_with, real(0), real(5), number(3), FLOATS)
MISUSE_CALL(eye_with, number(2), number(3), FLOATS)
MISUSE_CALL(rand_with, dims(now.shape), FLOATS)
MISUSE_CALL(randn_with, dims(now.shape), FLOATS)
MISUSE_CALL(uniform_with, dims(now.shape), real(0), real(1), FLOATS)
MISUSE_CALL(normal_with, dims(now.shape), real(0), real(1), FLOATS)
MISUSE_CALL(randint_with, dims(now.shape), number(0), number(2), PLACEMENT(SKF_I64))
MISUSE_CALL(randperm_with, number(5), PLACEMENT(SKF_I64))
MISUSE_VOID(seed, (uint64_t)number(1))

enum { MEMORY_ELEMENTS = 4096 };
static double memory[MEMORY_ELEMENTS];

/* A spoiled shape or list of strides, unless it is valid and would reach past `memory`, which nothing could detect. */
static skf_dims within_memory(skf_dims valid, double most)
{
    const skf_dims spoiled = dims(valid);
    double reach = 1;
    for (int32_t i = 0; i < SKF_MAX_RANK; i++)
        reach *= spoiled.dim[i] > 0 && spoiled.dim[i] < INT64_MAX ? (double)spoiled.dim[i] : 1;
    return reach <= most ? spoiled : valid;
}

MISUSE_CALL(from_with, OR_NULL((char *)memory + rarely(4)), within_memory(SKF_DIMS(2, 3), 1000), FLOATS)
#define ELEMENT_TYPE PICK(int, 0, SKF_F32, SKF_F64, SKF_I32, SKF_I64, -SKF_I64, wild() ? 99 : 0)
MISUSE_CALL(_from_typed, OR_NULL((char *)memory + rarely(4)), ELEMENT_TYPE, within_memory(SKF_DIMS(2, 3), 1000), FLOATS)
MISUSE_CALL(_wrap_typed, OR_NULL((char *)memory + wild()), ELEMENT_TYPE, within_memory(SKF_DIMS(2, 3), 16),
            OPTIONS(skf_wrap_options, .dtype = dtype(SKF_DEFAULT_DTYPE)))

static void count_release(void *releases)
{
    ++*(int *)releases;
}

MISUSE(wrap_with)
{
    static int releases, loans;
    ck_assert_int_eq(releases, loans);
    const skf_wrap_options *options =
        OPTIONS(skf_wrap_options, .dtype = dtype(now.dtype), .device = device(), .requires_grad = flag(),
                .strides = flag() ? (skf_dims){0} : within_memory(SKF_DIMS(below(4), below(3)), 16),
                .release = count_release, .user = &releases);
    const skf_tensor t = TRY(wrap_with, OR_NULL((char *)memory + wild()), within_memory(SKF_DIMS(2, 3), 16), options);
    loans += options && skf_numel(t) >= 0;
}

MISUSE_CALL(shape, tensor())
MISUSE_CALL(strides, tensor())
MISUSE_CALL(size, tensor(), axis())
MISUSE_CALL(numel, tensor())
MISUSE_CALL(dtype_of, tensor())
MISUSE_CALL(device_of, tensor())
MISUSE_CALL(is_none, tensor())
MISUSE_CALL(item, shaped(SKF_DIMS(1)))
MISUSE_VOID(print, tensor())

MISUSE(read)
{
    const size_t bytes = (size_t)count_elements(now.shape) * skf__dtype_size(now.dtype);
    char *buffer = malloc(bytes + 1);
    TRY(read, tensor(), OR_NULL(buffer + flag()), up_to(bytes));
    free(buffer);
}

MISUSE(_read_typed)
{
    const size_t bytes = (size_t)count_elements(now.shape) * sizeof(double);
    char *buffer = malloc(bytes + 1);
    TRY(_read_typed, OR_NULL(buffer + wild()), wild() ? ELEMENT_TYPE : SKF_F64, tensor(), up_to(bytes));
    free(buffer);
}

/* A handle of any owner. */
static skf_tensor any_handle(void)
{
    return wild() ? skf_module_tensor(module_of(LINEAR), "weight") : tensor();
}

MISUSE_CALL(escape, any_handle())
MISUSE_VOID(drop, any_handle())

MISUSE(keep)
{
    skf_drop(TRY(keep, any_handle()));
}

MISUSE(assign)
{
    skf_tensor kept = wild() ? any_handle() : SKF_NONE;
    TRY_VOID(assign, OR_NULL(&kept), any_handle());
    TRY_VOID(assign, OR_NULL(&kept), flag() ? kept : any_handle());
    skf_drop(kept);
}

MISUSE_BARE_VOID(scope_begin)

/* A scope that is open, has ended, or never was. */
static skf_scope any_scope(void)
{
    const skf_scope scope = skf_scope_begin();
    skf_scope_begin();
    if (wild())
        skf_scope_end(scope);
    return wild() ? (skf_scope){(uint64_t)number(0)} : scope;
}

MISUSE_VOID(scope_end, any_scope())

MISUSE(_scope_cleanup)
{
    skf_scope scope = any_scope();
    TRY_VOID(_scope_cleanup, &scope);
}

MISUSE_BARE(version)
MISUSE_BARE_VOID(error)
MISUSE_BARE(error_message)
MISUSE_BARE_VOID(error_clear)

/* A handler may call the library, and fail there. */
static void failing_handler(skf_status status, const char *message, void *user)
{
    (void)status, (void)message, (void)user;
    skf_neg(SKF_NONE);
}

MISUSE(on_error)
{
    TRY_VOID(on_error, OR_NULL(failing_handler), NULL);
    TRY(neg, tensor());
    skf_on_error(NULL, NULL);
}

MISUSE_CALL(set_allocator, OR_NULL(malloc), OR_NULL(free))
MISUSE_CALL(set_device, wild() ? device() : "cpu")
MISUSE_VOID(set_grad, flag())
MISUSE_VOID(set_layout_autotune, flag())
MISUSE_VOID(set_fusion, flag())
MISUSE_VOID(set_check_finite, flag())
MISUSE_VOID(set_deterministic, flag())
MISUSE_VOID(set_tf32, flag(), flag())
MISUSE_VOID(set_gradient_sync, flag())
MISUSE_CALL(autocast_with, OPTIONS(skf_autocast_options, .level = choice(4), .dtype = dtype(MAYBE(SKF_F16)),
                                   .allow = text(MAYBE("exp, add")), .block = wild() ? "add" : text(MAYBE("matmul"))))
MISUSE_CALL(counter, choice(SKF_RELAYOUTS + 1))

MISUSE_BARE_VOID(reset_peak_bytes)
MISUSE_BARE_VOID(empty_cache)
MISUSE_BARE(synchronize)

MISUSE(set_log)
{
    TRY(set_log, small(below(4)));
    TRY(forward, module(), tensor());
}

static void maybe_profile(void)
{
    if (!wild())
        skf_profile_begin();
}

static void stop_profile(void)
{
    TRY(neg, tensor());
    TRY(profile_end_with, NULL);
}

MISUSE_COSTLY(profile_begin_with, 4)
{
    if (wild())
        skf_profile_begin();
    TRY(profile_begin_with, OPTIONS(skf_profile_options, .max_events = number(MAYBE(1))));
    stop_profile();
}

MISUSE_COSTLY(profile_end_with, 4)
{
    maybe_profile();
    skf_span_begin("left open");
    TRY(neg, tensor());
    TRY(profile_end_with,
        OPTIONS(skf_profile_end_options, .trace = MAYBE(output_path()), .table = MAYBE(output_path())));
    skf_profile_end();
}

MISUSE_COSTLY(span_begin, 4)
{
    maybe_profile();
    TRY(span_begin, text("span"));
    stop_profile();
}

MISUSE_COSTLY(span_end, 4)
{
    maybe_profile();
    const skf_span span = skf_span_begin("span");
    for (int i = 0; i < 1 + wild(); i++)
        TRY_VOID(span_end, wild() ? (skf_span){(uint64_t)number(1)} : span);
    stop_profile();
}

MISUSE_CALL(graph_write, output_path(), intermediate())
MISUSE_CALL(npy_write, output_path(), tensor())
MISUSE_CALL(npy_read, input_path(NPY))
MISUSE_CALL(image_read, input_path(flag() ? PNG : JPEG))
MISUSE_CALL(png_write, output_path(), shaped(reshape_round(2 + below(3))))

MISUSE(dlpack_export)
{
    DLManagedTensor *lent = TRY(dlpack_export, tensor());
    if (lent)
        lent->deleter(lent);
}

MISUSE(dlpack_export_versioned)
{
    struct DLManagedTensorVersioned *lent = TRY(dlpack_export_versioned, tensor());
    if (lent)
        lent->deleter(lent);
}

/* Describes `memory`, on the CPU or on a kind of device that skiff lacks. */
static DLTensor foreign_tensor(void)
{
    static skf_dims shape, strides;
    shape = within_memory(SKF_DIMS(2, 3), 16);
    strides = within_memory(SKF_DIMS(below(4), 1), 16);
    return (DLTensor){.data = OR_NULL(memory),
                      .device = {wild() ? kDLOpenCL : kDLCPU, STRAY},
                      .ndim = shape.rank,
                      .dtype = {(uint8_t)small(kDLFloat), (uint8_t)small(32), (uint16_t)small(1)},
                      .shape = OR_NULL(shape.dim),
                      .strides = MAYBE(strides.dim),
                      .byte_offset = wild()};
}

MISUSE(dlpack_import)
{
    static DLManagedTensor managed;
    managed = (DLManagedTensor){.dl_tensor = foreign_tensor()};
    TRY(dlpack_import, OR_NULL(&managed));
}

MISUSE(dlpack_import_versioned)
{
    static struct DLManagedTensorVersioned managed;
    managed = (struct DLManagedTensorVersioned){
        .version = {(uint32_t)small(1)}, .flags = (uint64_t)number(flag()), .dl_tensor = foreign_tensor()};
    TRY(dlpack_import_versioned, OR_NULL(&managed));
}
