/* Times ops for compare.py, which sends a command on each line and reads a number in reply.
 *
 *   load OP COUNT GRADIENTS   reads 0.npy, 1.npy, ... and replies with the sum of the result's magnitudes. The first
 *                             GRADIENTS inputs require one, so that each run includes a backward pass.
 *   time RUNS                 replies with the seconds that one run takes. */
#include "op.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_INPUTS = 8 };

static timed_op *ops;

static struct {
    const timed_op *op;
    skf_tensor inputs[MOST_INPUTS], seed;
    long gradients;
} loaded;

void register_op(timed_op *op)
{
    op->next = ops;
    ops = op;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Reading one element makes skiff compute all of a deferred result. */
static void compute(skf_tensor t)
{
    if (skf_numel(t) <= 0)
        return;
    for (int32_t rank = skf_shape(t).rank; rank > 0; rank--)
        t = skf_select(t, 0, 0);
    skf_item(t);
}

static void run(void)
{
    SKF_SCOPED;
    skf_set_grad(loaded.gradients > 0);
    const skf_tensor result = loaded.op->call(loaded.inputs);
    compute(result);
    if (loaded.gradients > 0)
        skf_backward(result, .grad = loaded.seed);
    for (long i = 0; i < loaded.gradients; i++) {
        compute(skf_grad(loaded.inputs[i]));
        skf_clear_grad(loaded.inputs[i]);
    }
    skf_synchronize();
}

static long next_number(void)
{
    const char *word = strtok(NULL, " \n");
    return word ? strtol(word, NULL, 10) : 0;
}

static double load(const char *name)
{
    const long count = next_number();
    loaded.gradients = next_number();
    for (loaded.op = ops; loaded.op && (!name || strcmp(loaded.op->name, name) != 0);)
        loaded.op = loaded.op->next;
    if (!loaded.op || count > MOST_INPUTS || loaded.gradients > count) {
        fprintf(stderr, "bench_ops: there is no OP(%s) of %ld inputs\n", name ? name : "", count);
        exit(2);
    }
    SKF_SCOPED;
    for (long i = 0; i < count; i++) {
        char path[32];
        snprintf(path, sizeof path, "%ld.npy", i);
        skf_assign(&loaded.inputs[i], skf_npy_read(path));
        if (i < loaded.gradients)
            skf_set_requires_grad(loaded.inputs[i], true);
    }
    const skf_tensor result = skf_detach(loaded.op->call(loaded.inputs));
    skf_assign(&loaded.seed, skf_full_like(result, 1));
    compute(loaded.seed);
    return skf_item(skf_sum(skf_abs(skf_to(result, .dtype = SKF_F64))));
}

static double time_runs(long runs)
{
    const double start = now();
    for (long i = 0; i < runs; i++)
        run();
    return (now() - start) / (double)runs;
}

int main(void)
{
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        const char *command = strtok(line, " \n");
        const bool times = loaded.op && command && strcmp(command, "time") == 0;
        const double reply = times ? time_runs(next_number()) : load(strtok(NULL, " \n"));
        if (skf_error() != SKF_OK)
            return 1;
        printf("%.17g\n", reply);
        fflush(stdout);
    }
    return 0;
}
