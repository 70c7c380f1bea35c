/* Running the parts of a loop on a team of threads. */
#ifndef SKF_DEVICE_CPU_RUNTIME_TEAM_H
#define SKF_DEVICE_CPU_RUNTIME_TEAM_H

#include "core/shape.h"
#include "device/cpu/runtime/cpu.h"

typedef struct {
    skf__range_body body;
    const void *context;
    int64_t count;
    int32_t parts; /* from 2 to skf__cpu_threads() */
} skf__loop;

static inline void skf__run_part(const skf__loop *loop, int32_t part)
{
    const int64_t share = loop->count / loop->parts, extra = loop->count % loop->parts;
    const int64_t begin = part * share + skf__min(part, extra);
    loop->body(loop->context, begin, begin + share + (part < extra), part);
}

/* Returns when every part has run. */
void skf__run_on_team(const skf__loop *loop);

#endif
