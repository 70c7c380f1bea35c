/* Long runs of tiny or steady updates, and gradients of extreme sizes, against the textbook formulas in f64. */
#include "tests/train/training.h"

#include <float.h>
#include <stdlib.h>

typedef enum { SGD, MOMENTUM, NESTEROV, ADAM, ADAMW, AMSGRAD, RMSPROP, CENTERED, MUON_VECTOR, RULES } rule;
enum { COUNT = 11 }; /* a whole register and a part */

typedef struct {
    rule rule;
    double lr, decay, beta1, beta2, eps;
} settings;

typedef struct {
    long double value, first, second, third; /* whose range holds the square of any f64 */
} element;

static skf_optimizer *make(const settings *s, skf_module *m)
{
    const double eps = s->eps == 0 ? SKF_ZERO : s->eps;
    if (s->rule <= NESTEROV)
        return skf_sgd(m, s->lr, .weight_decay = s->decay, .momentum = s->rule == SGD ? 0 : s->beta1,
                       .nesterov = s->rule == NESTEROV);
    if (s->rule == ADAM || s->rule == AMSGRAD)
        return skf_adam(m, s->lr, .weight_decay = s->decay, .betas = {s->beta1, s->beta2}, .eps = eps,
                        .amsgrad = s->rule == AMSGRAD);
    if (s->rule == ADAMW)
        return skf_adamw(m, s->lr, .weight_decay = s->decay, .betas = {s->beta1, s->beta2}, .eps = eps);
    if (s->rule == MUON_VECTOR)
        return skf_muon(m, s->lr, .weight_decay = s->decay, .betas = {s->beta1, s->beta2}, .eps = eps);
    return skf_rmsprop(m, s->lr, .weight_decay = s->decay, .alpha = s->beta2, .eps = eps,
                       .momentum = s->rule == CENTERED ? s->beta1 : 0, .centered = s->rule == CENTERED);
}

static void textbook_step(const settings *s, element *e, long double g, int step)
{
    const long double beta1 = s->beta1, beta2 = s->beta2;
    if (s->rule == ADAMW || s->rule == MUON_VECTOR)
        e->value -= e->value * s->lr * s->decay;
    else
        g += s->decay * e->value;
    e->second = beta2 * e->second + (1 - beta2) * g * g;
    long double direction = g;
    if (s->rule == MOMENTUM || s->rule == NESTEROV) {
        e->first = beta1 * e->first + g;
        direction = s->rule == MOMENTUM ? e->first : g + beta1 * e->first;
    } else if (s->rule == RMSPROP) {
        direction = g / (sqrtl(e->second) + s->eps);
    } else if (s->rule == CENTERED) {
        e->third = beta2 * e->third + (1 - beta2) * g;
        direction = e->first = beta1 * e->first + g / (sqrtl(e->second - e->third * e->third) + s->eps);
    } else if (s->rule != SGD) {
        e->first = beta1 * e->first + (1 - beta1) * g;
        e->third = s->rule == AMSGRAD ? fmaxl(e->third, e->second) : e->second;
        direction = e->first / (1 - powl(beta1, step)) / (sqrtl(e->third / (1 - powl(beta2, step))) + s->eps);
    }
    e->value -= s->lr * direction;
}

/* A holder's weights and optimizer, beside their reference. */
typedef struct {
    settings settings;
    skf_module *module;
    skf_optimizer *optimizer;
    element elements[COUNT];
    int steps;
} run;

static run begin(settings s, skf_dtype dtype, double size)
{
    double values[COUNT];
    run r = {.settings = s};
    for (int i = 0; i < COUNT; i++) /* the gap below a power of two is half of that above */
        r.elements[i].value = values[i] = size * (i % 2 ? -1 : 1) * (1 + 0.125 * (i >> 1));
    r.module = holder(skf_to(skf_from(values, SKF_DIMS(COUNT), .dtype = SKF_F64), .dtype = dtype));
    r.optimizer = make(&s, r.module);
    return r;
}

