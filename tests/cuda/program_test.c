/* Fused programs on a GPU: their results, what makes them compile, and what happens when they cannot. */
#include "bench/formulas.h"
#include "device/allocator.h"
#include "device/device.h"
#include "device/kernels/map.h"
#include "tests/cuda/formulas.h"
#include "tests/cuda/gpu.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static bool can_compile(void)
{
    char command[PATH_MAX + 64];
    snprintf(command, sizeof command, "c++ -x c++ -shared -nostdlib /dev/null -o '%s'", temp_path("empty"));
    return !on_emulator() || system(command) == 0; /* NOLINT(cert-env33-c) */
}
#define REQUIRE_COMPILER() \
    if (!can_compile())    \
    SKIP("the emulator has no C++ compiler for programs")

/* What the GPU's programs have done since spy_on_programs(). */
static struct {
    const skf__backend *backend;
    int compiled, launched, stepwise;
    bool long_indices;
} spy;

static bool watch_program(skf__device *device, const skf__program_args *given)
{
    skf__program_args args = *given;
    if (spy.long_indices) /* no step reads this operand, so its reach needs no memory */
        args.operands[args.operand_count++] = (skf__program_operand){NULL, SKF_F32, -1, {INT64_C(1) << 32}};
    watch_kernels();
    const bool ok = spy.backend->program(device, &args);
    const char *route = watched_kernels();
    spy.compiled += strstr(route, "compiling") != NULL;
    spy.launched += strstr(route, "nvrtc") != NULL;
    spy.stepwise += strstr(route, "stepwise") != NULL;
    return ok;
}

static skf__device *spy_on_programs(void)
{
    static skf__backend watched;
    setenv("EMULATED_PROGRAMS", "1", 1);
    skf__device *device = skf__find_device("cuda", "test");
    ck_assert_msg(device && device->backend->program, "the backend has no program kernel");
    spy.backend = device->backend;
    watched = *device->backend;
    watched.program = watch_program;
    device->backend = &watched;
    return device;
}

/* Returns the kernels that the GPU's run took. */
static int64_t assert_matches_cpu(const formula_case *chosen)
{
    SKF_SCOPED;
    skf_tensor actual[FORMULA_RESULTS], expected[FORMULA_RESULTS];
    const int64_t before = skf_counter(SKF_KERNELS);
    run_formula_case(chosen, "cuda", chosen->dtype, actual);
    const int64_t kernels = skf_counter(SKF_KERNELS) - before;
    skf_set_fusion(false);
    run_formula_case(chosen, "cpu", SKF_F64, expected);
    const skf_dtype dtype = chosen->dtype;
    const double tolerance = dtype == SKF_F64 ? 1e-14 : dtype == SKF_F32 ? 2e-6 : dtype == SKF_F16 ? 1e-3 : 1e-2;
    for (int i = 0; i < FORMULA_RESULTS; i++) {
        const double error = distance(actual[i], expected[i]);
        ck_assert_msg(error < tolerance, "%s: result %d is off by %g", chosen->name, i, error);
    }
    skf_set_fusion(true);
    return kernels;
}

TEST_LOOP(formulas_and_their_gradients_run_as_compiled_programs, FORMULA_CASES)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    spy_on_programs();
    spy.long_indices = formula_cases[index].formula == rotary;
    const int64_t fused = assert_matches_cpu(&formula_cases[index]);
    ck_assert_int_gt(spy.launched, 0);
    ck_assert_int_eq(spy.stepwise, 0);
    skf_set_fusion(false);
    ck_assert_int_lt(fused, assert_matches_cpu(&formula_cases[index]));
}

TEST_LOOP(a_program_that_cannot_be_built_runs_step_by_step_after_one_notice, 2)
{
    REQUIRE_EMULATOR();
    setenv("EMULATED_QUIRKS", index ? "loading_fails" : "compiling_fails", 1);
    spy_on_programs();
    watch_warnings();
    for (int i = 0; i < (index ? 1 : FORMULA_CASES); i++)
        assert_matches_cpu(&formula_cases[i]);
    const int attempts = spy.compiled;
    assert_matches_cpu(&formula_cases[0]);
    assert_only_warning("a fused kernel could not be built");
    ck_assert(spy.stepwise > 0 && spy.launched == 0 && spy.compiled == attempts);
}

TEST_LOOP(without_a_compiler_each_formula_is_a_kernel, 3)
{
    static const char *const quirks[] = {"no_nvrtc", "no_driver_calls", ""};
    static const char *const notices[] = {"libnvrtc.so", "libcuda.so.1", NULL};
    REQUIRE_EMULATOR();
    setenv("EMULATED_PROGRAMS", "1", 1);
    setenv("EMULATED_QUIRKS", quirks[index], 1);
    setenv("SKIFF_CUDA_DISABLE", notices[index] ? "" : "programs", 1);
    watch_warnings();
    ck_assert(!skf__find_device("cuda:1", "test")->backend->program);
    for (int i = 0; i < (index ? 1 : FORMULA_CASES); i++)
        assert_matches_cpu(&formula_cases[i]);
    assert_only_warning(notices[index]);
}

