/* A backend with little more than memory, transfers and the map kernel runs everything. */
#include "device/device.h"
#include "device/fallback.h"
#include "device/kernels/map.h"
#include "device/kernels/reduce.h"
#include "device/registry.h"
#include "tests/samples/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The device's addresses lie this far from the bytes, so a host kernel that is given one crashes. */
#define FAR (UINT64_C(1) << 62)
static int reductions;

static void *flip(const void *address)
{
    return address ? (void *)((uintptr_t)address ^ FAR) : NULL; /* NOLINT(performance-no-int-to-ptr) */
}

static int32_t count(__attribute__((unused)) skf__reason *why)
{
    return 2;
}

static bool start(skf__device *device, skf__reason *why)
{
    (void)device, (void)why;
    return true;
}

static void *reserve(__attribute__((unused)) skf__device *device, size_t bytes)
{
    return flip(skf__cpu()->backend->reserve(skf__cpu(), bytes));
}

static void unreserve(__attribute__((unused)) skf__device *device, void *segment)
{
    skf__cpu()->backend->unreserve(skf__cpu(), flip(segment));
}

static bool upload(__attribute__((unused)) skf__device *device, void *destination, const void *host, size_t bytes)
{
    return memcpy(flip(destination), host, bytes);
}

static bool download(__attribute__((unused)) skf__device *device, void *host, const void *source, size_t bytes)
{
    return memcpy(host, flip(source), bytes);
}

static bool map(__attribute__((unused)) skf__device *device, const skf__map_args *args)
{
    skf__map_args near = *args;
    near.out.data = flip(args->out.data);
    for (int32_t i = 0; i < skf__formula_inputs(args->formula); i++)
        near.in[i].data = flip(args->in[i].data);
    return skf__cpu()->backend->map(skf__cpu(), &near);
}

static bool reduce(__attribute__((unused)) skf__device *device, const skf__reduce_args *args)
{
    if (args->dtype != SKF_F32)
        return skf__decline("reduce");
    skf__reduce_args near = *args;
    near.x = flip(args->x);
    near.out = flip(args->out);
    reductions++;
    return skf__cpu()->backend->reduce(skf__cpu(), &near);
}

/* The leak check cannot follow the cache's addresses to their bytes. */
static void return_segments(void)
{
    for (int i = 0; i < 2; i++) {
        skf_set_device(i ? "small:1" : "small:0");
        skf_empty_cache();
    }
}

/* Registers the backend, and sends its notices to a file. */
static const char *set_up(void)
{
    static const skf__backend backend = {reserve,        unreserve,     upload,     download,
                                         .count = count, .open = start, .map = map, .reduce = reduce};
    ck_assert(skf__register_backend(&(skf__listing){"small", "the small backend", .backend = &backend}));
    ck_assert_int_eq(atexit(return_segments), 0);
    const char *path = temp_path("notices");
    ck_assert_ptr_nonnull(freopen(path, "w", stderr));
    return path;
}

static int notices(const char *path, const char *text)
{
    fflush(stderr);
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    int found = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        found += strstr(line, text) != NULL;
    fclose(file);
    return found;
}

static void check_sample(const sample *row, int variant)
{
    const conditions how = {.dtype = (skf_dtype[]){SKF_F64, SKF_F32, SKF_BF16}[variant],
                            .layout = (int[]){MIXED_LAYOUTS, CHANNELS_LAST, 0}[variant],
                            .autotune = variant > 0,
                            .fusion = true,
                            .device = "small"};
    const trial expected = run_trial(row, (conditions){.dtype = SKF_F64}), actual = run_trial(row, how);
    compare_trials(row, "small", &actual, &expected, sample_input_count(row) ? how.dtype : SKF_F32);
    if (strcmp(skf_device_of(actual.output), "small:0") != 0)
        report_sample(row, "the output is on %s", skf_device_of(actual.output));
}

TEST_LOOP(every_sample_runs_on_a_backend_that_lacks_most_kernels, 3)
{
    const char *path = set_up();
    walk_samples(check_sample, index);
    ck_assert_int_eq(notices(path, "small:0 has no conv kernel"), 1);
}

TEST(a_kernel_runs_for_the_dtypes_that_it_takes)
{
    const char *path = set_up();
    const skf_tensor x = skf_from(SKF_FLOATS(1, 2, 4), SKF_DIMS(3), .device = "small");
    ASSERT_VALUES(skf_sum(x), 7);
    ck_assert_int_eq(notices(path, "kernel"), 0);
    for (int i = 0; i < 2; i++)
        ASSERT_VALUES(skf_sum(skf_to(x, .dtype = SKF_F64)), 7);
    ck_assert_int_eq(reductions, 1);
    ck_assert_int_eq(notices(path, "skiff: sum: small:0 has no reduce kernel"), 1);
}

