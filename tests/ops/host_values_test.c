/* Numbers that come from C and go back to it: scalars, arrays of each C type, and values that do not fit. */
#include "tests/test.h"

static skf_tensor bytes(void)
{
    return skf_from(((const uint8_t[]){0, 200}), SKF_DIMS(2), .dtype = SKF_U8);
}

#define LONGS(...) \
    skf_from(((const int64_t[]){__VA_ARGS__}), SKF_DIMS(sizeof((int64_t[]){__VA_ARGS__}) / 8), .dtype = SKF_I64)

TEST(a_real_scalar_makes_integers_real_even_if_it_is_whole)
{
    ASSERT_VALUES(skf_div(skf_sub(bytes(), skf_scalar(128.0)), skf_scalar(128.0)), -1, 72 / 128.0);
    ASSERT_VALUES(skf_mul(bytes(), skf_scalar(2.0)), 0, 400);
    ASSERT_VALUES(skf_mul(bytes(), skf_scalar(2.0F)), 0, 400);
    ASSERT_VALUES(skf_pow(skf_scalar(2.0), skf_neg(LONGS(1, 2))), 0.5, 0.25);
    skf_add_(bytes(), skf_scalar(1.0));
    ASSERT_ERROR(SKF_EDTYPE, "cannot hold");
}

TEST(an_integer_scalar_keeps_integers_integer_and_is_exact)
{
    const skf_tensor scalars[] = {skf_scalar(1),          skf_scalar(1U),   skf_scalar((size_t)1), skf_scalar(1LL),
                                  skf_scalar((uint8_t)1), skf_scalar(true), skf_scalar(SKF_F32)};
    for (size_t i = 0; i < sizeof scalars / sizeof *scalars; i++) {
        ck_assert_int_eq(skf_dtype_of(skf_add(bytes(), scalars[i])), SKF_U8);
        ck_assert_int_eq(skf_dtype_of(scalars[i]), SKF_F32);
    }
    int64_t read[2] = {0};
    skf_read(skf_add(LONGS(0, -2), skf_scalar(INT64_MAX)), read, sizeof read);
    ck_assert(read[0] == INT64_MAX && read[1] == INT64_MAX - 2);
    const skf_tensor target = LONGS(0, 0);
    skf_copy_(target, skf_scalar((INT64_C(1) << 53) + 1));
    skf_read(target, read, sizeof read);
    ck_assert(read[1] == (INT64_C(1) << 53) + 1);
    ASSERT_VALUES(skf_mul(skf_ones(SKF_DIMS(1)), skf_scalar(UINT64_C(1) << 63)), 0x1p63);
}

TEST(integers_are_compared_with_a_real_scalar_without_rounding)
{
    ASSERT_VALUES(skf_eq(LONGS(16777216, 16777217), skf_scalar(16777217.0)), 0, 1);
    ASSERT_VALUES(skf_lt(skf_scalar(16777216.5), LONGS(16777216, 16777217)), 0, 1);
}

TEST(from_takes_the_values_of_a_typed_pointer)
{
    static const double cube[2][1][2] = {{{1, 2}}, {{3, 4}}};
    int32_t rows[2][2] = {{1, 2}, {3, 4}};
    const skf_tensor made[] = {
        skf_from(((double[]){1, 2, 3, 4}), SKF_DIMS(4)),
        skf_from(cube, SKF_DIMS(4)),
        skf_from(&cube, SKF_DIMS(4), .dtype = SKF_BF16),
        skf_from(rows, SKF_DIMS(4), .dtype = SKF_I64),
        skf_from(((const long long[]){1, 2, 3, 4}), SKF_DIMS(4), .dtype = SKF_U8),
        skf_from(((size_t[]){1, 2, 3, 4}), SKF_DIMS(4), .requires_grad = true),
        skf_from(SKF_FLOATS(1, 2, 3, 4), skf_shape(skf_from(rows, SKF_DIMS(4))), .dtype = SKF_F64)};
    for (size_t i = 0; i < sizeof made / sizeof *made; i++)
        ASSERT_VALUES(made[i], 1, 2, 3, 4);
    ck_assert_int_eq(skf_dtype_of(made[0]), SKF_F32);
    ck_assert(skf_requires_grad(made[5]));
    ASSERT_VALUES(skf_from(SKF_FLOATS(0, 0.5F, 256), SKF_DIMS(3), .dtype = SKF_BOOL), 0, 1, 1);
}

TEST(void_and_narrow_pointers_are_raw_storage)
{
    const uint32_t one = 0x3f800000;
    ASSERT_VALUES(skf_from((const void *)&one, SKF_DIMS(1)), 1);
    ASSERT_VALUES(skf_from((const char *)&one, SKF_DIMS(1)), 1);
    uint16_t half = 0x3c00;
    ASSERT_VALUES(skf_from(&half, SKF_DIMS(1), .dtype = SKF_F16), 1);
    skf_read(skf_ones(SKF_DIMS(1), .dtype = SKF_BF16), &half, sizeof half);
    ck_assert_uint_eq(half, 0x3f80);
}

