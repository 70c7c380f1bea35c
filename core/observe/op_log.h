/* What the op log, the profiler and the check for NaNs keep while one op or one backward rule runs. */
#ifndef SKF_CORE_OBSERVE_OP_LOG_H
#define SKF_CORE_OBSERVE_OP_LOG_H

#include "core/observe/profile.h"
#include "core/tensor.h"

typedef struct skf__watch {
    struct skf__watch *outer;
    skf__span span;
    bool described;      /* the log or the profiler wants its notes */
    const char *suspect; /* the first op inside it that made a NaN or an infinity */
    int64_t casts, relayouts;
    skf__notes *outer_kernels;
    skf__notes operands, changes, kernels;
} skf__watch;

void skf__watch_begin(skf__watch *watch, const char *kind, const char *name, skf__device *device);
/* Logs it, and closes its span. `module` may be NULL. */
void skf__watch_end(skf__watch *watch, const char *prefix, const char *name, const char *module, bool ok);

/* "f32[8, 3, 4, 4] channels-last cuda:0", without the defaults. Accepts NULL. */
void skf__note_tensor(skf__notes *notes, const skf__tensor *t);
const char *skf__layout_name(const skf__tensor *t);

#endif
