/* The progress bar of downloads. */
#include "formats/hub/meter.h"

#include "core/text.h"
#include "formats/hub/settings.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { LEAST_BYTES = 1000000, BAR_WIDTH = 20, LINE_BYTES = 256 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void show(skf__meter *meter, bool last)
{
    meter->shown = now();
    char line[LINE_BYTES] = "";
    skf__append_text(line, sizeof line, "%.60s ", meter->name);
    if (meter->is_terminal && meter->total > 0) {
        const int filled = (int)fmin(BAR_WIDTH * (double)meter->done / (double)meter->total, BAR_WIDTH);
        skf__append_text(line, sizeof line, "[%.*s%.*s] ", filled, "####################", BAR_WIDTH - filled,
                         "....................");
    }
    skf__append_text(line, sizeof line, "%.1f", 1e-6 * (double)meter->done);
    if (meter->total > 0)
        skf__append_text(line, sizeof line, "/%.1f", 1e-6 * (double)meter->total);
    skf__append_text(line, sizeof line, " MB");
    if (meter->done > meter->first)
        skf__append_text(line, sizeof line, "  %.1f MB/s",
                         1e-6 * (double)(meter->done - meter->first) / fmax(meter->shown - meter->started, 1e-6));
    if (!meter->is_terminal) {
        fprintf(stderr, "downloading %s\n", line);
        return;
    }
    /* A line that wrapped could not be redrawn. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K%s", (window.ws_col ? window.ws_col : 80) - 1, line, last ? "\n" : "");
}

void skf__meter_update(skf__meter *meter, int64_t done, int64_t total)
{
    meter->done = done;
    meter->total = total;
    if (meter->is_running) {
        if (now() - meter->shown >= (meter->is_terminal ? 0.1 : 10))
            show(meter, false);
    } else if ((total >= LEAST_BYTES || done >= LEAST_BYTES) && !skf__hub_switch("HF_HUB_DISABLE_PROGRESS_BARS")) {
        *meter = (skf__meter){
            meter->name, done, done, total, .started = now(), .is_running = true, .is_terminal = isatty(STDERR_FILENO)};
        show(meter, false);
    }
}

void skf__meter_stop(skf__meter *meter)
{
    if (meter->is_running)
        show(meter, true);
    meter->is_running = false;
}
