/* The progress bar. Losses are summed on their device, and read only when a line is due. */
#include "skiff/progress.h"
#include "core/blame.h"
#include "core/memory.h"
#include "core/text.h"
#include "core/world.h"
#include "device/kernels/formulas.h"
#include "train/optim/update.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { LINE_BYTES = 512, LABEL_BYTES = 200, WIDEST_BAR = 30, NARROWEST_BAR = 5 };

struct skf_progress {
    char label[LABEL_BYTES + 2];
    FILE *stream;
    bool terminal;
    int64_t steps, first, done, batch_size;
    double interval, started, shown;
    skf__tensor *recent_sum; /* of the losses since the last line */
    int64_t recent_count, count;
    double recent_loss, sum;
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

skf_progress *skf_progress_new_with(int64_t steps, const skf_progress_options *options)
{
    const char *who = "progress_new";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__check_range((double)steps, 0, INFINITY, who, "steps") ||
        !skf__check_range((double)options->done, 0, INFINITY, who, "done") ||
        !skf__check_range((double)options->batch_size, 0, INFINITY, who, "batch_size") ||
        !skf__check_range(options->interval, 0, INFINITY, who, "interval"))
        return NULL;
    skf_progress *progress = skf__calloc(1, sizeof *progress);
    if (!progress)
        return NULL;
    if (options->label && *options->label)
        skf__append_text(progress->label, sizeof progress->label, "%.*s ", LABEL_BYTES, options->label);
    progress->stream = options->stream ? options->stream : stdout;
    /* mpirun gives a rank a terminal even when its own output goes to a file. */
    progress->terminal = isatty(fileno(progress->stream)) && !getenv("OMPI_COMM_WORLD_SIZE");
    progress->steps = steps;
    progress->first = progress->done = options->done;
    progress->batch_size = options->batch_size;
    progress->interval = skf__or_default(options->interval, progress->terminal ? 0.1 : 10);
    progress->started = progress->shown = now();
    return progress;
}

static bool add_loss(skf_progress *progress, const skf__tensor *loss)
{
    if (!progress->recent_sum) {
        const double zero = 0;
        progress->recent_sum = skf__doubles(&zero, 1, loss->device);
    }
    if (!progress->recent_sum || !skf__move_vector(&progress->recent_sum, loss->device) || !skf__force(loss))
        return false;
    if (loss->device->is_host) {
        *(double *)skf__access(progress->recent_sum) += skf__load_double(skf__access(loss), loss->dtype, 0);
    } else {
        SKF__OWNED skf__tensor *element = skf__element_of(loss, 0);
        const skf__tensor *const inputs[] = {progress->recent_sum, element};
        if (!element || !skf__map(SKF__FORMULA_ADD, SKF_F64, progress->recent_sum, inputs, NULL))
            return false;
    }
    progress->recent_count++;
    return true;
}

static bool collect_losses(skf_progress *progress)
{
    double sum;
    if (progress->recent_count == 0)
        return true;
    if (!skf__read_host(progress->recent_sum, &sum) || !skf__fill(progress->recent_sum, 0))
        return false;
    progress->recent_loss = sum / (double)progress->recent_count;
    progress->sum += sum;
    progress->count += progress->recent_count;
    progress->recent_count = 0;
    return true;
}

static void append_time(char *line, const char *before, double seconds, const char *after)
{
    const long long whole = (long long)fmin(seconds + 0.5, 1e12);
    if (whole >= 3600)
        skf__append_text(line, LINE_BYTES, "%s%lld:%02lld:%02lld%s", before, whole / 3600, whole / 60 % 60, whole % 60,
                         after);
    else
        skf__append_text(line, LINE_BYTES, "%s%lld:%02lld%s", before, whole / 60, whole % 60, after);
}

static void describe(const skf_progress *progress, bool last, char *line)
{
    const double seconds = fmax(progress->shown - progress->started, 1e-9);
    const double speed = (double)(progress->done - progress->first) / seconds;
    const double rate = speed * (double)skf__max(progress->batch_size, 1);
    skf__append_text(line, LINE_BYTES, "%lld", (long long)progress->done);
    if (progress->steps > 0)
        skf__append_text(line, LINE_BYTES, "/%lld", (long long)progress->steps);
    if (progress->count > 0) {
        const double loss = last ? progress->sum / (double)progress->count : progress->recent_loss;
        const bool ordinary = fabs(loss) < 1e6 && (fabs(loss) >= 1e-3 || loss == 0);
        skf__append_text(line, LINE_BYTES, ordinary ? "  loss %.4f" : "  loss %.3e", loss);
    }
    skf__append_text(line, LINE_BYTES, "  %.*f %s/s", rate < 10 ? 2 : rate < 100, rate,
                     progress->batch_size ? "samples" : "steps");
    if (last || progress->done > progress->steps)
        append_time(line, "  in ", seconds, "");
    else
        append_time(line, "  ", (double)(progress->steps - progress->done) / speed, " left");
}

/* A line that wrapped could not be redrawn, so the bar shrinks, and then the text is cut, to fit the terminal. */
static void draw(const skf_progress *progress, const char *figures, bool last)
{
    struct winsize window = {0};
    ioctl(fileno(progress->stream), TIOCGWINSZ, &window);
    const int64_t columns = (window.ws_col ? window.ws_col : 80) - 1;
    const int64_t width = skf__min(columns - (int64_t)(strlen(progress->label) + strlen(figures)) - 3, WIDEST_BAR);
    char line[LINE_BYTES] = "", bar[WIDEST_BAR + 4] = "";
    if (progress->steps > 0 && width >= NARROWEST_BAR) {
        const double filled = (double)progress->done / (double)progress->steps * (double)width;
        bar[0] = '[';
        for (int64_t i = 0; i < width; i++)
            bar[i + 1] = (double)i + 1 <= filled ? '#' : '.';
        bar[width + 1] = ']';
        bar[width + 2] = ' ';
    }
    skf__append_text(line, sizeof line, "%s%s%s", progress->label, bar, figures);
    fprintf(progress->stream, "\r%.*s\033[K%s", last ? LINE_BYTES : (int)columns, line, last ? "\n" : "");
}

/* The one place that prints. A stream that cannot be written is no reason to stop training. */
static void show(skf_progress *progress, bool last)
{
    char figures[LINE_BYTES] = "";
    progress->shown = now();
    if (!skf__is_first_rank())
        return;
    describe(progress, last, figures);
    if (progress->terminal)
        draw(progress, figures, last);
    else
        fprintf(progress->stream, "%s%s\n", progress->label, figures);
    fflush(progress->stream);
}

skf_status skf_progress_step(skf_progress *progress, skf_tensor loss)
{
    const char *who = "progress_step";
    SKF__BLAME(who);
    if (!skf__given(progress, who, "the progress bar"))
        return skf_error();
    if (!skf_is_none(loss)) {
        const skf__tensor *t = skf__resolve(loss, who);
        if (t && t->numel != 1)
            skf__raise(SKF_ESHAPE, who, "the loss %s must have one element", SKF__DIMS_TEXT(&t->shape));
        if (!t || t->numel != 1 || !add_loss(progress, t))
            return skf_error();
    }
    progress->done += progress->done < INT64_MAX;
    if (now() - progress->shown < progress->interval)
        return SKF_OK;
    if (!collect_losses(progress))
        return skf_error();
    show(progress, false);
    return SKF_OK;
}

void skf_progress_free(skf_progress *progress)
{
    if (!progress)
        return;
    if (progress->done > progress->first) {
        collect_losses(progress);
        show(progress, true);
    }
    skf__release(progress->recent_sum);
    skf__free(progress);
}
