/* The public calls that take a profile, and its two reports: a Chrome trace and a table. */
#include "core/blame.h"
#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/observe/profile_data.h"
#include "core/shape.h"
#include "skiff/debug.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_EVENTS = 1000000, HOST_PROCESS = 1, DEVICE_PROCESS = 2 };

/* With three decimals, and with a point in any locale. */
static void print_thousandths(FILE *out, int width, int64_t value)
{
    value = skf__max(value, 0);
    fprintf(out, "%*" PRId64 ".%03d", width > 4 ? width - 4 : 0, value / 1000, (int)(value % 1000));
}

static void print_event(FILE *out, const skf__event *event)
{
    fputs(",\n{\"ph\":\"X\",\"name\":\"", out);
    skf__print_escaped(out, event->name);
    fprintf(out, "%s\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%" PRIu32 ",\"ts\":",
            strcmp(event->kind, "backward") == 0 ? " backward" : "", event->kind,
            event->on_queue ? DEVICE_PROCESS : HOST_PROCESS,
            event->on_queue ? (uint32_t)event->device->index : event->thread);
    print_thousandths(out, 0, event->start);
    fputs(",\"dur\":", out);
    print_thousandths(out, 0, event->duration);
    if (event->detail) {
        fputs(",\"args\":{\"detail\":\"", out);
        skf__print_escaped(out, event->detail);
        fputs("\"}", out);
    }
    fputc('}', out);
}

static void print_memory(FILE *out, const skf__event *event)
{
    fprintf(out, ",\n{\"ph\":\"C\",\"name\":\"memory %s\",\"pid\":%d,\"ts\":", event->device->name, HOST_PROCESS);
    print_thousandths(out, 0, event->start + event->duration);
    fprintf(out, ",\"args\":{\"live bytes\":%" PRId64 "}}", event->live_bytes);
}

static void print_track(FILE *out, const char *what, int process, uint32_t thread, const char *name)
{
    fprintf(out, "{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%d,\"tid\":%" PRIu32 ",\"args\":{\"name\":\"%s\"}}", what,
            process, thread, name);
}

static void print_trace(FILE *out, const void *subject)
{
    const skf__profile *r = subject;
    fprintf(out, "{\"displayTimeUnit\":\"ms\",\"otherData\":{\"dropped_events\":%" PRId64 "},\"traceEvents\":[\n",
            r->dropped);
    print_track(out, "process", HOST_PROCESS, 0, "host");
    for (size_t i = 0; i < r->thread_count; i++) {
        fputs(",\n", out);
        print_track(out, "thread", HOST_PROCESS, r->threads[i].id, r->threads[i].name ? r->threads[i].name : "thread");
    }
    for (size_t i = 0; i < SKF__TIMED_DEVICES && r->anchors[i].device; i++) {
        fputs(",\n", out);
        print_track(out, "process", DEVICE_PROCESS, 0, "GPU");
        fputs(",\n", out);
        print_track(out, "thread", DEVICE_PROCESS, (uint32_t)r->anchors[i].device->index, r->anchors[i].device->name);
    }
    const skf__event *counted = NULL;
    for (const skf__event_chunk *chunk = r->first; chunk && skf_error() == SKF_OK; chunk = chunk->next) {
        for (const skf__event *event = chunk->events; event < chunk->events + chunk->count; event++) {
            print_event(out, event);
            if (event->device && !event->on_queue &&
                (!counted || counted->device != event->device || counted->live_bytes != event->live_bytes))
                print_memory(out, counted = event);
        }
    }
    fputs("\n]}\n", out);
}

static int by_falling_time(const void *a, const void *b)
{
    const skf__row *x = *(const skf__row *const *)a, *y = *(const skf__row *const *)b;
    const int64_t first = skf__max(x->self, 0), second = skf__max(y->self, 0);
    return first != second ? (first < second) - (first > second) : (x->total < y->total) - (x->total > y->total);
}

static void print_table(FILE *out, const void *subject)
{
    const skf__profile *r = subject;
    const skf__row **rows = skf__calloc(r->row_count + 1, sizeof *rows);
    if (!rows)
        return;
    size_t count = 0;
    for (const skf__row *row = r->rows; row; row = row->next)
        rows[count++] = row;
    qsort(rows, count, sizeof *rows, by_falling_time);
    const bool queued = r->anchors[0].device != NULL;
    fputs("skiff: profile of ", out);
    print_thousandths(out, 0, r->duration / 1000);
    fprintf(out, " ms\n%12s%7s%12s%s%10s  %-13s%s\n", "self ms", "share", "total ms", queued ? "      GPU ms" : "",
            "calls", "kind", "name");
    for (size_t i = 0; i < count; i++) {
        print_thousandths(out, 12, rows[i]->self / 1000);
        fprintf(out, "%6d%%", (int)(100.0 * (double)rows[i]->self / (double)skf__max(r->duration, 1)));
        print_thousandths(out, 12, rows[i]->total / 1000);
        if (queued)
            print_thousandths(out, 12, rows[i]->queued / 1000);
        fprintf(out, "%10" PRId64 "  %-13s", rows[i]->calls, rows[i]->kind);
        skf__print_escaped(out, rows[i]->name);
        fputc('\n', out);
    }
    if (r->dropped)
        fprintf(out, "the trace is full: it lacks the last %" PRId64 " spans, which this table counts\n", r->dropped);
    skf__free(rows);
}

skf_status skf_profile_begin_with(const skf_profile_options *options)
{
    SKF__BLAME("profile_begin");
    options = SKF__READ_OPTIONS(options, "profile_begin");
    if (!options)
        return skf_error();
    const int64_t max_events = skf__integer_or_default(options->max_events, DEFAULT_EVENTS);
    if (max_events < 0)
        return skf__status(skf__fail(SKF_EINVAL, "profile_begin", "max_events is negative"));
    return skf__status(skf__start_profile(max_events, options->by_shape || skf__switch("SKIFF_PROFILE_SHAPES", false),
                                          "profile_begin"));
}

skf_status skf_profile_end_with(const skf_profile_end_options *options)
{
    const char *who = "profile_end";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    skf__profile *r = skf__stop_profile();
    if (!r)
        return skf__status(skf__fail(SKF_EINVAL, who, "no profile is running"));
    if (options && options->trace)
        skf__write_text(options->trace, print_trace, r, who);
    if (options && options->table)
        skf__write_text(options->table, print_table, r, who);
    else if (skf_error() == SKF_OK)
        print_table(stderr, r);
    skf__profile_free(r);
    return skf_error();
}

static char exit_trace[PATH_MAX];

/* The program is over, so its error no longer guards any file, and a trace is most wanted after one. */
static void end_at_exit(void)
{
    if (!skf__is_profiling())
        return;
    skf_error_clear();
    skf_profile_end(.trace = exit_trace);
}

void skf__profile_from_environment(void)
{
    const char *path = secure_getenv("SKIFF_PROFILE");
    if (!path || !*path || strcmp(path, "0") == 0)
        return;
    const char *field = strstr(path, "%p");
    if (field)
        snprintf(exit_trace, sizeof exit_trace, "%.*s%d%s", (int)(field - path), path, (int)getpid(), field + 2);
    else
        snprintf(exit_trace, sizeof exit_trace, "%s", path);
    if (skf_profile_begin_with(NULL) == SKF_OK)
        atexit(end_at_exit);
}
