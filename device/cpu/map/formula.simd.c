/* Expands every formula into a loop over dense runs, for each compute type. */
#include "device/cpu/arch/vector_math.h"
#include "device/cpu/arch/vectors.h"
#include "device/kernels/formulas.h"

#include <tgmath.h>

/* Within 2 ulp: twice the series of atanh(s), where s = x / (2 + x) is at most a third. */
SKF__INLINE float log1p_of_fraction(float x)
{
    const float s = x / (2 + x), t = s * s;
    const float tail =
        2.0F / 3 +
        t * (2.0F / 5 + t * (2.0F / 7 + t * (2.0F / 9 + t * (2.0F / 11 + t * (2.0F / 13 + t * (2.0F / 15))))));
    return x - s * (x - t * tail);
}

#undef SKF__LOG1P_OF_FRACTION
#define SKF__LOG1P_OF_FRACTION(x) _Generic((T)0, float : log1p_of_fraction((float)(x)), default : (log1p)((double)(x)))
#undef exp
#undef tanh
#undef erfc
#define exp(x) _Generic((T)0, float : skf__expf((float)(x)), default : (exp)((double)(x)))
#define erfc(x) _Generic((T)0, float : skf__erfcf((float)(x)), default : (erfc)((double)(x)))
#define tanh(x) _Generic((T)0, float : skf__tanhf((float)(x)), default : (tanh)((double)(x)))

#define DEFINE_LOOP(function, Type, inputs, expression, attributes)                                            \
    static attributes void function(Type *out, const Type *as, const Type *bs, const Type *cs, Type p, Type q, \
                                    int64_t count)                                                             \
    {                                                                                                          \
        typedef Type T;                                                                                        \
        (void)p, (void)q;                                                                                      \
        SKF__INDEPENDENT for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                                      \
            const T a = as[i], b = (inputs) > 1 ? bs[i] : 0, c = (inputs) > 2 ? cs[i] : 0;                     \
            (void)a, (void)b, (void)c;                                                                         \
            out[i] = (expression);                                                                             \
        }                                                                                                      \
    }

/* f32 runs are whole registers, and saying so leaves out the loop's scalar end. */
#define F32_LOOP(name, inputs, expression)                                                               \
    DEFINE_LOOP(any_f32_##name, float, inputs, expression, inline __attribute__((always_inline)))        \
    static void f32_##name(float *out, const float *a, const float *b, const float *c, float p, float q, \
                           int64_t count)                                                                \
    {                                                                                                    \
        any_f32_##name(out, a, b, c, p, q, count & -(int64_t)SKF__LANES);                                \
    }
#define F64_LOOP(name, inputs, expression) DEFINE_LOOP(f64_##name, double, inputs, expression, )
#define I64_LOOP(name, inputs, expression) DEFINE_LOOP(i64_##name, int64_t, inputs, expression, )
/* NOLINTBEGIN(misc-redundant-expression, bugprone-branch-clone): a != a finds NaN, and some rows are constant */
SKF__FLOAT_FORMULAS(F32_LOOP)
SKF__FLOAT_FORMULAS(F64_LOOP)
SKF__INTEGER_FORMULAS(I64_LOOP)
/* NOLINTEND(misc-redundant-expression, bugprone-branch-clone) */

#define LOOPS(T) void (*const T##_loops[SKF__FORMULA_COUNT])(T *, const T *, const T *, const T *, T, T, int64_t)
#define F32_ROW(name, inputs, expression) [SKF__FORMULA_##name] = f32_##name,
#define F64_ROW(name, inputs, expression) [SKF__FORMULA_##name] = f64_##name,
#define I64_ROW(name, inputs, expression) [SKF__FORMULA_##name] = i64_##name,
static LOOPS(float) = {SKF__FLOAT_FORMULAS(F32_ROW)};
static LOOPS(double) = {SKF__FLOAT_FORMULAS(F64_ROW)};
static LOOPS(int64_t) = {SKF__INTEGER_FORMULAS(I64_ROW)};

#define REGISTER_CASE(name, inputs, expression)                                              \
    case SKF__FORMULA_##name:                                                                \
        for (int64_t i = 0; i + SKF__LANES <= count; i += SKF__LANES) {                      \
            const skf__floats a = skf__get(as + i), b = (inputs) > 1 ? skf__get(bs + i) : a; \
            (void)b;                                                                         \
            skf__put(out + i, expression);                                                   \
        }                                                                                    \
        break;

static void f32_registers(int32_t formula, float *out, const float *as, const float *bs, const float *cs, float p,
                          float q, int64_t count)
{
    switch (formula) {
        SKF__REGISTER_FORMULAS(REGISTER_CASE)
    default:
        float_loops[formula](out, as, bs, cs, p, q, count);
    }
}

/* The last few elements go through a padded register, so that a result never depends on its place in the run. */
static void f32_end(int32_t formula, float *out, const float *const inputs[3], float p, float q, int64_t first,
                    int64_t count)
{
    float padded[3][SKF__LANES] = {{0}}, result[SKF__LANES];
    for (int32_t k = 0; k < skf__formula_inputs(formula); k++)
        for (int64_t i = 0; i < SKF__LANES; i++)
            padded[k][i] = inputs[k][first + (i < count ? i : 0)];
    f32_registers(formula, result, padded[0], padded[1], padded[2], p, q, SKF__LANES);
    memcpy(out + first, result, (size_t)count * sizeof(float));
}

void SKF__SIMD(formula)(int32_t formula, skf_dtype compute, void *out, const void *a, const void *b, const void *c,
                        double p, double q, int64_t count)
{
    if (compute == SKF_F32) {
        f32_registers(formula, out, a, b, c, (float)p, (float)q, count);
        const int64_t rest = count % SKF__LANES;
        if (rest)
            f32_end(formula, out, (const float *[]){a, b, c}, (float)p, (float)q, count - rest, rest);
    } else if (compute == SKF_F64) {
        double_loops[formula](out, a, b, c, p, q, count);
    } else {
        int64_t_loops[formula](out, a, b, c, skf__integer_parameter(p), skf__integer_parameter(q), count);
    }
}
