/* Each update rule against its formula, groups, and the ways in which a step refuses. */
#include "tests/scarce.h"
#include "tests/train/training.h"

#include <stdlib.h>

TEST(sgd_steps_against_the_gradient_and_clears_nothing)
{
    skf_module *m = holder(VECTOR(1, 2));
    skf_optimizer *o = skf_sgd(m, 0.5);
    step_with(o, m, VECTOR(1, -2));
    ASSERT_VALUES(weight(m), 0.5, 3);
    ASSERT_VALUES(skf_grad(weight(m)), 1, -2);
    skf_optimizer_zero_grad(o);
    ck_assert(skf_is_none(skf_grad(weight(m))));
    skf_optimizer_free(o);
    skf_module_free(m);
}

enum { PLAIN, MOMENTUM, NESTEROV, ADAM, ADAMW, AMSGRAD, RMSPROP, RMSPROP_FULL, RULES };
static const double lr = 0.05, decay = 0.1;

static skf_optimizer *make(int rule, skf_module *m)
{
    switch (rule) {
    case PLAIN:
        return skf_sgd(m, lr, .weight_decay = decay);
    case MOMENTUM:
        return skf_sgd(m, lr, .weight_decay = decay, .momentum = 0.9, .dampening = 0.25);
    case NESTEROV:
        return skf_sgd(m, lr, .weight_decay = decay, .momentum = 0.9, .nesterov = true);
    case ADAM:
    case AMSGRAD:
        return skf_adam(m, lr, .weight_decay = decay, .betas = {0.9, 0.5}, .amsgrad = rule == AMSGRAD);
    case ADAMW:
        return skf_adamw(m, lr, .weight_decay = decay, .betas = {0.9, 0.5});
    case RMSPROP:
        return skf_rmsprop(m, lr, .weight_decay = decay, .alpha = 0.5);
    default:
        return skf_rmsprop(m, lr, .weight_decay = decay, .alpha = 0.5, .momentum = 0.9, .centered = true);
    }
}

typedef struct {
    double value, first, second, third;
} element;

static void textbook_step(int rule, element *e, double g, int step)
{
    if (rule == ADAMW)
        e->value *= 1 - lr * decay;
    else
        g += decay * e->value;
    e->second = (e->second + g * g) / 2;
    if (rule <= NESTEROV) {
        e->first = step == 1 ? g : 0.9 * e->first + (rule == MOMENTUM ? 0.75 : 1) * g;
        e->value -= lr * (rule == PLAIN ? g : rule == MOMENTUM ? e->first : g + 0.9 * e->first);
    } else if (rule <= AMSGRAD) {
        e->first = 0.9 * e->first + 0.1 * g;
        e->third = rule == AMSGRAD ? fmax(e->third, e->second) : e->second;
        e->value -= lr * e->first / (1 - pow(0.9, step)) / (sqrt(e->third / (1 - pow(0.5, step))) + 1e-8);
    } else if (rule == RMSPROP) {
        e->value -= lr * g / (sqrt(e->second) + 1e-8);
    } else {
        e->third = (e->third + g) / 2;
        e->first = 0.9 * e->first + g / (sqrt(e->second - e->third * e->third) + 1e-8);
        e->value -= lr * e->first;
    }
}

