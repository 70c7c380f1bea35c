/* The two formats that metrics are written in. `time` is seconds since 1970. */
#ifndef SKF_TRAIN_LOGS_METRICS_H
#define SKF_TRAIN_LOGS_METRICS_H

#include "core/files/folders.h"
#include "formats/image/png_write.h"

enum { SKF__MAX_TAG_BYTES = 1024 };

typedef struct {
    const char *tag;
    int64_t step;
    double time;
    double value;
    const skf__png *image; /* in place of `value` */
} skf__metric;

/* A positive `resume_step` discards what earlier runs logged from that step on. */
bool skf__events_open(skf__log_file *file, const char *folder, int64_t resume_step, double time, const char *who);
bool skf__events_add(const skf__log_file *file, const skf__metric *metric, const char *who);
bool skf__csv_open(skf__log_file *file, const char *folder, int64_t resume_step, const char *who);
bool skf__csv_add(const skf__log_file *file, const skf__metric *metric, const char *who);

#endif
