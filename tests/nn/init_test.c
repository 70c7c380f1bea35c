/* Initializers, by the moments and bounds of what they write. */
#include "tests/test.h"

/* A leaf with a fan-in of 200 and a fan-out of 800. */
static skf_tensor weight(void)
{
    return skf_zeros(SKF_DIMS(200, 50, 2, 2), .requires_grad = true);
}

static void assert_spread(skf_tensor t, double std, bool uniform)
{
    ck_assert_double_eq_tol(skf_item(skf_std(t)), std, 0.02 * std);
    ck_assert_double_eq_tol(skf_item(skf_mean(t)), 0, 0.02 * std);
    const double largest = skf_item(skf_max(skf_abs(t))) / std;
    ck_assert(uniform ? fabs(largest - sqrt(3)) < 1e-3 : largest > 3);
}

TEST(scaled_initializers_follow_the_fans)
{
    const skf_tensor t = weight();
    skf_init_kaiming_uniform_(t);
    assert_spread(t, 0.1, true);
    skf_init_kaiming_normal_(t, .fan_out = true);
    assert_spread(t, 0.05, false);
    skf_init_xavier_uniform_(t, .gain = 3);
    assert_spread(t, 3 / sqrt(500), true);
    skf_init_xavier_normal_(t);
    assert_spread(t, 1 / sqrt(500), false);
}

TEST(plain_initializers_write_leaves_and_leave_the_modes_alone)
{
    const skf_tensor t = weight();
    skf_init_uniform_(t, -3, 3);
    assert_spread(t, sqrt(3), true);
    skf_init_normal_(t, 0, 2);
    assert_spread(t, 2, false);
    skf_init_constant_(t, 5);
    ASSERT_VALUES(skf_min(t), 5);
    ck_assert(skf_requires_grad(skf_mul(t, t)));
}

TEST(a_truncated_normal_has_the_moments_of_its_interval)
{
    const skf_tensor t = weight();
    skf_init_truncated_normal_(t, 0, 1, -2, 2);
    ck_assert_double_le(skf_item(skf_max(skf_abs(t))), 2);
    ASSERT_NEAR(skf_var(t), 0.01, 1 - 4 * exp(-2) / sqrt(2 * M_PI) / erf(M_SQRT2));
    skf_init_truncated_normal_(t, 1, 2, 21, INFINITY); /* ten deviations out */
    ASSERT_NEAR(skf_mean(t), 2e-4, 1 + 2 * exp(-50) / sqrt(2 * M_PI) / (erfc(10 * M_SQRT1_2) / 2));
}

TEST(orthogonal_makes_the_shorter_side_orthonormal)
{
    const skf_tensor wide = skf_zeros(SKF_DIMS(3, 2, 4)), tall = skf_zeros(SKF_DIMS(7, 3));
    skf_init_orthogonal_(wide, .gain = 2);
    skf_init_orthogonal_(tall);
    const skf_tensor rows = skf_flatten(wide, 1, 2);
    ASSERT_NEAR(skf_matmul(rows, skf_transpose(rows, 0, 1)), 1e-6, 4, 0, 0, 0, 4, 0, 0, 0, 4);
    ASSERT_CLOSE(skf_matmul(skf_transpose(tall, 0, 1), tall), skf_eye(3, 3), 1e-6);
}

TEST(initializers_refuse_what_they_cannot_fill)
{
    skf_init_kaiming_normal_(skf_zeros(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "two axes or more");
    skf_init_normal_(skf_zeros(SKF_DIMS(3), .dtype = SKF_I32), 0, 1);
    ASSERT_ERROR(SKF_EDTYPE, "i32");
    skf_init_truncated_normal_(weight(), 0, 1, 2, -2);
    ASSERT_ERROR(SKF_EINVAL, "low < high");
    skf_init_orthogonal_(weight(), .gain = NAN);
    ASSERT_ERROR(SKF_EINVAL, "gain");
}