TEST_LOOP(each_formula_has_the_bits_of_the_map_kernel, SAMPLERS)
{
    enum { LENGTH = 64 };
    static const float hard[] = {0, -0.0F, INFINITY, -INFINITY, NAN, 1, -2000, 1e-40F};
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    skf__device *device = spy_on_programs();
    static float values[2][SKF__PROGRAM_OPERANDS][LENGTH];
    for (int k = 0; k < SAMPLER_INPUTS; k++)
        for (int i = 0; i < LENGTH; i++)
            values[0][k][i] = i < 16 ? hard[(i + i / 8 * k) % 8] : 3 * sinf((float)(i * i + 7 * k));
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, sizeof values[0]);
    const skf__program_args args = sampler(index, SKF_F32, memory.data, LENGTH);
    ck_assert(device->backend->upload(device, memory.data, values[0], sizeof values[0]) &&
              device->backend->program(device, &args) && spy.launched == 1 &&
              device->backend->download(device, values[0], memory.data, sizeof values[0]));
    for (const skf__step *step = args.steps + SAMPLER_INPUTS; step < args.steps + args.step_count; step += 2) {
        skf__map_args map = {step->code, SKF_F32, step->p, step->q, 1, .shape = {LENGTH}};
        map.out = (skf__operand){args.operands[step[1].code].data, SKF_F32, .strides = {1}};
        for (int k = 0; k < SAMPLER_INPUTS; k++)
            map.in[k] = (skf__operand){args.operands[k].data, SKF_F32, .strides = {1}};
        ck_assert(device->backend->map(device, &map));
    }
    ck_assert(device->backend->download(device, values[1], memory.data, sizeof values[1]));
    for (int k = SAMPLER_INPUTS; k < args.operand_count; k++) {
        for (int i = 0; i < LENGTH; i++) {
            const float fused = values[0][k][i], alone = values[1][k][i];
            ck_assert_msg(skf__float_bits(fused) == skf__float_bits(alone) || (isnan(fused) && isnan(alone)),
                          "formula %d at %d: %a, not %a", index * SAMPLER_OUTPUTS + k - SAMPLER_INPUTS, i, fused,
                          alone);
        }
    }
}

/* Products that feed sums, roundings to bf16, a mask and integers. */
static skf_tensor mixture(skf_tensor x, skf_tensor mask, skf_tensor counts)
{
    const skf_tensor low = skf_to(skf_add(skf_mul(x, x), x), .dtype = SKF_BF16);
    const skf_tensor wide = skf_to(skf_sub(skf_mul(low, low), low), .dtype = SKF_F32);
    return on_cpu(skf_where(mask, skf_add(skf_mul(wide, x), x), skf_mul(x, counts)));
}

TEST(steps_round_as_they_would_alone)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    spy_on_programs();
    const skf_tensor x = on_gpu(skf_randn(SKF_DIMS(2048))),
                     mask = on_gpu(skf_lt(skf_randn(SKF_DIMS(2048)), skf_scalar(1)));
    const skf_tensor counts = on_gpu(skf_to(skf_randint(SKF_DIMS(2048), -100, 100), .dtype = SKF_I8));
    const skf_tensor fused = mixture(x, mask, counts);
    ck_assert_int_gt(spy.launched, 0);
    skf_set_fusion(false);
    ASSERT_CLOSE(fused, mixture(x, mask, counts), 0);
}

TEST(long_sums_are_accurate_and_have_the_range_of_f64)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    spy_on_programs();
    skf_set_device("cuda");
    const float terms[] = {0.1F, 3e38F};
    for (int i = 0; i < 2; i++)
        ASSERT_VALUES(skf_mean(skf_neg(skf_full(SKF_DIMS(600000), terms[i]))), -terms[i]);
    ck_assert_int_eq(spy.launched, 2);
}

TEST(a_row_with_nan_has_nan_for_its_extremes)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    spy_on_programs();
    static float values[3][600];
    values[0][599] = NAN, values[1][77] = -INFINITY, values[2][0] = -2, values[2][300] = 5;
    const skf_tensor x = skf_neg(on_gpu(skf_from(&values[0][0], SKF_DIMS(3, 600))));
    const skf_tensor range = skf_sub(skf_amax(x, .axes = SKF_DIMS(1)), skf_amin(x, .axes = SKF_DIMS(1)));
    ASSERT_VALUES(range, NAN, INFINITY, 7);
    ck_assert_int_gt(spy.launched, 0);
}

/* x - rate (x - the row's mean), for rows of 0, 1, 2 and so on. Returns whether that is right. */
static bool decays(int64_t rows, int64_t columns, double rate)
{
    SKF_SCOPED;
    const skf_tensor row = skf_arange(0, (double)columns, 1);
    const skf_tensor x = on_gpu(skf_contiguous(skf_expand(row, SKF_DIMS(rows, columns))));
    const skf_tensor centred = skf_sub(x, skf_mean(x, .axes = SKF_DIMS(1), .keepdim = true));
    const skf_tensor actual = on_cpu(skf_sub(x, skf_mul(centred, skf_scalar(rate))));
    const skf_tensor expected =
        skf_add(skf_mul(row, skf_scalar(1 - rate)), skf_scalar(rate * (double)(columns - 1) / 2));
    return distance(actual, skf_expand(expected, SKF_DIMS(rows, columns))) < 1e-6;
}

