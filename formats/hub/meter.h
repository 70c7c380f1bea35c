/* Showing a download's progress on stderr: a bar on a terminal, and a line now and then elsewhere. */
#ifndef SKF_FORMATS_HUB_METER_H
#define SKF_FORMATS_HUB_METER_H

#include "core/error.h"

/* It starts as zeros, but for the name. */
typedef struct {
    const char *name;
    int64_t first, done, total; /* bytes */
    double started, shown;      /* seconds */
    bool is_running, is_terminal;
} skf__meter;

/* `total` is negative if it is not known. Small files show nothing. */
void skf__meter_update(skf__meter *meter, int64_t done, int64_t total);
/* Ends the line. A later update starts another. */
void skf__meter_stop(skf__meter *meter);

#endif
