/* Logging scalars and images to a folder. */
#include "train/logs/metrics.h"

#include "core/blame.h"
#include "core/files/text_file.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/world.h"
#include "skiff/progress.h"

#include <time.h>
#include <unistd.h>

/* A format that was not asked for stays closed, and is passed over. */
struct skf_metrics {
    skf__log_file events, csv;
};

static double wall_time(void)
{
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void skf_metrics_free(skf_metrics *metrics)
{
    if (!metrics)
        return;
    skf__log_file_close(&metrics->events);
    skf__log_file_close(&metrics->csv);
    skf__free(metrics);
}

skf_metrics *skf_metrics_new_with(const char *folder, const skf_metrics_options *options)
{
    const char *who = "metrics_new";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(folder, who, "the folder") || skf_error() != SKF_OK)
        return NULL;
    skf_metrics *metrics = skf__malloc(sizeof *metrics);
    if (!metrics)
        return NULL;
    metrics->events.descriptor = metrics->csv.descriptor = -1;
    if (!skf__is_first_rank())
        return metrics;
    if (skf__make_folders(folder, who) &&
        (options->no_csv || skf__csv_open(&metrics->csv, folder, options->resume_step, who)) &&
        (options->no_tensorboard || skf__events_open(&metrics->events, folder, options->resume_step, wall_time(), who)))
        return metrics;
    if (metrics->events.descriptor >= 0) /* this call made it */
        unlink(metrics->events.path);
    skf_metrics_free(metrics);
    return NULL;
}

/* TensorBoard stops reading a file at a tag that is not UTF-8. */
static bool check_tag(const char *tag, const char *who)
{
    if (!skf__given(tag, who, "the tag"))
        return false;
    const size_t bytes = strlen(tag);
    if (bytes == 0 || bytes > SKF__MAX_TAG_BYTES)
        return skf__fail(bytes ? SKF_ELIMIT : SKF_EINVAL, who, "the tag has %zu bytes, but must have 1 to %d", bytes,
                         SKF__MAX_TAG_BYTES);
    for (size_t at = 0; at < bytes;) {
        const int length = skf__printable_length(tag + at);
        if (length == 0)
            return skf__fail(SKF_EINVAL, who, "byte %zu of the tag is not printable UTF-8 text", at);
        at += (size_t)length;
    }
    return true;
}

static bool add(const skf_metrics *metrics, const skf__metric *metric, const char *who)
{
    return skf__given(metrics, who, "the log") && check_tag(metric->tag, who) && skf_error() == SKF_OK &&
           (metrics->events.descriptor < 0 || skf__events_add(&metrics->events, metric, who)) &&
           (metrics->csv.descriptor < 0 || metric->image || skf__csv_add(&metrics->csv, metric, who));
}

skf_status skf_metrics_scalar(skf_metrics *metrics, const char *tag, int64_t step, double value)
{
    SKF__BLAME("metrics_scalar");
    return skf__status(add(metrics, &(skf__metric){tag, step, wall_time(), value, NULL}, "metrics_scalar"));
}

skf_status skf_metrics_image(skf_metrics *metrics, const char *tag, int64_t step, skf_tensor image)
{
    const char *who = "metrics_image";
    SKF__BLAME(who);
    const skf__tensor *t = skf__resolve(image, who);
    skf__png png;
    if (!t || !skf__png_encode(t, &png, who))
        return skf_error();
    const bool ok = add(metrics, &(skf__metric){tag, step, wall_time(), 0, &png}, who);
    skf__free(png.data);
    return skf__status(ok);
}
