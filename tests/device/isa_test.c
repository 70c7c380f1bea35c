/* What each instruction set does in its own way: being chosen, loading, f32 maths, and 16-bit conversions. */
#include "core/dtype.h"
#include "core/observe/profile.h"
#include "device/cpu/conv/geometry.h"
#include "device/cpu/runtime/cpu.h"
#include "device/device.h"
#include "device/kernels/int8.h"
#include "tests/numbers.h"

#include <float.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef bool map_kernel(skf__device *device, const skf__map_args *args);
map_kernel SKF__COPIES(map);

static const char *int8_kernel(skf__notes *notes)
{
    int8_t ones[4 + SKF__INT8_SLACK] = {1, 1, 1, 1};
    float sum = 0;
    skf__kept_weights kept = {0};
    const skf__conv_args conv = {.dtype = SKF_I8,
                                 .pass = SKF__CONV_FORWARD,
                                 .channels_last = true,
                                 .batch = 1,
                                 .groups = 1,
                                 .in_channels = 4,
                                 .out_channels = 1,
                                 .window = skf__pointwise_window(1),
                                 .x = ones,
                                 .w = ones};
    *skf__forced_conv_algorithm() = SKF__CONV_GEMM;
    skf__self()->kernel_notes = notes;
    ck_assert(skf__cpu_int8(skf__cpu(), &(skf__int8_args){conv, &kept, 1, &(float){1}, .step_count = 1,
                                                          .result = {&sum, 0}, .seen = &(uint32_t){0}}));
    skf__self()->kernel_notes = NULL;
    skf__kept_weights_clear(&kept);
    ck_assert(sum == 4);
    return notes->text;
}

/* A run that is meant for one instruction set names it in EXPECTED_ISA. */
TEST(the_kernels_are_those_of_the_chosen_instruction_set)
{
    static const struct {
        const char *name, *int8_kernel;
        size_t copy;
    } sets[] = {[SKF__ISA_BASELINE] = {"baseline", "floats", 0},
                [SKF__ISA_AVX2] = {"avx2", "pairs", 1},
                [SKF__ISA_AVX512] = {"avx512", "pairs", 2},
                [SKF__ISA_NEON] = {"neon", "floats", 0},
                [SKF__ISA_DOTPROD] = {"dotprod", "quads", 0}};
    const skf__isa isa = skf__cpu_isa();
    if (getenv("EXPECTED_ISA"))
        ck_assert_str_eq(sets[isa].name, getenv("EXPECTED_ISA"));
    map_kernel *const copies[] = {SKF__COPIES(map)};
    ck_assert(skf__cpu()->backend->map == copies[sets[isa].copy]);
    ck_assert_str_eq(int8_kernel(&(skf__notes){0}), sets[isa].int8_kernel);
}

