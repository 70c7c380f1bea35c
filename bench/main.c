/* Times one training step of each named workload, and prints a JSON line for each. */
#include "../examples/arguments.h"
#include "language.h"
#include "machine.h"

static const char about[] =
    "Times a training step of each WORKLOAD; --list names them. The figure is the median of five timed windows, with\n"
    "the device synchronized at each window's edges. It fails if the first loss or the last is not finite.";

typedef struct {
    const char *device, *dtype;
    double seconds;
    int64_t losses;
    bool serve, replay, profile;
    job_settings job;
} settings;

typedef struct {
    job job;
    double first_seconds, first_loss, last_loss;
} session;

/* The mean seconds of a step. Only the last step's loss is read, so a GPU's queue stays full. */
static double window(session *run, int64_t steps)
{
    const double start = now();
    for (int64_t i = 1; i <= steps && skf_error() == SKF_OK; i++) {
        SKF_SCOPED;
        const skf_tensor loss = job_step(&run->job);
        if (i == steps)
            run->last_loss = skf_item(loss);
    }
    skf_synchronize();
    return (now() - start) / (double)steps;
}

static int compare_doubles(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_step(session *run, const settings *s)
{
    double windows[5];
    window(run, s->job.cuda ? 3 : 1);
    const int64_t steps = (int64_t)fmin(fmax(1, s->seconds / 5 / window(run, 1)), 1e12);
    for (int i = 0; i < 5; i++)
        windows[i] = window(run, steps);
    qsort(windows, 5, sizeof *windows, compare_doubles);
    return windows[2];
}

static double profiled_step(session *run)
{
    window(run, 2);
    skf_profile_begin();
    switch_gpu_profiler(true);
    const double seconds = window(run, 1);
    switch_gpu_profiler(false);
    skf_profile_end();
    return seconds;
}

static bool is_sound(const session *run)
{
    if (skf_error() != SKF_OK)
        return false;
    if (isfinite(run->first_loss) && isfinite(run->last_loss))
        return true;
    fprintf(stderr, "bench: %s has a loss that is not finite: the first is %g, and the last is %g\n",
            run->job.workload->name, run->first_loss, run->last_loss);
    return false;
}

static bool report(const session *run, const settings *s, double step)
{
    if (!is_sound(run))
        return false;
    const job *j = &run->job;
    printf("{\"workload\": \"%s\", \"device\": \"%s\", \"dtype\": \"%s\", \"mode\": \"%s\", \"batch\": %" PRId64
           ", \"step_ms\": %.4f, \"first_step_s\": %.3f, \"first_loss\": %.6g, \"last_loss\": %.6g, ",
           j->workload->name, s->device, s->dtype, s->replay ? "replay" : "skiff", j->batch, step * 1e3,
           run->first_seconds, run->first_loss, run->last_loss);
    if (s->job.cuda)
        printf("\"peak_mib\": %" PRId64 ", ", skf_counter(SKF_PEAK_BYTES) >> 20);
    if (s->replay)
        printf("\"replays\": %" PRId64 ", ", skf_replay_count(j->replay));
    printf("\"peak_rss_mib\": %ld, \"skiff\": \"%s\"}\n", peak_resident_mib(), skf_version());
    fflush(stdout);
    return true;
}

static bool report_each_step(session *run, const settings *s)
{
    bool ok = report(run, s, run->first_seconds);
    for (int64_t i = 1; ok && i < s->losses; i++)
        ok = report(run, s, window(run, 1));
    return ok;
}

static bool report_windows(session *run, const settings *s)
{
    if (s->replay)
        window(run, 3);     /* the rest of the warm-up, and the recording */
    skf_reset_peak_bytes(); /* the first step's tuning takes workspace that no later one does */
    bool ok = report(run, s, s->serve ? run->first_seconds : s->profile ? profiled_step(run) : median_step(run, s));
    for (char line[32]; ok && s->serve && fgets(line, sizeof line, stdin);) {
        const int64_t steps = strtoll(line, NULL, 10);
        ok = report(run, s, window(run, steps > 0 ? steps : 1));
    }
    return ok;
}

static bool measure(const workload *chosen, const settings *s)
{
    SKF_SCOPED;
    session run = {.job = job_new(chosen, &s->job)};
    if (s->replay)
        job_use_replay(&run.job);
    run.first_seconds = window(&run, 1);
    run.first_loss = run.last_loss;
    const bool ok = is_sound(&run) && (s->losses ? report_each_step(&run, s) : report_windows(&run, s));
    job_free(&run.job);
    return ok;
}

/* The GB/s, read and written, of negating an array in place that is far larger than any cache: the best of five. */
static double memory_peak(void)
{
    SKF_SCOPED;
    skf_set_fusion(false);
    const skf_tensor x = skf_ones(SKF_DIMS(1 << 27));
    double best = INFINITY;
    for (int i = 0; i < 5; i++) {
        const double start = now();
        skf_neg_(x);
        best = fmin(best, now() - start);
    }
    return 2.0 * sizeof(float) * (double)skf_numel(x) / best * 1e-9;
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
    bool peak = false, list = false, list_language = false;
    const char *weights = "f32", *text = NULL, *model = "HuggingFaceTB/SmolLM2-135M";
    int count = 0;
    const argument arguments[] = {
        {"--device", "where to run", .text = &s.device, .choices = "cpu|cuda"},
        {"--dtype", "bf16 runs under autocast", .text = &s.dtype, .choices = "f32|bf16"},
        {"--seconds", "time to spend measuring each workload", .number = &s.seconds},
        {"--batch", "samples in a step, in place of the workload's own number", .count = &s.job.batch},
        {"--lr", "the learning rate, in place of the workload's own", .number = &s.job.lr},
        {"--replay", "record the step as a CUDA graph, and replay it", .flag = &s.replay},
        {"--serve", "report the first step, then a window for each step count on standard input", .flag = &s.serve},
        {"--losses", "report each of N steps, on data that gives the same losses on any device", .count = &s.losses},
        {"--profile", "profile one warm step, also for a profiler that waits to be started", .flag = &s.profile},
        {"--list", "name the workloads, but for the next", .flag = &list},
        {"--list-language", "name the workloads on SmolLM2, to which the next four apply", .flag = &list_language},
        {"--weights", "how the frozen weights are stored", .text = &weights, .choices = "f32|bf16|f16|int8|nf4"},
        {"--tokens", "in a sample, in place of the workload's own number", .count = &s.job.tokens},
        {"--recompute", "keep no activations within a block", .flag = &s.job.recompute},
        {"--large", "the shape of SmolLM2-1.7B, and not 135M", .flag = &s.job.large},
        {"--text-loss", "report the loss of a published model on this text file", .text = &text},
        {"--model", "that model", .text = &model},
        {"--fma-peak", "measure the processor's peak rates of f32 multiply-adds and of memory", .flag = &peak},
        {0}};
    parse_arguments_and_rest(argc, argv, about, arguments, &count);
    if (!count && !peak && !list && !list_language && !text)
        reject_argument("bench", "WORKLOAD", "is missing", "");
    for (int i = 1; i <= count; i++)
        find_workload(argv[i]);
    s.job.cuda = strcmp(s.device, "cuda") == 0;
    s.job.bf16 = strcmp(s.dtype, "bf16") == 0;
    s.job.comparable = s.losses > 0;
    static const char *const formats[] = {"f32", "bf16", "f16", "int8", "nf4"}; /* as skf_weight_format has them */
    while (strcmp(weights, formats[s.job.weights]) != 0)
        s.job.weights++;

    for (const workload *w = workloads; w->name; w++)
        if (w->language ? list_language : list)
            puts(w->name);
    if (peak)
        printf("{\"threads\": %d, \"fma_peak_gflops\": %.1f, \"memory_gb_per_s\": %.1f}\n", usable_threads(),
               fma_peak(usable_threads(), s.seconds), memory_peak());
    skf_set_device(s.device);
    bool ok = !text || report_text_loss(model, text, &s.job);
    for (int i = 1; i <= count && skf_error() == SKF_OK; i++) {
        ok &= measure(find_workload(argv[i]), &s);
        skf_empty_cache();
        reset_peak_resident();
    }
    return !ok || skf_error() != SKF_OK;
}
