/* The inside of a moving average. */
#ifndef SKF_TRAIN_OPTIM_EMA_H
#define SKF_TRAIN_OPTIM_EMA_H

#include "skiff/ema.h"
#include "train/optim/coverage.h"
#include "train/optim/update.h"

typedef struct {
    char *name;
    skf__tensor *source, *average;
    skf__tensor *aside; /* the source's own value, while the average is applied */
    bool is_buffer;
} skf__averaged;

struct skf_ema {
    skf__averaged *items;
    skf__update_tensor *entries;
    size_t count;
    skf__coverage coverage;
    skf__counters counters;
    bool ramps, applied;
};

/* Refuses NULL, a pending error, and an average that is in its module. */
bool skf__check_ema_idle(const skf_ema *ema, const char *who);

/* Refuses a tensor whose own value any average has set aside. */
static inline bool skf__check_own_value(const skf__tensor *t, const char *name, const char *who)
{
    return !t->storage->averaged ||
           skf__fail(SKF_EINVAL, who, "\"%s\" holds its average; call skf_ema_restore() first", name);
}

#endif