/* The tensor is large enough for threads, is not row-major, and ends in a partial vector. */
static void check_rule(int rule, skf_dtype dtype)
{
    const skf_dims shape = SKF_DIMS(37, 41, 7, 7);
    enum { COUNT = 37 * 41 * 7 * 7 };
    skf_module *m = holder(skf_reorder(skf_randn(shape, .dtype = dtype), SKF_DIMS(0, 2, 3, 1)));
    skf_optimizer *o = make(rule, m);
    double *values = read_doubles(weight(m));
    element *elements = calloc(COUNT, sizeof *elements);
    for (int i = 0; i < COUNT; i++)
        elements[i].value = values[i];
    for (int step = 1; step <= 4; step++) {
        const skf_tensor grad = skf_uniform(shape, step % 2 ? 1 : -3, step % 2 ? 2 : -1, .dtype = dtype);
        double *grads = read_doubles(grad);
        step_with(o, m, grad);
        for (int i = 0; i < COUNT; i++) {
            textbook_step(rule, &elements[i], grads[i], step);
            values[i] = elements[i].value;
        }
        free(grads);
    }
    const double tolerance = dtype == SKF_F64 ? 1e-13 : dtype == SKF_F32 ? 2e-6 : dtype == SKF_F16 ? 0x1p-11 : 0x1p-8;
    ASSERT_CLOSE(weight(m), skf_from(values, shape, .dtype = SKF_F64), tolerance);
    free(values);
    free(elements);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(each_rule_follows_its_formula_in_each_dtype, RULES * 4)
{
    check_rule(index / 4, (skf_dtype)(SKF_F32 + index % 4));
}

TEST(each_rule_follows_its_formula_on_cuda)
{
    REQUIRE_CUDA();
    skf_set_device("cuda");
    for (int i = 0; i < RULES * 4; i++)
        check_rule(i / 4, (skf_dtype)(SKF_F32 + i % 4));
}

/* The iteration acts on each singular value alone, so a diagonal gradient has a direction that arithmetic gives. */
TEST_LOOP(muon_orthogonalizes_matrices_and_gives_vectors_to_adamw, 2)
{
    skf_module *m = holder(skf_zeros(SKF_DIMS(8, 2, 1)));
    const skf_tensor bias = skf_module_add_parameter(m, "b", VECTOR(1));
    skf_optimizer *o = skf_muon(m, 0.1, .iterations = 2, .match_adamw = index);
    add_grad(bias, VECTOR(7));
    add_grad(weight(m), skf_from(((float[16]){3, 0, 0, -4}), SKF_DIMS(8, 2, 1)));
    skf_optimizer_step(o);
    double s[] = {0.6, -0.8}, expected[16] = {0};
    for (int i = 0; i < 2; i++) {
        for (int repeat = 0; repeat < 2; repeat++)
            s[i] = 3.4445 * s[i] - 4.775 * pow(s[i], 3) + 2.0315 * pow(s[i], 5);
        expected[3 * i] = -0.1 * (index ? 0.2 * sqrt(8) : 2) * s[i];
    }
    ASSERT_CLOSE(weight(m), skf_from(expected, SKF_DIMS(8, 2, 1), .dtype = SKF_F64), 4e-3);
    ASSERT_NEAR(bias, 1e-6, 0.9);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_parameter_counts_only_the_steps_in_which_it_had_a_gradient)
{
    skf_module *m = holder(VECTOR(0));
    const skf_tensor late = skf_module_add_parameter(m, "late", VECTOR(0));
    skf_module_add_parameter(m, "empty", skf_zeros(SKF_DIMS(0, 3)));
    skf_set_requires_grad(late, false);
    skf_optimizer *o = skf_adamw(m, 0.1, .weight_decay = 0.5);
    for (int repeat = 0; repeat < 3; repeat++)
        step_with(o, m, VECTOR(1));
    ASSERT_VALUES(late, 0);
    skf_set_requires_grad(late, true);
    add_grad(late, VECTOR(5));
    add_grad(skf_module_tensor(m, "empty"), skf_zeros(SKF_DIMS(0, 3)));
    skf_optimizer_step(o);
    ASSERT_NEAR(late, 1e-6, -0.1);
    ck_assert_int_eq(skf_optimizer_steps(o), 4);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_tied_parameter_is_updated_once_and_outlives_its_module)
{
    skf_module *m = holder(VECTOR(1));
    const skf_tensor w = skf_escape(skf_module_tie(m, "again", "w"));
    skf_optimizer *o = skf_sgd(m, 1, .tensors = &w, .tensor_count = 1);
    skf_module_free(m);
    add_grad(w, VECTOR(0.25F));
    skf_optimizer_step(o);
    ASSERT_VALUES(w, 0.75);
    skf_drop(w);
    skf_optimizer_free(o);
}

TEST(gradients_accumulate_until_they_are_cleared)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2), .requires_grad = true);
    skf_optimizer *o = skf_sgd(NULL, 1, .tensors = &x, .tensor_count = 1);
    add_grad(x, VECTOR(1, 2));
    add_grad(x, VECTOR(10, 20));
    skf_optimizer_step(o);
    ASSERT_VALUES(x, -11, -22);
    skf_optimizer_free(o);
}