TEST(a_composed_form_runs_in_place_of_a_missing_kernel)
{
    const char *path = set_up();
    const skf_tensor lines =
        skf_from(SKF_FLOATS(1, 1, 0, INFINITY, INFINITY, INFINITY, -INFINITY, -INFINITY, 0, NAN), SKF_DIMS(5, 2));
    const skf_tensor x = skf_to(lines, .device = "small");
    ASSERT_VALUES(skf_softmax(x, 1), 0.5, 0.5, 0, 1, NAN, NAN, NAN, NAN, NAN, NAN);
    ASSERT_NEAR(skf_log_softmax(x, 1), 1e-6, -M_LN2, -M_LN2, -INFINITY, 0, NAN, NAN, NAN, NAN, NAN, NAN);
    ASSERT_VALUES(skf_softmax(skf_sum(skf_select(x, 0, 0)), 0), 1);
    ck_assert_int_eq(notices(path, "softmax kernel"), 0);
    const skf_tensor low = skf_to(x, .dtype = SKF_BF16);
    ck_assert_int_eq(skf_dtype_of(skf_softmax(low, 1)), SKF_BF16);
    skf_autocast(.level = SKF_AMP_O1);
    ck_assert_int_eq(skf_dtype_of(skf_softmax(low, 1)), SKF_F32);
}

TEST(an_error_on_the_host_is_the_ops_own)
{
    set_up();
    skf_set_device("small");
    skf_index_select(skf_ones(SKF_DIMS(3)), 0, skf_full(SKF_DIMS(1), 5, .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EINVAL, "index_select");
}

TEST(a_slow_running_average_keeps_its_digits_on_the_host)
{
    set_up();
    skf_set_device("small");
    const skf_tensor mean = skf_ones(SKF_DIMS(1), .dtype = SKF_BF16), variance = skf_clone(mean);
    const skf_tensor x = skf_full(SKF_DIMS(4, 1), 2, .dtype = SKF_BF16);
    for (int i = 0; i < 100; i++)
        skf_batch_norm(x, .running_mean = mean, .running_var = variance, .momentum = 0.002);
    ASSERT_NEAR(mean, 0x1p-8, 2 - pow(0.998, 100));
}

static skf_tensor trained_outputs(const char *device)
{
    skf_set_device(device);
    skf_seed(1);
    skf_module *net = skf_nn_sequential(skf_nn_linear(4, 8), skf_nn_batch_norm(8), skf_nn_relu(), skf_nn_linear(8, 2));
    skf_optimizer *optimizer = skf_adamw(net, 0.01, .eps = 1e-3);
    skf_optimizer_set_clip(optimizer, .norm = 0.5);
    skf_scaler *scaler = skf_scaler_new();
    const skf_tensor x = skf_randn(SKF_DIMS(6, 4));
    for (int step = 0; step < 3; step++) {
        skf_backward(skf_scaler_scale(scaler, skf_mean(skf_square(skf_forward(net, x)))));
        skf_scaler_step(scaler, optimizer);
        skf_scaler_update(scaler);
        skf_optimizer_zero_grad(optimizer);
    }
    const skf_tensor y = skf_to(skf_detach(skf_forward(net, x)), .device = "cpu");
    skf_scaler_free(scaler);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    return y;
}

TEST(training_there_follows_training_on_the_cpu)
{
    const char *path = set_up();
    const skf_tensor expected = trained_outputs("cpu");
    ASSERT_CLOSE(trained_outputs("small"), expected, 1e-5);
    ck_assert_int_eq(notices(path, "no optimizer kernel"), 1);
}

TEST(a_registered_backend_has_names_like_any_other)
{
    set_up();
    const skf_tensor moved = skf_to(skf_from(SKF_FLOATS(1, 2), SKF_DIMS(2), .device = "small"), .device = "small:1");
    ck_assert_str_eq(skf_device_of(moved), "small:1");
    ASSERT_VALUES(moved, 1, 2);
    skf_set_device("small:1");
    ck_assert_str_eq(skf_device_of(skf_ones(SKF_DIMS(1), .device = "auto")), "small:1");
    ck_assert_int_eq(skf_synchronize(), SKF_OK);
    skf_set_device("small:2");
    ASSERT_ERROR(SKF_EDEVICE, "there is no small:2");
    skf_set_device("smal");
    ASSERT_ERROR(SKF_EDEVICE, "use \"cpu\", \"cuda\", \"cuda:N\", \"small\", \"small:N\" or \"auto\"");
    ck_assert_ptr_null(skf_dlpack_export(moved));
    ASSERT_ERROR(SKF_EDEVICE, "DLPack has no device type for small:1");
    ck_assert(!skf__register_backend(&(skf__listing){.name = "small"}));
    ASSERT_ERROR(SKF_EINVAL, "has that name already");
}