TEST(new_shapes_new_constants_and_later_processes_compile_nothing)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    const pid_t child = fork();
    if (child == 0) {
        spy_on_programs();
        _exit(decays(40, 64, 0.5) && spy.compiled > 0 ? 0 : 1);
    }
    int status = 1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    spy_on_programs();
    ck_assert(decays(40, 64, 0.5));
    setenv("SKIFF_CACHE_DIR", "", 1);
    ck_assert(decays(3, 5000, 0.25) && decays(7001, 4, 0.125) && decays(300, 132, 0.75));
    ck_assert(spy.launched >= 4 && spy.compiled == 0);
}

TEST_LOOP(a_program_that_runs_out_of_memory_writes_nothing, 2)
{
    enum { SIDE = 1 << 16 };
    REQUIRE_EMULATOR();
    setenv("EMULATED_QUIRKS", "compiling_fails", 1);
    skf__device *device = spy_on_programs();
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, 3 * sizeof(float[SIDE]));
    float *const data = memory.data, first = 5;
    ck_assert(device->backend->upload(device, data, &first, sizeof first));
    /* Two sums over different axes need too many partial sums. One of them alone is too much for the steps. */
    const skf__program_args args = {SKF_F32,
                                    3,
                                    {SIDE, SIDE, 4},
                                    2 + index,
                                    3 + index,
                                    1,
                                    {{data, SKF_F32, -1, {0, 0, 1}},
                                     {data + 4, SKF_F32, -1, {0, index, index}},
                                     {data + 2 * (int64_t)SIDE, SKF_F32, -1, {1, 0, 1}}},
                                    {{SKF__STEP_CONSTANT, .per_row = true, .p = 1},
                                     {SKF__STEP_STORE, .code = 0},
                                     {SKF__STEP_ACCUMULATE, 1, .p = 1},
                                     {SKF__STEP_ACCUMULATE, 2, .p = 1}}};
    ck_assert(!device->backend->program(device, &args));
    ASSERT_ERROR(SKF_ENOMEM, "out of memory");
    ck_assert_int_eq(spy.stepwise, !index);
    float after = 0;
    ck_assert(device->backend->download(device, &after, data, sizeof after) && after == first);
}

typedef struct {
    skf_tensor weight;
    skf_optimizer *optimizer; /* or NULL for an update by hand */
} learner;

/* Temporaries that no program writes still hold the weight when it is updated, and one is read after that. */
static void descend(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    const learner *l = user;
    const skf_tensor scaled = skf_mul(inputs[0], l->weight), loss = skf_mean(skf_square(skf_silu(scaled)));
    skf_backward(loss);
    SKF_SCOPED;
    skf_set_grad(false);
    if (l->optimizer)
        skf_optimizer_step(l->optimizer);
    else
        skf_sub_(l->weight, skf_mul(skf_grad(l->weight), skf_scalar(30)));
    skf_clear_grad(l->weight);
    outputs[0] = skf_escape(skf_add(loss, skf_mean(scaled)));
}

static skf_tensor losses_and_weight(bool replayed, bool by_hand)
{
    enum { STEPS = 6 };
    SKF_SCOPED;
    skf_seed(1);
    skf_module *net = skf_nn_layer_norm(SKF_DIMS(1024));
    learner l = {skf_module_tensor(net, "weight"), by_hand ? NULL : skf_sgd(net, 30)};
    skf_replay *replay = skf_replay_new(descend, &l);
    skf_tensor seen[STEPS + 1];
    for (int step = 0; step < STEPS; step++) {
        SKF_SCOPED;
        const skf_tensor x = skf_randn(SKF_DIMS(9, 1024));
        skf_tensor loss;
        if (replayed)
            skf_replay_run(replay, &x, 1, &loss, 1);
        else
            descend(&x, &loss, &l);
        seen[step] = skf_escape(on_cpu(skf_unsqueeze(skf_detach(loss), 0)));
    }
    seen[STEPS] = on_cpu(skf_detach(l.weight));
    ck_assert(!replayed || skf_replay_count(replay) >= STEPS - 3);
    skf_replay_free(replay);
    skf_optimizer_free(l.optimizer);
    skf_module_free(net);
    return skf_escape(skf_cat(seen, STEPS + 1, 0));
}

TEST_LOOP(a_replayed_step_has_the_bits_of_a_plain_one, 3)
{
    REQUIRE_GPU();
    REQUIRE_COMPILER();
    const bool by_hand = index > 0, stepwise = index == 2 && on_emulator();
    setenv("EMULATED_QUIRKS", stepwise ? "compiling_fails" : "", 1);
    spy_on_programs();
    skf_set_device("cuda");
    const skf_tensor replayed = losses_and_weight(true, by_hand);
    ck_assert_int_gt(stepwise ? spy.stepwise : spy.launched, 0);
    ASSERT_CLOSE(replayed, losses_and_weight(false, by_hand), 0);
}
