/* Deferred work holds no more memory than running it at once would. */
#include "tests/test.h"

enum { ROWS = 512, WIDTH = 512, ROUNDS = 40 };

static skf_tensor fresh(void)
{
    return skf_rand(SKF_DIMS(ROWS, WIDTH));
}

static double total_of(skf_tensor t)
{
    return skf_item(skf_mean(t));
}

static skf_tensor plus_fresh(skf_tensor sum)
{
    SKF_SCOPED;
    return skf_escape(skf_add(sum, fresh()));
}

static double escaping_sums(void)
{
    skf_tensor sum = fresh();
    for (int i = 0; i < ROUNDS; i++) {
        const skf_tensor next = plus_fresh(sum);
        skf_drop(sum);
        sum = next;
    }
    return total_of(sum);
}

static double dropped_terms(void)
{
    skf_tensor sum = fresh();
    for (int i = 0; i < ROUNDS; i++) {
        const skf_tensor term = fresh(), next = skf_add(sum, term);
        skf_drop(term);
        skf_drop(sum);
        sum = next;
    }
    return total_of(sum);
}

static double writes_in_scopes(void)
{
    const skf_tensor sum = fresh();
    for (int i = 0; i < ROUNDS; i++) {
        SKF_SCOPED;
        skf_add_(sum, fresh());
    }
    return total_of(sum);
}

static double writes_of_dropped_terms(void)
{
    const skf_tensor sum = fresh();
    for (int i = 0; i < ROUNDS; i++) {
        const skf_tensor term = fresh();
        skf_add_(sum, term);
        skf_drop(term);
    }
    return total_of(sum);
}

static double assigned_sums(void)
{
    skf_tensor sum = skf_keep(fresh());
    for (int i = 0; i < ROUNDS; i++) {
        SKF_SCOPED;
        skf_assign(&sum, skf_add(sum, fresh()));
    }
    const double total = total_of(sum);
    skf_drop(sum);
    return total;
}

static double list_of(skf_tensor (*make)(void))
{
    skf_tensor items[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        SKF_SCOPED;
        items[i] = skf_escape(make());
    }
    double total = 0;
    for (int i = 0; i < ROUNDS; i++) {
        SKF_SCOPED;
        total += skf_item(skf_max(items[i]));
    }
    return total;
}

static skf_tensor loss(void)
{
    return skf_mean(skf_square(fresh()));
}

static double list_of_reductions(void)
{
    return list_of(loss);
}

static skf_tensor mask(void)
{
    return skf_gt(fresh(), skf_scalar(0.5));
}

static double list_of_masks(void)
{
    return list_of(mask);
}

static skf_tensor product_of_three(void)
{
    const skf_tensor a = fresh(), b = fresh(), c = fresh();
    return skf_mul(skf_mul(a, b), c);
}

static double list_of_products(void)
{
    return list_of(product_of_three);
}

static skf_tensor scaled_corner(void)
{
    return skf_mul(skf_narrow(fresh(), 0, 0, ROWS / 4), skf_scalar(2));
}

static double list_of_corners(void)
{
    return list_of(scaled_corner);
}

/* As a decoder's cache is: read whole, and written a row at a time. */
static double rows_written_after_reads(void)
{
    const skf_tensor cache = fresh(), row = skf_ones(SKF_DIMS(WIDTH));
    double total = 0;
    for (int i = 0; i < ROUNDS; i++) {
        SKF_SCOPED;
        total += total_of(skf_mul(cache, row));
        skf_copy_(skf_select(cache, 0, i), row);
    }
    return total;
}

enum { LAYERS = 4 };

static skf_tensor block(skf_tensor x, skf_tensor weight)
{
    SKF_SCOPED;
    const skf_tensor power = skf_mean(skf_square(x), .axes = SKF_DIMS(-1), .keepdim = true);
    const skf_tensor h = skf_linear(skf_mul(x, skf_rsqrt(skf_add(power, skf_scalar(1e-5)))), weight, SKF_NONE);
    return skf_escape(skf_add(x, skf_mul(h, skf_sigmoid(h))));
}

static double run_steps(bool trains)
{
    skf_tensor weights[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        weights[i] = skf_randn(SKF_DIMS(WIDTH / 4, WIDTH / 4));
        skf_set_requires_grad(weights[i], trains);
    }
    double total = 0;
    for (int step = 0; step < 3; step++) {
        SKF_SCOPED;
        skf_tensor x = skf_rand(SKF_DIMS(4 * ROWS, WIDTH / 4));
        for (int i = 0; i < LAYERS; i++) {
            const skf_tensor next = block(x, weights[i]);
            skf_drop(x);
            x = next;
        }
        const skf_tensor cost = skf_mean(skf_square(x));
        if (trains)
            skf_backward(cost);
        skf_set_grad(false);
        for (int i = 0; i < LAYERS && trains; i++) {
            skf_sub_(weights[i], skf_mul(skf_grad(weights[i]), skf_scalar(1e-3)));
            skf_clear_grad(weights[i]);
        }
        total += skf_item(cost);
    }
    return total;
}

static double training_steps(void)
{
    return run_steps(true);
}

static double inference_steps(void)
{
    return run_steps(false);
}

static double long_chain(void)
{
    skf_tensor y = fresh();
    for (int i = 0; i < 10 * ROUNDS; i++) {
        const skf_tensor next = skf_abs(y);
        skf_drop(y);
        y = next;
    }
    return total_of(y);
}

static double (*const workloads[])(void) = {
    escaping_sums,   dropped_terms,      writes_in_scopes, writes_of_dropped_terms,  assigned_sums,
    list_of_masks,   list_of_reductions, list_of_products, rows_written_after_reads, list_of_corners,
    inference_steps, training_steps,     long_chain};

static int64_t peak_of(int which, bool fusion, double *result)
{
    SKF_SCOPED;
    skf_set_fusion(fusion);
    skf_seed(1);
    skf_reset_peak_bytes();
    const int64_t live = skf_counter(SKF_LIVE_BYTES);
    *result = workloads[which]();
    return skf_counter(SKF_PEAK_BYTES) - live;
}

TEST_LOOP(the_peak_is_no_higher_with_fusion, sizeof workloads / sizeof *workloads)
{
    /* A program's tiles, for each worker. */
    const int64_t workspace = ROWS * WIDTH * (int64_t)sizeof(float) / 4;
    double plain_result, fused_result;
    const int64_t plain = peak_of(index, false, &plain_result), fused = peak_of(index, true, &fused_result);
    ck_assert_double_eq_tol(fused_result, plain_result, 1e-4 * plain_result);
    ck_assert_msg(fused <= plain + workspace, "workload %d peaks at %lld bytes, and at %lld without fusion", index,
                  (long long)fused, (long long)plain);
}
