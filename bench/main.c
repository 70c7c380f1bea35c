/* Times one training step of each named workload, and prints a JSON line for each. */
#include "../examples/arguments.h"
#include "machine.h"
#include "workloads.h"

static const char about[] =
    "Times a training step of each WORKLOAD named: chain, mlp, convnet, resnet18, resnet50, mobilenet_v2, gpt2 or\n"
    "groupnet. The figure is the median of five timed windows, with the device synchronized at each window's edges.";

typedef struct {
    const char *device, *dtype;
    double seconds;
    int64_t batch;
    bool serve, replay;
} settings;

/* The mean seconds of a step. */
static double window(const job *j, int64_t steps)
{
    const double start = now();
    for (int64_t i = 0; i < steps && skf_error() == SKF_OK; i++)
        job_step(j);
    skf_synchronize();
    return (now() - start) / (double)steps;
}

static int compare_doubles(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_step(const job *j, bool cuda, double seconds)
{
    double windows[5];
    window(j, cuda ? 3 : 1);
    const int64_t steps = (int64_t)fmin(fmax(1, seconds / 5 / window(j, 1)), 1e12);
    for (int i = 0; i < 5; i++)
        windows[i] = window(j, steps);
    qsort(windows, 5, sizeof *windows, compare_doubles);
    return windows[2];
}

static void report(const job *j, const settings *s, bool cuda, double first, double step)
{
    if (skf_error() != SKF_OK)
        return;
    printf("{\"workload\": \"%s\", \"device\": \"%s\", \"dtype\": \"%s\", \"mode\": \"%s\", \"batch\": %" PRId64
           ", \"step_ms\": %.4f, \"first_step_s\": %.3f, ",
           j->workload->name, s->device, s->dtype, s->replay ? "replay" : "skiff", j->batch, step * 1e3, first);
    if (cuda)
        printf("\"peak_mib\": %" PRId64 ", ", skf_counter(SKF_PEAK_BYTES) >> 20);
    printf("\"peak_rss_mib\": %ld, \"skiff\": \"%s\"}\n", peak_resident_mib(), skf_version());
    fflush(stdout);
}

static void run(const workload *chosen, const settings *s)
{
    SKF_SCOPED;
    const bool cuda = strcmp(s->device, "cuda") == 0;
    job j = job_new(chosen, cuda, strcmp(s->dtype, "bf16") == 0, s->batch);
    if (s->replay)
        job_use_replay(&j);
    const double first = window(&j, 1);
    if (s->replay)
        window(&j, 3);      /* the rest of the warm-up, and the recording */
    skf_reset_peak_bytes(); /* the first step's tuning takes workspace that no later one does */
    report(&j, s, cuda, first, s->serve ? first : median_step(&j, cuda, s->seconds));
    for (char line[32]; s->serve && skf_error() == SKF_OK && fgets(line, sizeof line, stdin);) {
        const int64_t steps = strtoll(line, NULL, 10);
        report(&j, s, cuda, first, window(&j, steps > 0 ? steps : 1));
    }
    job_free(&j);
}

static const workload *find_workload(const char *name)
{
    for (const workload *w = workloads; w->name; w++)
        if (strcmp(w->name, name) == 0)
            return w;
    reject_argument("bench", name, "is not a workload", "");
}

int main(int argc, char **argv)
{
    settings s = {"cpu", "f32", .seconds = 2};
    bool peak = false;
    int count = 0;
    const argument arguments[] = {
        {"--device", "where to run", .text = &s.device, .choices = "cpu|cuda"},
        {"--dtype", "bf16 runs under autocast", .text = &s.dtype, .choices = "f32|bf16"},
        {"--seconds", "time to spend measuring each workload", .number = &s.seconds},
        {"--batch", "samples in a step, in place of the workload's own number", .count = &s.batch},
        {"--replay", "record the step as a CUDA graph, and replay it", .flag = &s.replay},
        {"--serve", "report the first step, then a window for each step count on standard input", .flag = &s.serve},
        {"--fma-peak", "measure the processor's peak rate of f32 multiply-adds", .flag = &peak},
        {0}};
    parse_arguments_and_rest(argc, argv, about, arguments, &count);
    if (!count && !peak)
        reject_argument("bench", "WORKLOAD", "is missing", "");
    for (int i = 1; i <= count; i++)
        find_workload(argv[i]);

    if (peak)
        printf("{\"threads\": %d, \"fma_peak_gflops\": %.1f}\n", usable_threads(),
               fma_peak(usable_threads(), s.seconds));
    skf_set_device(s.device);
    for (int i = 1; i <= count && skf_error() == SKF_OK; i++) {
        run(find_workload(argv[i]), &s);
        skf_empty_cache();
        reset_peak_resident();
    }
    return skf_error() != SKF_OK;
}
