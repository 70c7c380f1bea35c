/* Formulas that users write take few kernels, and the work stays linear in what they ask for. */
#include "core/op.h"
#include "tests/numbers.h"

#define LAST .axes = SKF_DIMS(-1), .keepdim = true

enum { ROWS = 48, WIDTH = 256 };

typedef skf_tensor (*function)(skf_tensor x, skf_tensor a, skf_tensor b);

static int64_t kernels_since(int64_t *mark)
{
    const int64_t before = *mark;
    *mark = skf_counter(SKF_KERNELS);
    return *mark - before;
}

static skf_tensor computed(skf_tensor t)
{
    skf_drop(skf_keep(t));
    return t;
}

static skf_tensor rms_norm(skf_tensor x, skf_tensor gain, skf_tensor shift)
{
    const skf_tensor scale = skf_rsqrt(skf_add(skf_mean(skf_square(x), LAST), skf_scalar(1e-5)));
    return skf_add(skf_mul(skf_mul(x, scale), gain), shift);
}

static skf_tensor rotated(skf_tensor x, const skf_tensor halves[2], skf_tensor cosines, skf_tensor sines)
{
    const skf_tensor turned = skf_cat((skf_tensor[]){skf_neg(halves[1]), halves[0]}, 2, -1);
    return skf_add(skf_mul(x, cosines), skf_mul(turned, sines));
}

static skf_tensor rotary_by_split(skf_tensor x, skf_tensor cosines, skf_tensor sines)
{
    skf_tensor halves[2];
    skf_split(x, -1, NULL, halves, 2);
    return rotated(x, halves, cosines, sines);
}

static skf_tensor rotary_by_narrow(skf_tensor x, skf_tensor cosines, skf_tensor sines)
{
    const skf_tensor first = skf_narrow(x, -1, 0, WIDTH / 2), second = skf_narrow(x, -1, WIDTH / 2, WIDTH / 2);
    return rotated(x, (skf_tensor[]){first, second}, cosines, sines);
}

static skf_tensor lstm_gates(skf_tensor x, skf_tensor bias, skf_tensor state)
{
    skf_tensor gates[4];
    skf_split(skf_add(x, bias), -1, NULL, gates, 4);
    const skf_tensor kept = skf_mul(skf_sigmoid(gates[1]), state);
    const skf_tensor cell = skf_add(kept, skf_mul(skf_sigmoid(gates[0]), skf_tanh(gates[2])));
    return skf_mul(skf_sigmoid(gates[3]), skf_tanh(cell));
}

static skf_tensor softmax(skf_tensor x, skf_tensor bias, skf_tensor gain)
{
    const skf_tensor scores = skf_add(x, bias), powers = skf_exp(skf_sub(scores, skf_amax(scores, LAST)));
    return skf_mul(skf_div(powers, skf_sum(powers, LAST)), gain);
}

static const struct {
    function run;
    bool trains_others;
    int64_t b_rows, b_width;
    int64_t most_backward;
} formulas[] = {
    {rms_norm, true, 1, WIDTH, 2}, /* the second is a tiny op, on a number for each row */
    {rotary_by_split, false, 1, WIDTH, 1},  {rotary_by_narrow, false, 1, WIDTH, 1},
    {lstm_gates, true, ROWS, WIDTH / 4, 1}, {softmax, true, 1, WIDTH, 1},
};

/* Gives the output and three gradients, and the kernels of each direction. */
static void run_formula(int which, bool fusion, skf_tensor results[4], int64_t kernels[2])
{
    uint64_t state = 1;
    const skf_dims shapes[] = {SKF_DIMS(ROWS, WIDTH), SKF_DIMS(WIDTH),
                               SKF_DIMS(formulas[which].b_rows, formulas[which].b_width)};
    skf_tensor inputs[3];
    skf_set_fusion(false);
    for (int i = 0; i < 3; i++) {
        inputs[i] = draw_tensor(&state, shapes[i], -1, 1, SKF_F32);
        skf_set_requires_grad(inputs[i], i == 0 || formulas[which].trains_others);
    }
    const skf_tensor grad = draw_tensor(&state, SKF_DIMS(ROWS, formulas[which].b_width), -1, 1, SKF_F32);
    skf_set_fusion(fusion);
    int64_t mark = skf_counter(SKF_KERNELS);
    results[0] = computed(formulas[which].run(inputs[0], inputs[1], inputs[2]));
    kernels[0] = kernels_since(&mark);
    skf_backward(results[0], .grad = grad);
    kernels[1] = kernels_since(&mark);
    for (int i = 0; i < 3; i++)
        results[1 + i] = skf_grad(inputs[i]);
}

