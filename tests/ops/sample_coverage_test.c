/* Every op has a sample, and every sample runs the op that it names. */
#include "core/thread.h"
#include "ops/dispatch/table.h"
#include "tests/samples/trial.h"

#include <stdio.h>

enum { MOST_OPS = 1024 };

static struct {
    bool dispatched, named;
} coverage[MOST_OPS];
static const sample *running;
static bool ran_its_op;

static bool observe(skf__tracer *self, const skf__call *call)
{
    (void)self;
    const bool named = strcmp(call->op->name, running->op) == 0;
    ran_its_op |= named;
    for (size_t i = 0; skf__op_at(i); i++) {
        if (strcmp(skf__op_at(i)->name, call->op->name) == 0) {
            coverage[i].dispatched = true;
            coverage[i].named |= named;
        }
    }
    return true;
}

static bool ignore_read(skf__tracer *self, const skf__tensor *t, const char *who)
{
    (void)self, (void)t, (void)who;
    return true;
}

static void trace_sample(const sample *row, int variant)
{
    (void)variant;
    static skf__tracer tracer = {observe, ignore_read};
    running = row;
    ran_its_op = false;
    skf__change_modes()->tracer = &tracer;
    skf__set_mode(SKF__MODE_TRACE, true);
    run_trial(row, (conditions){.dtype = SKF_F32});
    if (!ran_its_op)
        report_sample(row, "never dispatches %s", row->op);
}

/* An op that no public call is named after is reached through another op's sample. */
static bool is_internal(const char *name)
{
    return strstr(name, "_backward") || strstr(name, "_gradient") || strncmp(name, "sum_", 4) == 0 ||
           strcmp(name, "from_peak") == 0 || strcmp(name, "weigh") == 0 || strcmp(name, "lu_factor") == 0;
}

TEST(every_op_has_a_sample_that_dispatches_it)
{
    ck_assert_ptr_null(skf__op_at(MOST_OPS));
    walk_samples(trace_sample, 0);
    int missing = 0;
    for (size_t i = 0; skf__op_at(i); i++) {
        if (!(is_internal(skf__op_at(i)->name) ? coverage[i].dispatched : coverage[i].named)) {
            printf("%s has no row in tests/samples/\n", skf__op_at(i)->name);
            missing++;
        }
    }
    fflush(stdout);
    ck_assert_int_eq(missing, 0);
}
