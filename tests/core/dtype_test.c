/* Conversions between element types, and printing. */
#include "core/dtype.h"
#include "tests/test.h"

#include <stdio.h>
#include <unistd.h>

TEST(every_f16_is_its_formula_and_midpoints_round_to_even)
{
    for (uint16_t bits = 0; bits < 0x7c00; bits++) {
        const int exponent = bits >> 10, fraction = bits & 0x3ff;
        const float value = ldexpf((float)(fraction + (exponent ? 1024 : 0)), (exponent ? exponent : 1) - 25);
        const float middle = value + ldexpf(1, (exponent ? exponent : 1) - 26);
        if (skf__from_f16(bits) != value || skf__to_f16(-value) != (bits | 0x8000) ||
            skf__to_f16(middle) != bits + (bits & 1) || skf__to_f16(nextafterf(middle, 0)) != bits ||
            skf__to_f16(nextafterf(middle, INFINITY)) != bits + 1)
            ck_abort_msg("f16 %#x", bits);
    }
    ck_assert(isnan(skf__from_f16(skf__to_f16(NAN))) && isinf(skf__from_f16(skf__to_f16(1e9F))));
}

TEST(bf16_rounds_to_even_and_keeps_nan)
{
    const skf_tensor x = skf_from(SKF_FLOATS(257, 259, 257.5F, NAN, -INFINITY), SKF_DIMS(5));
    ASSERT_VALUES(skf_to(x, .dtype = SKF_BF16), 256, 260, 258, NAN, -INFINITY);
}

TEST(casts_truncate_wrap_and_test_for_zero)
{
    const skf_tensor x = skf_from(SKF_FLOATS(-1.9F, 0.5F, 0, 300), SKF_DIMS(4));
    ASSERT_VALUES(skf_to(x, .dtype = SKF_I32), -1, 0, 0, 300);
    ASSERT_VALUES(skf_to(x, .dtype = SKF_U8), 255, 0, 0, 44);
    ASSERT_VALUES(skf_to(x, .dtype = SKF_BOOL), 1, 1, 0, 1);
    const int64_t large = (INT64_C(1) << 60) + 1;
    int64_t back;
    skf_read(skf_add(skf_from(&large, SKF_DIMS(1), .dtype = SKF_I64), skf_scalar(1)), &back, sizeof back);
    ck_assert_int_eq(back, large + 1);
}

TEST(print_shows_logical_order_and_abridges)
{
    const int console = dup(STDOUT_FILENO);
    FILE *file = fopen(temp_path("out"), "w+");
    dup2(fileno(file), STDOUT_FILENO);
    skf_print(skf_transpose(skf_from(SKF_FLOATS(1, 2.5F, 3, 4), SKF_DIMS(2, 2), .requires_grad = true), 0, 1));
    skf_print(skf_arange(0, 2000, 1, .dtype = SKF_I64));
    skf_print(SKF_NONE);
    fflush(stdout);
    dup2(console, STDOUT_FILENO);
    char text[256] = "";
    rewind(file);
    ck_assert_uint_gt(fread(text, 1, sizeof text - 1, file), 0);
    fclose(file);
    ck_assert_str_eq(text, "tensor [2, 2] f32 on cpu, requires grad\n[[1, 3],\n [2.5, 4]]\n"
                           "tensor [2000] i64 on cpu\n[0, 1, 2, ..., 1997, 1998, 1999]\nnone\n");
}
