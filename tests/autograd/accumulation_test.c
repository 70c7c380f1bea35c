/* Many small 16-bit gradients add up to their sum, across passes and within one. */
#include "tests/test.h"

static const skf_dtype low_dtypes[] = {SKF_BF16, SKF_F16};
/* Past these, adding one more of a kind no longer changes a sum of that dtype. */
static const int term_counts[] = {512, 4096};

static void add_gradient(skf_tensor w, double value, bool create_graph)
{
    SKF_SCOPED;
    skf_backward(skf_sum(skf_mul(w, skf_scalar(value))), .create_graph = create_graph);
}

TEST_LOOP(gradients_of_many_passes_add_up, 2 * 2)
{
    const int count = term_counts[index % 2];
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor w = skf_module_add_parameter(m, "w", skf_full(SKF_DIMS(1), 2));
    skf_module_to(m, .dtype = low_dtypes[index % 2]);
    skf_optimizer *sgd = skf_sgd(m, 1);
    for (int step = 0; step < 2; step++) {
        skf_optimizer_zero_grad(sgd);
        for (int i = 0; i < count; i++)
            add_gradient(w, 1.0 / count, index / 2);
        ck_assert_int_eq(skf_dtype_of(skf_grad(w)), low_dtypes[index % 2]);
        ASSERT_VALUES(skf_grad(w), 1);
        skf_optimizer_step(sgd);
        ASSERT_VALUES(w, 1 - step);
    }
    skf_optimizer_free(sgd);
    skf_module_free(m);
}

TEST(a_write_to_part_of_a_gradient_leaves_the_rest_adding_up)
{
    const skf_tensor w = skf_ones(SKF_DIMS(2), .dtype = SKF_BF16, .requires_grad = true);
    for (int i = 0; i < 512; i++) {
        SKF_SCOPED;
        add_gradient(w, 1.0 / 512, false);
        skf_fill_(skf_select(skf_grad(w), 0, 1), 0);
    }
    add_gradient(w, 1, false);
    ASSERT_VALUES(skf_grad(w), 2, 1);
}

TEST(one_gradient_takes_no_wide_sum)
{
    const skf_tensor w = skf_ones(SKF_DIMS(1024), .dtype = SKF_BF16, .requires_grad = true);
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    for (int passes = 2; passes > 0; passes--) {
        skf_clear_grad(w);
        for (int i = 0; i < passes; i++)
            add_gradient(w, 1, false);
    }
    ck_assert_int_eq(skf_counter(SKF_LIVE_BYTES) - before, 2048);
}

enum { USES = 5 };

/* Each has the slope 1 by w[0][0], for w = [[0, 0, 0, 0]]. */
static skf_tensor use(skf_tensor w, int which)
{
    const skf_tensor first = skf_from(SKF_FLOATS(1, 0, 0, 0), SKF_DIMS(1, 4));
    const skf_tensor y = which == 0   ? w
                         : which == 1 ? skf_select(w, 1, 0)
                         : which == 2 ? skf_embedding(skf_zeros(SKF_DIMS(1), .dtype = SKF_I64), w)
                         : which == 3 ? skf_rms_norm(w, 1, .eps = 1)
                                      : skf_index_select(w, 0, skf_zeros(SKF_DIMS(1), .dtype = SKF_I64));
    return skf_sum(skf_mul(skf_to(y, .dtype = SKF_F32), first));
}

TEST_LOOP(a_value_with_many_uses_gets_all_their_gradients, 2 * 3 * USES)
{
    const int count = term_counts[index % 2], way = index / 2 % 3;
    const skf_tensor w = skf_zeros(SKF_DIMS(1, 4), .dtype = low_dtypes[index % 2], .requires_grad = true);
    const skf_tensor value = way == 1 ? skf_clone(w) : w;
    skf_tensor total = use(value, index / 6);
    for (int i = 1; i < count; i++)
        total = skf_add(total, use(value, index / 6));
    ASSERT_VALUES(skf_gradient(total, w, .create_graph = way == 2), count, 0, 0, 0);
}

TEST_LOOP(one_op_that_repeats_a_value_sums_all_its_gradients, 5)
{
    enum { COUNT = 1024 };
    const skf_tensor w = skf_ones(SKF_DIMS(1, 1), .dtype = SKF_BF16, .requires_grad = true);
    skf_tensor copies[COUNT];
    for (int i = 0; i < COUNT; i++)
        copies[i] = w;
    if (index == 0)
        skf_backward_many(copies, COUNT);
    else
        skf_backward(skf_sum(index == 1   ? skf_cat(copies, COUNT, 0)
                             : index == 2 ? skf_expand(w, SKF_DIMS(COUNT, 1))
                             : index == 3 ? skf_tile(w, SKF_DIMS(COUNT, 1))
                                          : skf_embedding(skf_zeros(SKF_DIMS(COUNT), .dtype = SKF_I64), w)));
    ASSERT_VALUES(skf_grad(w), COUNT);
}

TEST_LOOP(a_weight_with_many_uses_under_autocast_gets_all_their_gradients, 2)
{
    const skf_tensor w = skf_ones(SKF_DIMS(1, 1), .requires_grad = true), x = skf_ones(SKF_DIMS(1, 1));
    skf_autocast(.dtype = SKF_BF16, .level = index ? SKF_AMP_O2 : SKF_AMP_O1);
    skf_tensor total = skf_zeros(SKF_DIMS(1, 1));
    for (int i = 0; i < 1024; i++)
        total = skf_add(total, skf_matmul(x, w));
    ASSERT_VALUES(skf_gradient(total, w), 1024);
}