TEST(groups_choose_by_name_rank_and_tensor)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(1, 1), skf_nn_linear(1, 1));
    skf_tensor all[5];
    skf_module_parameters(m, all, 4);
    all[4] = skf_ones(SKF_DIMS(1), .requires_grad = true);
    skf_optimizer *o = skf_sgd(m, 0.5, .weight_decay = 0.5);
    ck_assert_int_eq(skf_optimizer_add_group(o, .vectors = true, .weight_decay = SKF_ZERO), 1);
    ck_assert_int_eq(skf_optimizer_add_group(o, .names = " 1.w*t ,", .lr = 0.25), 2);
    ck_assert_int_eq(skf_optimizer_add_group(o, .tensors = &all[4], .tensor_count = 1, .lr = 2), 3);
    skf_optimizer_set_lr(o, 1, 0.125);
    for (int i = 0; i < 5; i++) {
        skf_fill_(skf_detach(all[i]), 1);
        add_grad(all[i], skf_full_like(all[i], 1));
    }
    skf_optimizer_step(o);
    const double expected[] = {1 - 0.5 * 1.5, 1 - 0.125, 1 - 0.25 * 1.5, 1 - 0.125, 1 - 2 * 1.5};
    for (int i = 0; i < 5; i++)
        ASSERT_VALUES(all[i], expected[i]);
    skf_optimizer_set_lr(o, SKF_ALL_GROUPS, 3);
    ck_assert(skf_optimizer_lr(o, 0) == 3 && skf_optimizer_lr(o, 3) == 3);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(the_first_beta_is_literal_once_the_second_is_given)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_adam(m, 1, .betas = {0, 0.9});
    step_with(o, m, VECTOR(1));
    step_with(o, m, VECTOR(-1));
    ASSERT_NEAR(weight(m), 1e-6, 0);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_step_refuses_after_a_failed_backward_until_zero_grad)
{
    skf_module *m = holder(VECTOR(1, 1));
    skf_optimizer *o = skf_sgd(m, 1);
    add_grad(weight(m), VECTOR(1, 1));
    ck_assert_int_ne(skf_backward(skf_mul(weight(m), weight(m))), SKF_OK);
    ck_assert_int_ne(skf_optimizer_step(o), SKF_OK);
    skf_error_clear();
    ck_assert_int_eq(skf_optimizer_step(o), SKF_EGRAD);
    ASSERT_ERROR(SKF_EGRAD, "zero_grad");
    ASSERT_VALUES(weight(m), 1, 1);
    step_with(o, m, VECTOR(1, 2));
    ASSERT_VALUES(weight(m), 0, -1);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_step_invalidates_saved_weights_and_spares_copies)
{
    skf_module *m = holder(VECTOR(1, 2));
    skf_optimizer *o = skf_sgd(m, 1);
    const skf_tensor loss = skf_sum(skf_square(weight(m))), copy = skf_reshape(weight(m), SKF_DIMS(2, 1));
    step_with(o, m, VECTOR(1, 1));
    ASSERT_VALUES(copy, 1, 2);
    skf_backward(loss);
    ASSERT_ERROR(SKF_EGRAD, "optimizer_step");
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_steady_step_is_one_kernel_and_allocates_nothing)
{
    skf_module *m = holder(VECTOR(1, 2));
    add_grad(skf_module_add_parameter(m, "b", VECTOR(3)), VECTOR(1));
    add_grad(weight(m), VECTOR(1, 1));
    skf_optimizer *o = skf_adamw(m, 0.1);
    skf_optimizer_step(o);
    const int64_t kernels = skf_counter(SKF_KERNELS);
    fail_allocations_after(0);
    ck_assert_int_eq(skf_optimizer_step(o), SKF_OK);
    allocation_failed();
    ck_assert_int_eq(skf_counter(SKF_KERNELS), kernels + 1);
    skf_optimizer_free(o);
    skf_module_free(m);
}

static skf_module *two_matrices(void)
{
    skf_seed(1);
    skf_module *m = holder(skf_randn(SKF_DIMS(3, 4)));
    add_grad(skf_module_add_parameter(m, "large", skf_randn(SKF_DIMS(8, 70000))), skf_randn(SKF_DIMS(8, 70000)));
    add_grad(weight(m), skf_randn(SKF_DIMS(3, 4)));
    return m;
}

