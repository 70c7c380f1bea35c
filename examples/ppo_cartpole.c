/* PPO learns to balance a pole on a cart, inside a simulation loop that allocates nothing after its first step. */
#include "arguments.h"

#include <skiff.h>

enum { SENSORS = 4, ACTIONS = 2, HIDDEN = 32, EPISODE_LIMIT = 500, ROLLOUT = 2048, BATCH = 128, EPOCHS = 6 };
static const double DISCOUNT = 0.98, TRACE_DECAY = 0.95, CLIP = 0.2, ENTROPY_BONUS = 0.003;

/* The simulation: a pole of 0.1 kg and 1 m, hinged on a cart of 1 kg, which is pushed left or right every 20 ms. */

typedef struct {
    double position, velocity, angle, spin; /* m, m/s, rad, rad/s */
    int steps;
} cart;

static double jitter(void)
{
    return (drand48() - 0.5) / 10;
}

static void reset(cart *c)
{
    c->position = jitter();
    c->velocity = jitter();
    c->angle = jitter();
    c->spin = jitter();
    c->steps = 0;
}

/* Returns false once the pole leans by 12 degrees, or the cart leaves its track. */
static bool push(cart *c, int64_t action)
{
    const double gravity = 9.8, pole_mass = 0.1, mass = 1.1, half_length = 0.5, seconds = 0.02;
    const double force = action ? 10 : -10, sine = sin(c->angle), cosine = cos(c->angle);
    const double drive = (force + pole_mass * half_length * c->spin * c->spin * sine) / mass;
    const double inertia = half_length * (4.0 / 3 - pole_mass * cosine * cosine / mass);
    const double spin_rate = (gravity * sine - cosine * drive) / inertia;
    c->position += seconds * c->velocity;
    c->velocity += seconds * (drive - pole_mass * half_length * spin_rate * cosine / mass);
    c->angle += seconds * c->spin;
    c->spin += seconds * spin_rate;
    c->steps++;
    return fabs(c->position) < 2.4 && fabs(c->angle) < 12 * M_PI / 180;
}

static void sense(const cart *c, float state[SENSORS])
{
    state[0] = (float)c->position;
    state[1] = (float)c->velocity;
    state[2] = (float)(10 * c->angle); /* so that all four are about as large */
    state[3] = (float)c->spin;
}

/* Acting: the policy draws one action at each step of the simulation. */

typedef struct {
    float states[ROLLOUT][SENSORS], next_states[ROLLOUT][SENSORS];
    int64_t actions[ROLLOUT];
    bool fell[ROLLOUT], ended[ROLLOUT]; /* an episode ends with a fall, or at its limit */
} rollout;

/* The scope gives this step's tensors back to the thread, and the next step takes the same memory. */
static int64_t act(skf_module *policy, const float state[SENSORS])
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor logits = skf_forward(policy, skf_from(state, SKF_DIMS(1, SENSORS)));
    int64_t action = 0;
    skf_read(skf_multinomial(skf_softmax(logits, 1), 1), &action, sizeof action);
    return action;
}

/* Fills the rollout, and returns the number of falls in it. */
static int simulate(skf_module *policy, cart *c, rollout *r)
{
    int falls = 0;
    for (int t = 0; t < ROLLOUT; t++) {
        sense(c, r->states[t]);
        r->actions[t] = act(policy, r->states[t]);
        r->fell[t] = !push(c, r->actions[t]);
        r->ended[t] = r->fell[t] || c->steps == EPISODE_LIMIT;
        sense(c, r->next_states[t]);
        falls += r->fell[t];
        if (r->ended[t])
            reset(c);
    }
    return falls;
}

/* Learning: a few epochs over each rollout, which move the policy only a little from the one that acted. */

typedef struct {
    skf_module *policy, *critic;
    skf_optimizer *for_policy, *for_critic;
} agent;

static skf_module *new_network(int64_t outputs)
{
    skf_module *net = skf_nn_sequential(skf_nn_linear(SENSORS, HIDDEN), skf_nn_tanh(), skf_nn_linear(HIDDEN, HIDDEN),
                                        skf_nn_tanh(), skf_nn_linear(HIDDEN, outputs, .no_bias = true));
    skf_init_xavier_normal_(skf_module_tensor(net, "4.weight"), .gain = 0.01); /* no action is preferred at first */
    return net;
}

static agent new_agent(double lr)
{
    agent a;
    a.policy = new_network(ACTIONS);
    a.critic = new_network(1);
    a.for_policy = skf_adam(a.policy, lr);
    a.for_critic = skf_adam(a.critic, lr);
    skf_optimizer_set_clip(a.for_policy, .norm = 0.5);
    return a;
}

static void free_agent(const agent *a)
{
    skf_optimizer_free(a->for_policy);
    skf_optimizer_free(a->for_critic);
    skf_module_free(a->policy);
    skf_module_free(a->critic);
}

/* How much better each action did than the critic expected: the generalized advantage estimate. A step with the pole up
 * earns 1 - DISCOUNT, so that values lie in 0..1. */
