/* Autotune and fusion change nothing that a program can see. SKIFF_TEST_PROGRAMS=N runs N times as many. */
#include "tests/programs/program.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 4, PROGRAMS_PER_BATCH = 300 };

typedef struct {
    program *run;
    int64_t kernels, relayouts;
} outcome;

static outcome run_with(uint64_t seed, verdicts *shared, bool autotune, bool fusion)
{
    SKF_SCOPED;
    skf_set_layout_autotune(autotune);
    skf_set_fusion(fusion);
    const int64_t kernels = skf_counter(SKF_KERNELS), relayouts = skf_counter(SKF_RELAYOUTS);
    program *run = run_program(seed, shared);
    ck_assert_msg(skf_error() == SKF_OK, "program %llu, autotune %d, fusion %d, in %s: %s", (unsigned long long)seed,
                  autotune, fusion, run->step, skf_error_message());
    return (outcome){run, skf_counter(SKF_KERNELS) - kernels, skf_counter(SKF_RELAYOUTS) - relayouts};
}

/* A gradient that is zero in theory, such as a bias's before a norm, is the rounding of a sum of the others' terms. */
static double typical_magnitude(const program *p)
{
    double largest = 1;
    for (int i = 0; i < p->record_count; i++) {
        double sum = 0;
        for (int64_t j = 0; p->records[i].count > 1 && j < p->records[i].count; j++)
            sum += fabs(p->records[i].values[j]) / (double)p->records[i].count;
        largest = fmax(largest, sum);
    }
    return largest;
}

static bool same_records(const program *actual, const program *expected, bool forward_only)
{
    const double tolerance = expected->dtype == SKF_F64 ? 1e-10 : 2e-4, floor = typical_magnitude(expected);
    for (int i = 0; i < (forward_only ? expected->forward_records : expected->record_count); i++) {
        const record *a = &actual->records[i], *b = &expected->records[i];
        if (i == actual->record_count || a->what != b->what || a->subject != b->subject || a->count != b->count) {
            printf("expected %s %d with %lld elements", b->what, b->subject, (long long)b->count);
            return false;
        }
        const double error = relative_error(a->values, b->values, b->count, b->count > 1024 ? 1 : floor);
        if (error > tolerance) {
            printf("%s %d is off by %.3g in %s", b->what, b->subject, error,
                   expected->dtype == SKF_F64 ? "f64" : "f32");
            return false;
        }
    }
    return forward_only || actual->record_count == expected->record_count;
}

static void describe(const program *p, uint64_t seed, int modes)
{
    printf(": program %llu with autotune %d and fusion %d:", (unsigned long long)seed, modes & 1, modes >> 1);
    for (int i = 0; i < p->value_count; i++)
        if (i == 0 || p->values[i].step != p->values[i - 1].step)
            printf(" %d:%s", i, p->values[i].step);
    putchar('\n');
    fflush(stdout);
}

TEST_LOOP(random_programs_give_the_same_results_with_autotune_and_fusion, BATCHES)
{
    const char *rounds = getenv("SKIFF_TEST_PROGRAMS");
    const int count = PROGRAMS_PER_BATCH * (rounds ? (int)strtol(rounds, NULL, 10) : 1);
    int wrong = 0, differentiated = 0, fused = 0, retuned = 0;
    for (int i = 0; i < count; i++) {
        const uint64_t seed = (uint64_t)i * BATCHES + (uint64_t)index;
        verdicts shared = {0};
        outcome runs[4];
        for (int modes = 0; modes < 4; modes++) {
            runs[modes] = run_with(seed, &shared, modes & 1, modes & 2);
            /* An op that reordered its input has saved a copy, which a later write to that input cannot spoil. So
             * autotune, though never fusion, can decide whether and where a backward pass refuses. */
            const bool refused = modes == 1 && (runs[0].run->refused || runs[1].run->refused);
            if (!same_records(runs[modes].run, runs[modes == 3].run, refused)) {
                describe(runs[0].run, seed, modes);
                wrong++;
            }
        }
        differentiated += runs[0].run->finished_backward;
        fused += runs[3].kernels < runs[1].kernels;
        retuned += runs[3].relayouts != runs[2].relayouts;
        for (int modes = 0; modes < 4; modes++)
            free_program(runs[modes].run);
    }
    ck_assert_int_eq(wrong, 0);
    /* Otherwise the programs would not reach what they are meant to test. */
    ck_assert_int_gt(differentiated, count * 2 / 3);
    ck_assert_int_gt(fused, count / 3);
    ck_assert_int_gt(retuned, count / 3);
}