TEST_LOOP(a_formula_is_one_program_each_way, sizeof formulas / sizeof *formulas)
{
    skf_tensor plain[4], fused[4];
    int64_t kernels[2];
    run_formula(index, false, plain, kernels);
    run_formula(index, true, fused, kernels);
    for (int i = 0; i < (formulas[index].trains_others ? 4 : 2); i++)
        ASSERT_CLOSE(fused[i], plain[i], 1e-5);
    ck_assert_int_eq(kernels[0], 1);
    ck_assert_msg(kernels[1] <= formulas[index].most_backward, "formula %d takes %d", index, (int)kernels[1]);
}

TEST_LOOP(an_activation_joins_a_product_whose_handle_is_alive, 2)
{
    const skf_tensor x = skf_randn(SKF_DIMS(64, 32)), weight = skf_randn(SKF_DIMS(96, 32), .requires_grad = index);
    const skf_tensor bias = skf_randn(SKF_DIMS(96));
    int64_t mark = skf_counter(SKF_KERNELS);
    const skf_tensor product = skf_linear(x, weight, bias), y = computed(skf_relu(product));
    ck_assert_int_eq(kernels_since(&mark), 1);
    skf_set_fusion(false);
    const skf_tensor expected = skf_linear(x, weight, bias);
    ASSERT_CLOSE(product, expected, 0);
    ASSERT_CLOSE(y, skf_relu(expected), 0);
}

static void adam_step(skf_tensor p, skf_tensor grad, skf_tensor m, skf_tensor v, double decay, int step)
{
    SKF_SCOPED;
    skf_set_grad(false);
    if (decay != 0)
        skf_mul_(p, skf_scalar(1 - 0.01 * decay));
    skf_mul_(m, skf_scalar(0.9));
    skf_add_(m, skf_mul(grad, skf_scalar(0.1)));
    skf_mul_(v, skf_scalar(0.999));
    skf_add_(v, skf_mul(skf_square(grad), skf_scalar(0.001)));
    const skf_tensor root = skf_sqrt(skf_div(v, skf_scalar(1 - pow(0.999, step))));
    const skf_tensor direction = skf_div(m, skf_add(root, skf_scalar(1e-8)));
    skf_sub_(p, skf_mul(direction, skf_scalar(0.01 / (1 - pow(0.9, step)))));
}

TEST_LOOP(adam_written_by_hand_is_one_pass_in_place, 2)
{
    enum { P, M, V, PARTS, STEPS = 3 };
    const skf_dims shape = SKF_DIMS(300, 200);
    const skf_tensor start = skf_randn(shape), grad = skf_randn(shape);
    skf_tensor states[2][PARTS];
    for (int fusion = 0; fusion < 2; fusion++) {
        skf_tensor *s = states[fusion];
        skf_set_fusion(fusion);
        s[P] = computed(skf_add(start, skf_scalar(1)));
        s[M] = skf_zeros(shape);
        s[V] = skf_zeros(shape);
        skf_set_requires_grad(s[P], true);
        skf_reset_peak_bytes();
        const int64_t live = skf_counter(SKF_LIVE_BYTES);
        int64_t mark = skf_counter(SKF_KERNELS);
        for (int step = 1; step <= STEPS; step++)
            adam_step(s[P], grad, s[M], s[V], index * 0.1, step);
        if (fusion) {
            ck_assert_int_eq(kernels_since(&mark), STEPS);
            ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - live, count_elements(shape) * (int64_t)sizeof(float) / 2);
        }
    }
    for (int i = 0; i < PARTS; i++)
        ASSERT_CLOSE(states[1][i], states[0][i], 0);
}

TEST(synchronizing_makes_the_writes_that_are_deferred)
{
    const skf_tensor t = skf_ones(SKF_DIMS(4096));
    int64_t mark = skf_counter(SKF_KERNELS);
    skf_add_(t, t);
    ck_assert_int_eq(kernels_since(&mark), 0);
    skf_synchronize();
    ck_assert_int_eq(kernels_since(&mark), 1);
    ck_assert(skf_item(skf_min(t)) == 2);
}