static skf_tensor advantages_of(const rollout *r, skf_tensor values, skf_tensor next_values)
{
    float value[ROLLOUT] = {0}, next_value[ROLLOUT] = {0}, advantage[ROLLOUT];
    skf_read(values, value, sizeof value);
    skf_read(next_values, next_value, sizeof next_value);
    double later = 0;
    for (int t = ROLLOUT - 1; t >= 0; t--) {
        const double outcome = r->fell[t] ? 0 : 1 - DISCOUNT + DISCOUNT * next_value[t];
        later = outcome - value[t] + (r->ended[t] ? 0 : DISCOUNT * TRACE_DECAY * later);
        advantage[t] = (float)later;
    }
    return skf_from(advantage, SKF_DIMS(ROLLOUT, 1));
}

static skf_tensor policy_loss(skf_tensor logits, skf_tensor actions, skf_tensor old_log_probability,
                              skf_tensor advantages)
{
    const skf_tensor log_probabilities = skf_log_softmax(logits, 1);
    const skf_tensor ratio = skf_exp(skf_sub(skf_gather(log_probabilities, 1, actions), old_log_probability));
    const skf_tensor clipped = skf_clamp(ratio, 1 - CLIP, 1 + CLIP);
    const skf_tensor gain = skf_minimum(skf_mul(ratio, advantages), skf_mul(clipped, advantages));
    const skf_tensor entropy =
        skf_neg(skf_sum(skf_mul(skf_exp(log_probabilities), log_probabilities), .axes = SKF_DIMS(1), .keepdim = true));
    return skf_neg(skf_mean(skf_add(gain, skf_mul(skf_scalar(ENTROPY_BONUS), entropy))));
}

static void descend(skf_optimizer *optimizer, skf_tensor loss)
{
    skf_optimizer_zero_grad(optimizer);
    skf_backward(loss);
    skf_optimizer_step(optimizer);
}

static void learn(const agent *a, const rollout *r)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor states = skf_from(r->states, SKF_DIMS(ROLLOUT, SENSORS));
    const skf_tensor actions = skf_from(r->actions, SKF_DIMS(ROLLOUT, 1), .dtype = SKF_I64);
    const skf_tensor old_log_probability = skf_gather(skf_log_softmax(skf_forward(a->policy, states), 1), 1, actions);
    const skf_tensor values = skf_forward(a->critic, states);
    const skf_tensor next_values = skf_forward(a->critic, skf_from(r->next_states, SKF_DIMS(ROLLOUT, SENSORS)));
    const skf_tensor raw = advantages_of(r, values, next_values);
    const skf_tensor returns = skf_add(values, raw);
    const skf_tensor advantages = skf_div(skf_sub(raw, skf_mean(raw)), skf_add(skf_std(raw), skf_scalar(0.01)));

    skf_set_grad(true);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        const skf_tensor order = skf_randperm(ROLLOUT);
        for (int first = 0; first < ROLLOUT; first += BATCH) {
            SKF_SCOPED;
            const skf_tensor rows = skf_narrow(order, 0, first, BATCH);
            const skf_tensor x = skf_index_select(states, 0, rows);
            descend(a->for_policy,
                    policy_loss(skf_forward(a->policy, x), skf_index_select(actions, 0, rows),
                                skf_index_select(old_log_probability, 0, rows), skf_index_select(advantages, 0, rows)));
            descend(a->for_critic, skf_mse_loss(skf_forward(a->critic, x), skf_index_select(returns, 0, rows)));
        }
    }
}

/* The mean number of steps for which the policy keeps the pole up, in new episodes. */
static double evaluate(skf_module *policy, int episodes)
{
    double steps = 0;
    for (int episode = 0; episode < episodes; episode++) {
        cart c;
        float state[SENSORS];
        reset(&c);
        do
            sense(&c, state);
        while (push(&c, act(policy, state)) && c.steps < EPISODE_LIMIT);
        steps += c.steps;
    }
    return steps / episodes;
}

int main(int argc, char **argv)
{
    int64_t rollouts = 25, seed = 0;
    double lr = 3e-3;
    const argument arguments[] = {{"--rollouts", "rounds of simulating and learning", .count = &rollouts},
                                  {"--lr", "the learning rate", .number = &lr},
                                  {"--seed", "of the weights, the actions and the starts", .count = &seed},
                                  {0}};
    parse_arguments(argc, argv, "Learns to balance a pole on a cart, by proximal policy optimization.", arguments);
    skf_seed((uint64_t)seed);
    srand48(seed);

    static rollout r;
    const agent a = new_agent(lr);
    cart c;
    reset(&c);
    for (int64_t round = 1; round <= rollouts && skf_error() == SKF_OK; round++) {
        const int falls = simulate(a.policy, &c, &r);
        learn(&a, &r);
        printf("rollout %" PRId64 ": %d falls in %d steps\n", round, falls, ROLLOUT);
    }
    const double steps = evaluate(a.policy, 20);
    if (skf_error() == SKF_OK)
        printf("balances for %.1f of %d steps\n", steps, EPISODE_LIMIT);

    free_agent(&a);
    return skf_error() != SKF_OK;
}