static skf_optimizer *grouped(skf_module *m, bool muon)
{
    skf_optimizer *o = muon ? skf_muon(m, 0.1, .iterations = 1) : skf_adamw(m, 0.1);
    skf_optimizer_add_group(o, .names = "w", .lr = 0.2);
    return o;
}

TEST_LOOP(running_out_of_memory_changes_nothing, 2)
{
    skf_module *m = two_matrices(), *before = two_matrices(), *after = two_matrices();
    skf_optimizer *o = NULL, *reference = grouped(after, index);
    skf_optimizer_step(reference);
    int allowed = 0;
    do {
        skf_error_clear();
        skf_optimizer_free(o);
        fail_allocations_after(allowed++);
        o = grouped(m, index);
    } while (skf_error() == SKF_ENOMEM);
    for (allowed = 0; fail_allocations_after(allowed), skf_optimizer_step(o) != SKF_OK; allowed++) {
        allocation_failed();
        ASSERT_ERROR(SKF_ENOMEM, "");
        ASSERT_CLOSE(weight(m), weight(before), 0);
    }
    allocation_failed();
    ck_assert_int_gt(allowed, 0);
    assert_same_state(m, after, 0);
    skf_optimizer_free(o);
    skf_optimizer_free(reference);
    skf_module_free(m);
    skf_module_free(before);
    skf_module_free(after);
}

TEST(bad_arguments_are_named)
{
    skf_module *m = holder(VECTOR(1)), *empty = skf_nn_relu();
    ck_assert_ptr_null(skf_sgd(m, -1));
    ASSERT_ERROR(SKF_EINVAL, "sgd: lr is -1");
    ck_assert_ptr_null(skf_adamw(m, NAN));
    ASSERT_ERROR(SKF_EINVAL, "lr is");
    ck_assert_ptr_null(skf_adam(m, 1, .betas = {0.9, 1}));
    ASSERT_ERROR(SKF_EINVAL, "betas[1]");
    ck_assert_ptr_null(skf_sgd(m, 1, .nesterov = true));
    ASSERT_ERROR(SKF_EINVAL, "needs a momentum");
    ck_assert_ptr_null(skf_muon(m, 1, .iterations = 100));
    ASSERT_ERROR(SKF_EINVAL, "iterations");
    ck_assert_ptr_null(skf_rmsprop(NULL, 1));
    ASSERT_ERROR(SKF_EINVAL, "NULL");
    ck_assert_ptr_null(skf_sgd(empty, 1));
    ASSERT_ERROR(SKF_EINVAL, "no parameters");
    const skf_tensor bad[] = {skf_neg(weight(m)), skf_ones(SKF_DIMS(1), .dtype = SKF_I32),
                              skf_expand(VECTOR(1), SKF_DIMS(3))};
    const skf_status statuses[] = {SKF_EGRAD, SKF_EDTYPE, SKF_EINVAL};
    skf_optimizer *o = skf_sgd(m, 1);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(skf_optimizer_add_group(o, .tensors = &bad[i], .tensor_count = 1), -1);
        ASSERT_ERROR(statuses[i], "tensor #1");
    }
    skf_optimizer_add_group(o, .names = "w,fc");
    ASSERT_ERROR(SKF_EINVAL, "\"fc\" matches no parameter");
    skf_optimizer_add_group(o, .lr = 1);
    ASSERT_ERROR(SKF_EINVAL, "needs names");
    skf_optimizer_add_group(o, .names = "w", .eps = 1);
    ASSERT_ERROR(SKF_EINVAL, "sgd has no setting called eps");
    skf_optimizer_set_lr(o, 1, 0.1);
    ASSERT_ERROR(SKF_EINVAL, "no group 1");
    ck_assert(isnan(skf_optimizer_lr(NULL, 0)));
    skf_optimizer_zero_grad(NULL);
    ck_assert_int_eq(skf_optimizer_step(NULL), SKF_EINVAL);
    ASSERT_ERROR(SKF_EINVAL, "NULL");
    skf_optimizer_free(NULL);
    skf_optimizer_free(o);
    skf_module_free(m);
    skf_module_free(empty);
}
