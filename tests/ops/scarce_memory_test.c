/* Ops that need workspaces or lists of their own, while the host allocator fails. */
#include "tests/ops/inputs.h"
#include "tests/scarce.h"

/* Fails one allocation after its scope is open: handles made without one would outlive the call. */
static double mixed_program(int64_t failing)
{
    enum { PARTS = 70 };
    SKF_SCOPED;
    fail_allocation_after(failing);
    float data[3] = {1, 2, 3};
    skf_tensor parts[PARTS];
    skf_seed(1);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 3, PARTS, 40), .requires_grad = true);
    skf_split(x, 2, NULL, parts, PARTS);
    skf_tensor y = skf_upsample(skf_cat(parts, PARTS, 2), .scale = 2, .mode = SKF_UPSAMPLE_LINEAR);
    y = skf_dropout(skf_pad(y, SKF_DIMS(1, 0, 1, 1), SKF_DIMS(0, 0, 1, 1), .border = SKF_BORDER_REFLECT), 0.5);
    const skf_tensor loss =
        skf_cross_entropy(y, skf_randint(SKF_DIMS(3, 2 * PARTS + 2, 82), 0, 3), .weight = skf_wrap(data, SKF_DIMS(3)));
    const skf_tensor shuffled = skf_index_select(skf_flatten(x, 0, -1), 0, skf_randperm(3000));
    const skf_tensor total = skf_add(skf_add(loss, skf_std(skf_topk(shuffled, 1000, 0))), skf_max(y));
    return skf_item(skf_vector_norm(skf_gradient(total, x)));
}

TEST(each_failed_allocation_is_an_error_or_harmless)
{
    const double expected = mixed_program(INT64_MAX);
    ck_assert(!allocation_failed());
    ASSERT_OK();
    const int64_t live = skf_counter(SKF_LIVE_BYTES);
    int errors = 0;
    for (int64_t failing = 0; failing == 0 || allocation_failed(); failing++) {
        const double result = mixed_program(failing);
        ck_assert(skf_error() == SKF_ENOMEM || (skf_error() == SKF_OK && result == expected));
        errors += skf_error() == SKF_ENOMEM;
        skf_error_clear();
        ck_assert_int_eq(skf_counter(SKF_LIVE_BYTES), live);
    }
    ck_assert_int_gt(errors, 3);
}