/* Takes steps with one gradient, of about this size and of both signs. */
static void advance(run *r, double size, int steps)
{
    SKF_SCOPED;
    double sizes[COUNT];
    for (int i = 0; i < COUNT; i++)
        sizes[i] = size * (i % 4 < 2 ? 1 : -1) * (1 - 0.03 * i);
    skf_optimizer_zero_grad(r->optimizer);
    add_grad(weight(r->module), skf_from(sizes, SKF_DIMS(COUNT), .dtype = SKF_F64));
    double *grads = read_doubles(skf_grad(weight(r->module)));
    for (int step = 0; step < steps; step++) {
        skf_optimizer_step(r->optimizer);
        r->steps++;
        for (int i = 0; i < COUNT; i++)
            textbook_step(&r->settings, &r->elements[i], grads[i], r->steps);
    }
    free(grads);
}

static void finish(run *r, double relative_error)
{
    ASSERT_OK();
    double *values = read_doubles(weight(r->module));
    for (int i = 0; i < COUNT; i++) {
        const double expected = (double)r->elements[i].value;
        ck_assert_msg(fabs(values[i] - expected) <= relative_error * fabs(expected),
                      "rule %d, element %d: %.10g, and not %.10g", r->settings.rule, i, values[i], expected);
    }
    free(values);
    skf_optimizer_free(r->optimizer);
    skf_module_free(r->module);
}

