/* L-BFGS: where it ends, what a failure leaves, and resuming it. */
#include "tests/test.h"

typedef struct {
    skf_module *module;
    skf_optimizer *optimizer;
    skf_tensor x;
    int calls, failing_call;
} valley;

static valley new_valley(int32_t iterations)
{
    valley v = {.module = skf_module_new(NULL, 0)};
    v.x = skf_module_add_parameter(v.module, "x", skf_from(SKF_FLOATS(-1.25F, 1), SKF_DIMS(2), .dtype = SKF_F64));
    v.optimizer = skf_lbfgs(v.module, 1, .iterations = iterations, .history = 3, .tolerance_change = 0);
    return v;
}

static void free_valley(const valley *v)
{
    skf_optimizer_free(v->optimizer);
    skf_module_free(v->module);
}

static skf_tensor rosenbrock(void *user)
{
    valley *v = user;
    if (++v->calls == v->failing_call)
        return skf_select(v->x, 0, 2);
    const skf_tensor a = skf_select(v->x, 0, 0), b = skf_select(v->x, 0, 1);
    return skf_add(skf_square(skf_sub(a, skf_scalar(1))),
                   skf_mul(skf_square(skf_sub(b, skf_square(a))), skf_scalar(100)));
}

static double step(valley *v)
{
    return skf_optimizer_minimize(v->optimizer, rosenbrock, v);
}

TEST(it_finds_the_bottom_of_rosenbrocks_valley)
{
    valley v = new_valley(100);
    ck_assert_double_eq(step(&v), 2.25 * 2.25 + 100 * 0.5625 * 0.5625);
    ASSERT_NEAR(v.x, 1e-6, 1, 1);
    ck_assert_int_eq(skf_optimizer_steps(v.optimizer), 1);
    free_valley(&v);
}

static skf_tensor barrier(void *user)
{
    const skf_tensor x = *(const skf_tensor *)user;
    return skf_sum(skf_sub(skf_mul(x, skf_scalar(10)), skf_log(x)));
}

TEST(the_search_backs_away_from_where_the_loss_is_nan)
{
    skf_tensor x = skf_full(SKF_DIMS(1), 0.5, .dtype = SKF_F64, .requires_grad = true);
    skf_optimizer *o = skf_lbfgs(NULL, 1, .tensors = &x, .tensor_count = 1);
    skf_optimizer_minimize(o, barrier, &x);
    ASSERT_NEAR(x, 1e-5, 0.1);
    skf_fill_(skf_detach(x), -1);
    ck_assert(isnan(skf_optimizer_minimize(o, barrier, &x)));
    ASSERT_ERROR(SKF_ENONFINITE, "needs it and its gradient to be finite");
    skf_optimizer_free(o);
}

TEST(a_failed_step_leaves_no_trace)
{
    valley failing = new_valley(5), plain = new_valley(5);
    step(&failing);
    step(&plain);
    failing.failing_call = failing.calls + 4;
    ck_assert(isnan(step(&failing)));
    ck_assert_int_ne(skf_error(), SKF_OK);
    skf_error_clear();
    ASSERT_CLOSE(failing.x, plain.x, 0);
    ck_assert_double_eq(step(&failing), step(&plain));
    ASSERT_CLOSE(failing.x, plain.x, 0);
    free_valley(&failing);
    free_valley(&plain);
}

TEST_LOOP(a_resumed_run_takes_the_same_steps, 3)
{
    valley saved = new_valley(2), resumed = new_valley(2);
    for (int i = 0; i < index * index; i++)
        step(&saved);
    skf_save(temp_path("run.safetensors"), saved.module, .optimizer = saved.optimizer);
    step(&resumed);
    skf_load(temp_path("run.safetensors"), resumed.module, .optimizer = resumed.optimizer);
    for (int i = 0; i < 2; i++)
        ck_assert_double_eq(step(&resumed), step(&saved));
    ASSERT_CLOSE(resumed.x, saved.x, 0);
    ck_assert_int_eq(skf_optimizer_steps(resumed.optimizer), index * index + 2);
    free_valley(&saved);
    free_valley(&resumed);
}

TEST(it_refuses_what_it_cannot_honour)
{
    valley v = new_valley(1);
    skf_optimizer_step(v.optimizer);
    ASSERT_ERROR(SKF_EINVAL, "call skf_optimizer_minimize");
    skf_optimizer_add_group(v.optimizer, .names = "x");
    ASSERT_ERROR(SKF_EINVAL, "has no groups");
    skf_optimizer_set_clip(v.optimizer, .norm = 1);
    ASSERT_ERROR(SKF_EINVAL, "cannot clip");
    skf_module_to(v.module, .dtype = SKF_BF16);
    step(&v);
    ASSERT_ERROR(SKF_EDTYPE, "\"x\" is bf16");
    free_valley(&v);
}

TEST(another_optimizer_takes_one_step_from_a_loss_function)
{
    skf_tensor x = skf_full(SKF_DIMS(1), 1, .requires_grad = true);
    skf_optimizer *o = skf_sgd(NULL, 1.0 / 16, .tensors = &x, .tensor_count = 1);
    ck_assert_double_eq(skf_optimizer_minimize(o, barrier, &x), 10);
    ASSERT_VALUES(x, 7.0 / 16);
    skf_optimizer_free(o);
}