TEST(read_converts_to_the_type_of_the_buffer)
{
    const skf_tensor t = skf_transpose(skf_from(SKF_FLOATS(1, 2, 3, 4), SKF_DIMS(2, 2), .dtype = SKF_BF16), 0, 1);
    double reals[2][2] = {{0}};
    int32_t integers[4] = {0};
    skf_read(t, reals, sizeof reals);
    skf_read(skf_to(t, .dtype = SKF_F32), integers, sizeof integers);
    ck_assert(reals[0][1] == 3 && reals[1][0] == 2 && integers[1] == 3 && integers[3] == 4);
    skf_read(t, integers, 4 * sizeof(uint16_t));
    ASSERT_ERROR(SKF_EINVAL, "has 16 bytes as i32, but the buffer has 8");
    unsigned counts[4] = {7};
    skf_read(skf_neg(t), counts, sizeof counts);
    ASSERT_ERROR(SKF_EDTYPE, "does not fit");
    ck_assert_uint_eq(counts[0], 7);
}

TEST(wrap_takes_its_dtype_from_the_pointer)
{
    SKF_SCOPED;
    double reals[] = {1, 2, 3};
    ASSERT_VALUES(skf_wrap(reals, SKF_DIMS(3)), 1, 2, 3);
    skf_wrap(reals, SKF_DIMS(3), .dtype = SKF_F32);
    ASSERT_ERROR(SKF_EDTYPE, "holds f64, but .dtype is f32");
}

TEST(a_value_that_does_not_fit_is_refused)
{
    const skf_tensor all = skf_ones(SKF_DIMS(2), .dtype = SKF_BOOL), kept = bytes();
#define ASSERT_MISFIT(call, text) \
    call;                         \
    ASSERT_ERROR(SKF_EDTYPE, text)
    ASSERT_MISFIT(skf_from(SKF_FLOATS(1, 1e5F), SKF_DIMS(2), .dtype = SKF_F16), "100000 does not fit in f16");
    ASSERT_MISFIT(skf_from(((double[]){1e300}), SKF_DIMS(1)), "does not fit in f32");
    ASSERT_MISFIT(skf_from(SKF_FLOATS(NAN), SKF_DIMS(1), .dtype = SKF_I64), "does not fit in i64");
    ASSERT_MISFIT(skf_from(((int64_t[]){16777217}), SKF_DIMS(1)), "f32 would round 16777217");
    ASSERT_VALUES(skf_from(((unsigned[]){UINT32_MAX}), SKF_DIMS(1), .dtype = SKF_I64), UINT32_MAX);
    ASSERT_MISFIT(skf_from(((unsigned[]){UINT32_MAX}), SKF_DIMS(1), .dtype = SKF_I32), "does not fit");
    ASSERT_MISFIT(skf_from(((uint64_t[]){UINT64_MAX}), SKF_DIMS(1), .dtype = SKF_I64), "does not fit");
    ASSERT_MISFIT(skf_read(skf_full(SKF_DIMS(1), -1, .dtype = SKF_I32), &(uint32_t){0}, 4), "does not fit");
    ASSERT_MISFIT(skf_full(SKF_DIMS(1), 1e5, .dtype = SKF_F16), "does not fit in f16");
    ASSERT_MISFIT(skf_full_like(kept, -1), "-1 does not fit in u8");
    ASSERT_MISFIT(skf_fill_(kept, 256), "256 does not fit in u8");
    ASSERT_MISFIT(skf_masked_fill(kept, all, -100), "-100 does not fit in u8");
    ASSERT_MISFIT(skf_where(all, skf_scalar(-100), kept), "-100 does not fit in u8");
    ASSERT_MISFIT(skf_pad(kept, SKF_DIMS(1), SKF_DIMS(1), .value = -100), "-100 does not fit in u8");
    ASSERT_VALUES(kept, 0, 200);
    ASSERT_VALUES(skf_from(SKF_FLOATS(65504, -INFINITY), SKF_DIMS(2), .dtype = SKF_F16), 65504, -INFINITY);
}

TEST_LOOP(an_integer_divided_by_zero_is_an_error, 2)
{
    const int64_t count = index ? 100000 : 3;
    const skf_tensor x = skf_arange(0, (double)count, 1, .dtype = index ? SKF_I32 : SKF_I64);
    skf_floor_divide(x, skf_scalar(0));
    ASSERT_ERROR(SKF_EINVAL, "floor_divide: an integer is divided by zero");
    skf_remainder(x, skf_flip(x, SKF_DIMS(0)));
    ASSERT_ERROR(SKF_EINVAL, "remainder: an integer is divided by zero");
    skf_pow(x, skf_scalar(-1));
    ASSERT_ERROR(SKF_EINVAL, "pow: an integer is divided by zero");
    ASSERT_VALUES(skf_floor_divide(LONGS(1, -1), skf_scalar(0.0)), INFINITY, -INFINITY);
}