TEST(tiny_tensors_are_not_deferred)
{
    const skf_tensor x = skf_ones(SKF_DIMS(31, 33));
    int64_t mark = skf_counter(SKF_KERNELS);
    skf_sum(skf_exp(skf_add(x, x)));
    skf_mul_(x, x);
    ck_assert_int_eq(kernels_since(&mark), 4);
}

TEST_LOOP(a_rows_extreme_and_sum_count_every_lane, 40)
{
    const int64_t length = 33 + index;
    const skf_tensor counts = skf_arange(1, (double)length + 1, 1), x = skf_mul(skf_eye(length, length), counts);
    ASSERT_CLOSE(skf_amax(x, .axes = SKF_DIMS(1)), counts, 0);
    ASSERT_CLOSE(skf_amin(skf_neg(x), .axes = SKF_DIMS(1)), skf_neg(counts), 0);
    ASSERT_CLOSE(skf_sum(x, .axes = SKF_DIMS(1)), counts, 0);
    for (int axis = 0; axis < 2; axis++)
        ASSERT_CLOSE(skf_sum(skf_neg(x), .axes = SKF_DIMS(axis)), skf_neg(counts), 0);
}

/* Each link reads the one before it twice, so that following every path would take 2 ** LINKS steps. */
TEST_LOOP(a_long_chain_takes_a_kernel_for_every_few_links, 2)
{
    enum { LINKS = 2000 };
    const skf_tensor x = skf_ones(SKF_DIMS(2048), .requires_grad = index);
    int64_t mark = skf_counter(SKF_KERNELS);
    skf_tensor y = x;
    for (int i = 0; i < LINKS; i++)
        y = skf_mul(skf_add(y, y), skf_scalar(0.5));
    computed(y);
    ck_assert_int_le(kernels_since(&mark), LINKS / 8);
    ASSERT_CLOSE(y, x, 0);
    if (index) {
        ASSERT_CLOSE(skf_gradient(skf_sum(y), x), x, 0);
        ck_assert_int_le(kernels_since(&mark), LINKS / 4);
    }
}

/* Were earlier links computed again for each read, later reads would take more and more programs. */
TEST(reading_every_link_of_a_chain_takes_a_kernel_each)
{
    enum { LINKS = 500, LENGTH = 2048 };
    skf_tensor y = skf_zeros(SKF_DIMS(LENGTH));
    int64_t mark = skf_counter(SKF_KERNELS);
    for (int i = 1; i <= LINKS; i++) {
        y = skf_add(y, skf_scalar(1));
        ck_assert(skf_item(skf_sum(y)) == i * LENGTH);
    }
    ck_assert_int_le(kernels_since(&mark), LINKS + LINKS / 8);
}

TEST(a_dear_value_that_is_read_many_times_gets_written)
{
    enum { READS = 50, LENGTH = 4096 };
    const skf_tensor x = skf_randn(SKF_DIMS(LENGTH)), dear = skf_tanh(skf_sin(skf_erf(x)));
    int64_t mark = skf_counter(SKF_KERNELS);
    for (int i = 0; i < READS; i++)
        skf_item(skf_sum(skf_mul(dear, skf_scalar(i))));
    ck_assert_int_eq(kernels_since(&mark), READS);
    computed(dear);
    ck_assert_int_eq(kernels_since(&mark), 0);
}

/* The write is stored row by row, in the program that reads it column by column beside an input that is spent. */
TEST(an_output_takes_an_inputs_memory_only_in_the_same_order)
{
    const skf_dims shape = SKF_DIMS(200, 200);
    const skf_tensor base = skf_randn(shape), first = skf_randn(shape);
    skf_tensor targets[2], sums[2];
    for (int fusion = 0; fusion < 2; fusion++) {
        skf_set_fusion(fusion);
        skf_seed(1);
        const skf_tensor spent = skf_randn(shape), columns = skf_transpose(spent, 0, 1);
        const skf_tensor partial = skf_add(first, columns);
        targets[fusion] = skf_zeros(shape);
        const skf_tensor turned = skf_transpose(targets[fusion], 0, 1);
        skf_copy_(targets[fusion], skf_neg(base));
        sums[fusion] = skf_add(partial, turned);
        skf_drop(partial);
        skf_drop(columns);
        skf_drop(spent);
        computed(sums[fusion]);
    }
    ASSERT_CLOSE(targets[1], targets[0], 0);
    ASSERT_CLOSE(sums[1], sums[0], 0);
}

