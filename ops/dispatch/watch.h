/* What the dispatcher does around an op for the log, the profiler and the check for NaNs. */
#ifndef SKF_OPS_DISPATCH_WATCH_H
#define SKF_OPS_DISPATCH_WATCH_H

#include "core/observe/op_log.h"
#include "core/op.h"

typedef struct {
    skf__watch watch;
    uint32_t in_target; /* the SKF__HAS bits of what an in-place op overwrites */
    bool in_place;
    struct {
        skf_dtype dtype;
        const char *layout;
    } given[SKF__MAX_SAVED_INPUTS];
} skf__op_watch;

/* For a call whose inputs are resolved. skf__op_watch_end() follows, even if this fails. */
bool skf__op_watch_begin(skf__op_watch *w, const skf__call *call, bool in_place);
/* Returns `ok`, unless the op has made a NaN or an infinity. */
bool skf__op_watch_end(skf__op_watch *w, const skf__call *call, bool ok);

#endif
