/* Programs and deferred writes while memory runs out. */
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"

#define LAST .axes = SKF_DIMS(-1), .keepdim = true

static skf_tensor x, gain, y;
static uint64_t expected;

static void make_inputs(int unused)
{
    (void)unused;
    skf_seed(1);
    x = skf_randn(SKF_DIMS(40, 64), .requires_grad = true);
    gain = skf_randn(SKF_DIMS(64), .requires_grad = true);
}

static skf_tensor row_norm(void)
{
    return skf_mul(skf_mul(x, skf_rsqrt(skf_mean(skf_square(x), LAST))), gain);
}

static skf_tensor uneven_cat(void)
{
    const skf_tensor scaled = skf_mul(x, gain), tail = skf_tanh(skf_narrow(scaled, 1, 29, 35));
    return skf_cat((skf_tensor[]){tail, skf_narrow(scaled, 1, 0, 29)}, 2, 1);
}

static skf_tensor recorded_writes(void)
{
    const skf_tensor t = skf_mul(x, gain);
    skf_add_(t, x);
    skf_relu_(t);
    return t;
}

static skf_tensor long_chain(void)
{
    skf_tensor t = x;
    for (int i = 0; i < 26; i++)
        t = skf_neg(skf_add(t, x));
    return skf_mul(t, gain);
}

static skf_tensor (*const functions[])(void) = {row_norm, uneven_cat, recorded_writes, long_chain};

static skf_tensor in_scope(int which)
{
    SKF_SCOPED;
    return skf_escape(functions[which]());
}

static void differentiate(int which)
{
    y = in_scope(which);
    skf_backward(skf_sum(skf_square(y)));
}

static uint64_t hash_results(void)
{
    return hash_tensor(hash_tensor(hash_tensor(0, y), skf_grad(x)), skf_grad(gain));
}

static void check_results(int unused, bool failed)
{
    (void)unused;
    ck_assert(failed || hash_results() == expected);
}

TEST_LOOP(a_program_gives_an_error_or_the_right_values_and_gradients, sizeof functions / sizeof *functions)
{
    make_inputs(index);
    differentiate(index);
    expected = hash_results();
    ck_assert_int_gt(sweep_allocations(&(scenario){make_inputs, differentiate, check_results}, index), 0);
}

enum { TARGETS = 20, ROUNDS = 2 };

static skf_tensor targets[TARGETS], step, before;
static int writes[TARGETS];

static void make_targets(int count)
{
    step = skf_ones(SKF_DIMS(1500));
    for (int i = 0; i < count; i++) {
        targets[i] = skf_full(SKF_DIMS(1500), i);
        writes[i] = 0;
    }
    before = skf_neg(targets[1]);
}

static void write_targets(int count)
{
    SKF_SCOPED;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            writes[i] += skf_add_(targets[i], skf_abs(step)) == SKF_OK;
}

static void check_targets(int count, bool failed)
{
    (void)failed;
    for (int i = 0; i < count; i++)
        ASSERT_CLOSE(targets[i], skf_full(SKF_DIMS(1500), i + writes[i]), 0);
    ASSERT_CLOSE(before, skf_full(SKF_DIMS(1500), -1), 0);
}

/* The second has more targets than can wait at once. */
TEST_LOOP(a_deferred_write_is_made_if_and_only_if_its_call_succeeded, 2)
{
    ck_assert_int_gt(sweep_allocations(&(scenario){make_targets, write_targets, check_targets}, index ? TARGETS : 2),
                     0);
}