/* The gradient of the sum goes to a norm, whose kernel reads through it, and to a product, which is sure to need it. */
TEST_LOOP(a_norm_and_a_product_share_a_deferred_gradient, 2)
{
    skf_tensor grads[2][2];
    for (int fusion = 0; fusion < 2; fusion++) {
        skf_set_fusion(fusion);
        skf_seed(1);
        const skf_tensor x = skf_reorder(skf_randn(SKF_DIMS(2, 8, 12, 12), .dtype = SKF_F64), SKF_DIMS(0, 2, 3, 1));
        const skf_tensor weight = skf_randn(SKF_DIMS(8, 8, 1, 1), .dtype = SKF_F64, .requires_grad = true);
        skf_set_requires_grad(x, true);
        const skf_tensor product = skf_conv2d(x, weight);
        const skf_tensor y = (index ? skf_silu : skf_relu)(skf_add(product, skf_batch_norm(x)));
        skf_backward(skf_sum(skf_sin(y)));
        grads[fusion][0] = skf_grad(x);
        grads[fusion][1] = skf_grad(weight);
    }
    ASSERT_CLOSE(grads[1][0], grads[0][0], 1e-10);
    ASSERT_CLOSE(grads[1][1], grads[0][1], 1e-10);
}

static skf_tensor keep_gradient(skf_tensor grad, void *kept)
{
    *(skf_tensor *)kept = skf_keep(grad);
    return SKF_NONE;
}

/* Bits of `way`: an activation, a residual add, a dear activation, a hook, and a gradient that is the caller's own. */
static skf_tensor gradients_around_a_norm(skf_tensor x, skf_tensor skip, skf_tensor seed, int way)
{
    skf_tensor kept = SKF_NONE, y = skf_batch_norm(x);
    y = way & 2 ? skf_add(y, skip) : y;
    y = way & 1 ? (way & 4 ? skf_silu(y) : skf_relu(y)) : y;
    if (way & 8)
        skf_add_hook(y, keep_gradient, &kept);
    skf_backward(way & 16 ? y : skf_flip(y, SKF_DIMS(2)), .grad = seed);
    const skf_tensor all = skf_stack(
        (const skf_tensor[]){skf_grad(x), way & 2 ? skf_grad(skip) : seed, way & 8 ? kept : seed, seed}, 4, 0);
    if (way & 8)
        skf_drop(kept);
    return all;
}

/* The largest size is shared out among threads in many parts. */
TEST_LOOP(a_norm_writes_only_over_a_gradient_that_nothing_else_holds, 32)
{
    const int64_t side = index == 3 ? 160 : 9;
    skf_tensor results[2];
    for (int fused = 0; fused < 2; fused++) {
        skf_set_fusion(fused);
        skf_seed(5);
        skf_tensor made[3];
        for (int i = 0; i < 3; i++)
            made[i] = skf_clone(skf_reorder(skf_randn(SKF_DIMS(3, 24, side, side)), SKF_DIMS(0, 2, 3, 1)));
        const skf_tensor seed = skf_mul(made[2], skf_scalar(1)), held = skf_detach(seed);
        skf_set_requires_grad(made[0], true);
        skf_set_requires_grad(made[1], true);
        results[fused] = gradients_around_a_norm(made[0], made[1], seed, index);
        ASSERT_CLOSE(held, made[2], 0);
    }
    ASSERT_CLOSE(results[1], results[0], 1e-5);
}

/* The runner lowers the size from which programs start. This puts the library's own back. */
TEST_LOOP(the_host_starts_a_program_only_where_it_pays, 2)
{
    skf__host_program_elements = SKF__HOST_PROGRAM_ELEMENTS;
    skf_set_fusion(true);
    const skf_tensor x = skf_full(SKF_DIMS(SKF__HOST_PROGRAM_ELEMENTS - 1 + index), 3);
    int64_t mark = skf_counter(SKF_KERNELS);
    const skf_tensor y = computed(skf_neg(skf_add(skf_mul(x, x), x)));
    ck_assert_int_eq(kernels_since(&mark), index ? 1 : 3);
    ASSERT_CLOSE(y, skf_full(skf_shape(x), -12), 0);
}
