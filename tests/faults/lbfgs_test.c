/* A step of L-BFGS over a GRU with sequence lengths, while memory runs out. */
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"

static skf_module *gru;
static skf_optimizer *optimizer;
static uint64_t before;

static skf_tensor loss_of(void *user)
{
    (void)user;
    const skf_tensor lengths = skf_ones(SKF_DIMS(1), .dtype = SKF_I64);
    return skf_sum(skf_square(skf_nn_recurrent_forward(gru, skf_ones(SKF_DIMS(1, 1, 1)), .lengths = lengths)));
}

static uint64_t hash_weights(void)
{
    return hash_tensor(hash_tensor(0, skf_module_tensor(gru, "weight_ih_l0")), skf_module_tensor(gru, "weight_hh_l0"));
}

static void build(int unused)
{
    (void)unused;
    skf_seed(1);
    gru = skf_nn_gru(1, 1, .no_bias = true);
    optimizer = skf_lbfgs(gru, 1, .iterations = 2, .evaluations = 3);
    before = hash_weights();
}

static void take_step(int unused)
{
    (void)unused;
    skf_optimizer_minimize(optimizer, loss_of, NULL);
}

static void check_weights(int unused, bool failed)
{
    (void)unused;
    ck_assert(failed == (hash_weights() == before));
    skf_optimizer_free(optimizer);
    skf_module_free(gru);
}

TEST(a_step_of_lbfgs_moves_every_parameter_or_none)
{
    ck_assert_int_gt(sweep_allocations(&(scenario){build, take_step, check_weights}, 0), 0);
}