/* Sanitizers do not see the loads of assembly, so here a page that may not be touched follows each operand. */
TEST(a_product_touches_nothing_past_its_operands)
{
    const int64_t page = sysconf(_SC_PAGESIZE), floats = page / 4;
    float *pages = mmap(NULL, (size_t)(6 * page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *ends[3];
    ck_assert(pages != MAP_FAILED);
    for (int64_t i = 0; i < 6 * floats; i++)
        pages[i] = 1;
    for (int32_t i = 0; i < 3; i++) {
        ends[i] = pages + (2 * i + 1) * floats;
        ck_assert_int_eq(mprotect(ends[i], (size_t)page, PROT_NONE), 0);
    }
    for (int64_t depth = 1; depth <= 13; depth++)
        for (int32_t form = 0; form < 16; form++) {
            const int64_t rows = 12, columns = 64 - form / 4;
            const skf__matmul_args args = {.dtype = SKF_F32,
                                           .rows = rows,
                                           .columns = columns,
                                           .depth = depth,
                                           .a = {ends[0] - rows * depth, form & 1, form & 1 ? rows : depth},
                                           .b = {ends[1] - depth * columns, form & 2, form & 2 ? depth : columns},
                                           .out = ends[2] - rows * columns};
            ck_assert(SKF__RUN(skf__cpu(), matmul, &args));
            ck_assert(*(float *)args.out == depth && ends[2][-1] == depth);
        }
    munmap(pages, (size_t)(6 * page));
}

static const float landmarks[] = {
    0,     FLT_TRUE_MIN, FLT_MIN, 1e-20F, 0.5F,    0x1.fffffep-1F, 1,       0x1.000002p0F, 2,       3,        4,  10,
    87.9F, 88.5F,        89,      1000,   0x1p17F, 0x1p24F,        0x1p31F, 1e30F,         FLT_MAX, INFINITY, NAN};
enum { LANDMARKS = 2 * SKF__COUNT(landmarks), SAMPLES = 12001 };

static float landmark(int64_t index)
{
    return index % 2 ? -landmarks[index / 2] : landmarks[index / 2];
}

/* In units of the last place of f32. NaNs must agree, as must infinities and the signs of zeros. */
static double ulp_between(float value, double exact)
{
    const float rounded = (float)exact;
    if (isnan(exact) || isnan(value))
        return isnan(exact) && isnan(value) ? 0 : INFINITY;
    if (isinf(rounded) || exact == 0)
        return skf__float_bits(value) == skf__float_bits(rounded) ? 0 : INFINITY;
    return fabs(value - exact) / fmax(ldexp(FLT_EPSILON, ilogb(exact)), FLT_TRUE_MIN);
}

static skf_tensor elu(skf_tensor x)
{
    return skf_elu(x, 1);
}

static double exact_elu(double x)
{
    return x > 0 ? x : expm1(x);
}

static const struct {
    skf_tensor (*function)(skf_tensor);
    double (*exact)(double);
} functions[] = {{skf_log, log}, {skf_log2, log2}, {skf_log10, log10}, {skf_log1p, log1p}, {skf_expm1, expm1},
                 {skf_erf, erf}, {skf_sin, sin},   {skf_cos, cos},     {skf_tan, tan},     {elu, exact_elu}};

TEST_LOOP(f32_maths_is_within_4_ulp_of_the_c_library_everywhere, SKF__COUNT(functions))
{
    static float x[SAMPLES], y[SAMPLES];
    uint64_t state = 1;
    for (int64_t i = 0; i < SAMPLES; i++)
        x[i] = i < LANDMARKS ? landmark(i)
               : i % 4 == 0  ? skf__bits_float((uint32_t)draw_between(&state, 0, 0x1p32))
               : i % 4 == 1  ? (float)(draw_below(&state, 90000) * M_PI_2)
               : i % 4 == 2  ? (float)draw_between(&state, -90, 90)
                             : (float)draw_between(&state, -4, 4);
    ck_assert_int_eq(skf_read(functions[index].function(skf_from(x, SKF_DIMS(SAMPLES))), y, sizeof y), SKF_OK);
    for (int64_t i = 0; i < SAMPLES; i++)
        if (ulp_between(y[i], functions[index].exact(x[i])) > 4)
            ck_abort_msg("function %d of %a is %a, not %a", index, x[i], y[i], functions[index].exact(x[i]));
}

TEST(f32_powers_are_within_4_ulp_of_the_c_library_everywhere)
{
    static float base[SAMPLES], exponent[SAMPLES], y[SAMPLES];
    uint64_t state = 2;
    for (int64_t i = 0; i < SAMPLES; i++) {
        const bool marked = i < LANDMARKS * LANDMARKS;
        base[i] = marked ? landmark(i / LANDMARKS)
                         : (float)(i % 3 ? draw_between(&state, -3, 3) : exp(draw_between(&state, -88, 88)));
        /* Results cover the whole range, and go a little beyond it. */
        const double power = draw_between(&state, -110, 95) / log(fabs((double)base[i]));
        exponent[i] = marked ? landmark(i % LANDMARKS) : (float)(i % 2 ? power : round(power));
    }
    const skf_tensor result = skf_pow(skf_from(base, SKF_DIMS(SAMPLES)), skf_from(exponent, SKF_DIMS(SAMPLES)));
    ck_assert_int_eq(skf_read(result, y, sizeof y), SKF_OK);
    for (int64_t i = 0; i < SAMPLES; i++) {
        const double exact = pow((double)base[i], (double)exponent[i]);
        if (ulp_between(y[i], exact) > 4)
            ck_abort_msg("%a to the %a is %a, not %a", base[i], exponent[i], y[i], exact);
    }
}

TEST(whole_powers_and_their_logarithms_are_exact)
{
    const skf_tensor counts = skf_arange(0, 8, 1);
    ASSERT_VALUES(skf_pow(skf_full(SKF_DIMS(8), -3), counts), 1, -3, 9, -27, 81, -243, 729, -2187);
    if (SKF__IS_X86) /* where libmvec may round them */
        return;
    ASSERT_CLOSE(skf_log2(skf_from(SKF_FLOATS(1, 2, 4, 8, 16, 32, 64, 128), SKF_DIMS(8))), counts, 0);
    ASSERT_CLOSE(skf_log10(skf_from(SKF_FLOATS(1, 10, 100, 1e3F, 1e4F, 1e5F, 1e6F, 1e7F), SKF_DIMS(8))), counts, 0);
}

/* From the definition of the format, for a number without a sign. The code of infinity gives the next power of two. */
static double value_of_code(int32_t code, int32_t fraction_bits)
{
    const int32_t exponent = code >> fraction_bits, fraction = code % (1 << fraction_bits);
    const int32_t bias = (1 << (14 - fraction_bits)) - 1;
    return ldexp(fraction + (exponent ? 1 << fraction_bits : 0), (exponent ? exponent : 1) - bias - fraction_bits);
}

/* Each code has four numbers: its own, and those below, at and above the middle between it and the next. */
TEST_LOOP(every_16_bit_number_converts_exactly_and_ties_go_to_even, 2)
{
    const skf_dtype dtype = index ? SKF_BF16 : SKF_F16;
    const int32_t fraction_bits = index ? 7 : 10, finite = 0x8000 - (1 << fraction_bits);
    static float x[0x8000][4], back[0x8000][4];
    static uint16_t codes[0x8000][4];
    for (int32_t code = 0; code < finite; code++) {
        const double own = value_of_code(code, fraction_bits), sign = code % 3 ? 1 : -1;
        const float middle = (float)(sign * (own + value_of_code(code + 1, fraction_bits)) / 2);
        memcpy(
            x[code],
            (float[]){(float)(sign * own), nextafterf(middle, 0), middle, nextafterf(middle, (float)sign * INFINITY)},
            sizeof x[code]);
    }
    const skf_tensor low = skf_to(skf_from(&x[0][0], SKF_DIMS(finite, 4)), .dtype = dtype);
    ck_assert_int_eq(skf_read(low, codes, (size_t)finite * sizeof codes[0]), SKF_OK);
    ck_assert_int_eq(skf_read(skf_to(low, .dtype = SKF_F32), back, (size_t)finite * sizeof back[0]), SKF_OK);
    for (int32_t code = 0; code < finite; code++) {
        const int32_t own = code | (code % 3 ? 0 : 0x8000);
        if (codes[code][0] != own || codes[code][1] != own || codes[code][2] != own + code % 2 ||
            codes[code][3] != own + 1 || skf__float_bits(back[code][0]) != skf__float_bits(x[code][0]))
            ck_abort_msg("code %#x", (unsigned)own);
    }
    const float rare[] = {
        NAN, -NAN, skf__bits_float(0x7f800001), skf__bits_float(UINT32_MAX), INFINITY, -INFINITY, FLT_MAX, -FLT_MAX};
    ASSERT_VALUES(skf_to(skf_to(skf_from(rare, SKF_DIMS(8)), .dtype = dtype), .dtype = SKF_F32), NAN, NAN, NAN, NAN,
                  INFINITY, -INFINITY, INFINITY, -INFINITY);
}

/* Left to the processor, Arm would saturate these, and give 0 for a NaN. */
TEST(floats_that_no_integer_holds_convert_alike_on_every_processor)
{
    const skf_tensor x = skf_from(SKF_FLOATS(NAN, INFINITY, -INFINITY, 1e30F, -1e30F, -2.9F, 2.9F, 0), SKF_DIMS(8));
    ASSERT_VALUES(skf_to(x, .dtype = SKF_I64), -0x1p63, -0x1p63, -0x1p63, -0x1p63, -0x1p63, -2, 2, 0);
    ASSERT_VALUES(skf_to(x, .dtype = SKF_I32), 0, 0, 0, 0, 0, -2, 2, 0);
    ASSERT_VALUES(skf_to(x, .dtype = SKF_U8), 0, 0, 0, 0, 0, 254, 2, 0);
}