/* Runs the body for each of `count` cases on the CPU, and then for each on a GPU. */
#define TEST_ON_EACH_DEVICE(name, count)  \
    static void check_##name(int index);  \
    TEST_LOOP(name, count)                \
    {                                     \
        check_##name(index);              \
    }                                     \
    TEST(name##_on_cuda)                  \
    {                                     \
        REQUIRE_CUDA();                   \
        skf_set_device("cuda");           \
        for (int i = 0; i < (count); i++) \
            check_##name(i);              \
    }                                     \
    static void check_##name(__attribute__((unused)) int index)

/* Each step is a tenth of the gap between floats or so, and all of them some hundred gaps. */
TEST_ON_EACH_DEVICE(steps_below_the_gap_between_floats_add_up, RULES)
{
    const bool sums = index == MOMENTUM || index == NESTEROV || index == CENTERED;
    run r = begin((settings){index, sums ? 1e-9 : 1e-8, 0, 0.9, 0.999, 1e-8}, SKF_F32, 1);
    advance(&r, 1, 3000);
    finish(&r, 8 * FLT_EPSILON);
}

TEST_ON_EACH_DEVICE(tiny_weight_decay_adds_up_with_no_gradient, RULES)
{
    run r = begin((settings){index, 1e-4, 1e-4, 0.5, 0.999, 1}, SKF_F32, 1);
    advance(&r, 0, 2000);
    finish(&r, 8 * FLT_EPSILON);
}

TEST_ON_EACH_DEVICE(tiny_weight_decay_shows_through_noisy_steps, 1)
{
    double means[2];
    for (int decays = 0; decays < 2; decays++) {
        skf_seed(1);
        skf_module *m = holder(skf_ones(SKF_DIMS(512)));
        skf_optimizer *o = skf_adamw(m, 1e-4, .weight_decay = decays * 1e-4);
        for (int step = 0; step < 1000; step++) {
            SKF_SCOPED;
            step_with(o, m, skf_randn(SKF_DIMS(512), .device = "cpu"));
        }
        means[decays] = skf_item(skf_mean(skf_to(weight(m), .dtype = SKF_F64)));
        skf_optimizer_free(o);
        skf_module_free(m);
    }
    ck_assert_double_eq_tol(means[0] - means[1], 1e-5, 3e-7);
}

/* The weights start near zero, so that they show any error in the moments. In f32, 1 - 1e-9 is 1. */
TEST_ON_EACH_DEVICE(slow_moments_keep_up_with_their_samples, (RULES - 1) * 2)
{
    const double beta = index % 2 ? 1 - 1e-9 : 0.9999;
    run r = begin((settings){index / 2 + 1, 1e-3, 0, beta, beta, 1e-8}, SKF_F32, 0x1p-30);
    advance(&r, 0.7, 1500);
    advance(&r, 1e-4, 500);
    finish(&r, 3e-6);
}

/* The variance falls to 1e-9 of the mean square. */
TEST_ON_EACH_DEVICE(centred_rmsprop_follows_a_steady_gradient, 1)
{
    run r = begin((settings){CENTERED, 1e-3, 0, 0, 0.99, 1e-8}, SKF_F32, 0x1p-30);
    advance(&r, 0.7, 2000);
    finish(&r, 1e-5);
}

/* The moments pass in and out of the range in which a square can be stored. */
TEST_ON_EACH_DEVICE(adaptive_rules_take_gradients_of_any_size, (RULES - ADAM) * 2)
{
    static const double sizes[2][7] = {{1e-33, 1e-25, 1e-12, 1, 1e12, 1e20, 3e38},
                                       {1e-300, 1e-170, 1e-25, 1, 1e20, 1e170, 1e308}};
    const skf_dtype dtype = index % 2 ? SKF_F64 : SKF_F32;
    for (int i = 0; i < 7; i++) {
        const double size = sizes[index % 2][i];
        run r = begin((settings){ADAM + index / 2, 0.1, 0, 0.5, i % 2 ? 0.9 : 0.25, 0}, dtype, 0x1p-30);
        advance(&r, size, 4);
        advance(&r, -size / 16, 1);
        advance(&r, size, 2);
        advance(&r, 1, 2);
        advance(&r, 0, 1);
        finish(&r, dtype == SKF_F64 ? 1e-13 : 3e-6);
    }
}

TEST_ON_EACH_DEVICE(no_gradient_is_no_step_even_without_an_eps, RULES)
{
    skf_module *m = holder(VECTOR(1, -INFINITY, INFINITY, 0));
    skf_optimizer *o = make(&(settings){index, 0.1, 0, 0.9, 0.999, 0}, m);
    for (int step = 0; step < 8; step++)
        step_with(o, m, VECTOR(0, 0, 0, 0));
    ASSERT_VALUES(weight(m), 1, -INFINITY, INFINITY, 0);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(adams_first_steps_are_its_rate_however_near_one_the_betas_are)
{
    skf_module *m = holder(skf_zeros(SKF_DIMS(1), .dtype = SKF_F64));
    skf_optimizer *o = skf_adam(m, 1, .betas = {1 - 3e-9, 1 - 7e-9}, .eps = SKF_ZERO);
    for (int step = 0; step < 5; step++)
        step_with(o, m, VECTOR(3));
    ASSERT_NEAR(weight(m), 1e-14, -5);
    skf_optimizer_free(o);
    skf_module_free(m);
}

static skf_tensor muon_step(double size, skf_dtype dtype)
{
    skf_seed(2);
    skf_module *m = holder(skf_zeros(SKF_DIMS(4, 6), .dtype = dtype));
    skf_optimizer *o = skf_muon(m, 1);
    step_with(o, m, skf_mul(skf_rand(SKF_DIMS(4, 6), .dtype = dtype), skf_scalar(size)));
    const skf_tensor result = skf_clone(skf_detach(weight(m)));
    skf_optimizer_free(o);
    skf_module_free(m);
    return result;
}

/* The iteration runs in bf16, and magnifies the roundings that another size brings. */
TEST_ON_EACH_DEVICE(muons_direction_does_not_depend_on_the_size_of_a_huge_gradient, 3)
{
    const skf_dtype dtype = index == 2 ? SKF_F64 : SKF_F32;
    ASSERT_CLOSE(muon_step(((double[]){1e20, 3e38, 1e200})[index], dtype), muon_step(1, dtype), 0.05);
}

TEST(muon_decays_a_matrix_by_tiny_steps)
{
    skf_module *m = holder(skf_ones(SKF_DIMS(2, 2)));
    skf_optimizer *o = skf_muon(m, 1e-4, .weight_decay = 1e-4, .iterations = 1, .match_adamw = true);
    add_grad(weight(m), skf_zeros(SKF_DIMS(2, 2)));
    for (int step = 0; step < 2000; step++)
        skf_optimizer_step(o);
    ASSERT_CLOSE(weight(m), skf_full_like(weight(m), pow(1 - 1e-8, 2000)), 2 * FLT_EPSILON);
    skf_optimizer_free(o);
    skf_module_free(m);
}

/* 625 pairs of 3 and 4 have the norm 125. */
TEST_ON_EACH_DEVICE(gradients_of_any_size_are_measured_and_clipped, 7)
{
    const double size = ((double[]){1e-30, 1e-22, 1e20, 8e37, 1e-200, 1e-160, 1e200})[index];
    const skf_dtype dtype = index < 4 ? SKF_F32 : SKF_F64;
    const skf_tensor pairs = skf_add(skf_zeros(SKF_DIMS(625, 2), .dtype = dtype), VECTOR(3, 4));
    const double limit = fmin(size, 1e-5);
    skf_module *m = holder(skf_zeros(SKF_DIMS(625, 2), .dtype = dtype));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_optimizer_set_clip(o, .norm = limit);
    step_with(o, m, skf_mul(pairs, skf_scalar(size)));
    ck_assert_double_eq_tol(skf_item(skf_optimizer_grad_norm(o)) / size, 125, 1e-4);
    ASSERT_CLOSE(skf_div(weight(m), skf_scalar(-limit / 125)), pairs, 1e-6);
    ck_assert_double_eq_tol(skf_item(skf_clip_grad_(m, .norm = limit)) / size, 125, 1e-4);
    ASSERT_CLOSE(skf_div(skf_grad(weight(m)), skf_scalar(limit / 125)), pairs, 1e-6);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_ON_EACH_DEVICE(an_average_follows_however_near_one_its_decay_is, 4)
{
    const double decay = 1 - ((double[]){1e-4, 1e-6, 1e-8, 1e-9})[index], left = pow(decay, 4000);
    skf_module *m = holder(VECTOR(1, 1, -2, 0.3F, -INFINITY));
    skf_ema *ema = skf_ema_new(m, decay);
    skf_ema_update(ema);
    skf_copy_(skf_detach(weight(m)), VECTOR(2, 1 + 0x1p-12F, 6, 0.3F, -INFINITY));
    for (int step = 0; step < 4000; step++)
        skf_ema_update(ema);
    skf_ema_apply(ema);
    /* Steady steps end within a few gaps. Those of the quickest average vary, so its errors add up as a random walk. */
    const double gaps = index == 0 ? sqrt(4000) / 2 : 4;
    ASSERT_NEAR(skf_narrow(weight(m), 0, 0, 3), gaps * FLT_EPSILON, 2 - left, 1 + 0x1p-12 * (1 - left), 6 - 8 * left);
    ASSERT_VALUES(skf_narrow(weight(m), 0, 3, 2), 0.3F, -INFINITY);
    skf_ema_free(ema);
    skf_module_free(m);
}

TEST(a_schedule_keeps_its_digits_over_many_tiny_changes)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_schedule_step_decay(o, 1, 1 - 1e-8);
    add_grad(weight(m), VECTOR(-1));
    for (int step = 0; step < 5000; step++)
        skf_optimizer_step(o);
    ck_assert_double_eq_tol(skf_optimizer_lr(o, 0), exp(5000 * log1p(-1e-8)), 1e-12);
    ASSERT_NEAR(weight(m), 8 * FLT_EPSILON, -expm1(5000 * log1p(-1e-8)) / 1e-8);
    skf_optimizer_free(o);
    skf_module_free(m);
}
