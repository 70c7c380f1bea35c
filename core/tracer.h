/* Telling a tracer that a tensor's values leave its sight. */
#ifndef SKF_CORE_TRACER_H
#define SKF_CORE_TRACER_H

#include "core/tensor.h"
#include "core/thread.h"

/* Comes before every call that hands t's values to the program by another way than an op. False after an error. */
static inline bool skf__note_host_read(const skf__tensor *t, const char *who)
{
    skf__tracer *tracer = t->trace ? skf__self()->modes.tracer : NULL;
    return !tracer || tracer->host_read(tracer, t, who);
}

#endif
