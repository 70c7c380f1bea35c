/* Fusion changes nothing that a formula can see. SKIFF_TEST_PROGRAMS=N runs N times as many. */
#include "tests/programs/formula.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 4, FORMULAS_PER_BATCH = 80 };

static formula *run_with(uint64_t seed, bool fusion, int64_t *kernels)
{
    SKF_SCOPED;
    skf_set_fusion(fusion);
    const int64_t before = skf_counter(SKF_KERNELS);
    formula *f = run_formula(seed);
    ck_assert_msg(skf_error() == SKF_OK, "formula %llu, fusion %d, step %d: %s", (unsigned long long)seed, fusion,
                  f->step, skf_error_message());
    *kernels += skf_counter(SKF_KERNELS) - before;
    return f;
}

/* A gradient that is zero in theory is the rounding of terms that are as large as the other gradients. */
static double typical_gradient(const formula *f)
{
    double largest = 1;
    for (int i = 0; i < f->sight_count; i++) {
        const sight *s = &f->sights[i];
        double sum = 0;
        for (int64_t j = 0; !s->exact && j < s->count; j++)
            sum += isfinite(s->values[j]) ? fabs(s->values[j]) / (double)s->count : 0;
        largest = fmax(largest, sum);
    }
    return largest;
}

static bool same_bits(const sight *a, const sight *b)
{
    for (int64_t i = 0; i < b->count; i++)
        if (a->values[i] != b->values[i] && !(isnan(a->values[i]) && isnan(b->values[i])))
            return false;
    return true;
}

static bool same_sights(const formula *actual, const formula *expected, uint64_t seed)
{
    const double tolerance = expected->coarsest == SKF_F64 ? 1e-10 : expected->coarsest == SKF_F32 ? 2e-4 : 0.05;
    const double floor = typical_gradient(expected);
    for (int i = 0; i < expected->sight_count; i++) {
        const sight *a = &actual->sights[i], *b = &expected->sights[i];
        const bool alike = a->what == b->what && a->status == b->status && a->count == b->count;
        if (alike && same_bits(a, b))
            continue;
        const double error = alike ? relative_error(a->values, b->values, b->count, floor) : INFINITY;
        if (b->exact || error > tolerance) {
            printf("formula %llu: %s at step %d, with %lld elements, is off by %.3g (tolerance %g)\n",
                   (unsigned long long)seed, b->what, b->step, (long long)b->count, error, b->exact ? 0 : tolerance);
            fflush(stdout);
            return false;
        }
    }
    return actual->sight_count == expected->sight_count;
}

TEST_LOOP(random_formulas_give_the_same_results_with_fusion, BATCHES)
{
    const char *rounds = getenv("SKIFF_TEST_PROGRAMS");
    const int count = FORMULAS_PER_BATCH * (rounds ? (int)strtol(rounds, NULL, 10) : 1);
    int wrong = 0, differentiated = 0;
    int64_t plain_kernels = 0, fused_kernels = 0;
    for (int i = 0; i < count; i++) {
        const uint64_t seed = (uint64_t)i * BATCHES + (uint64_t)index;
        formula *plain = run_with(seed, false, &plain_kernels), *fused = run_with(seed, true, &fused_kernels);
        wrong += !same_sights(fused, plain, seed);
        differentiated += plain->finished_backward;
        free_formula(plain);
        free_formula(fused);
    }
    ck_assert_int_eq(wrong, 0);
    /* Otherwise the formulas would not reach what they are meant to test. */
    ck_assert_int_gt(differentiated, count / 4);
    ck_assert_int_lt(fused_kernels, plain_kernels * 2 / 3);
}
