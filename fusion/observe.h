/* Shows deferred work to the op log and the profiler. */
#ifndef SKF_FUSION_OBSERVE_H
#define SKF_FUSION_OBSERVE_H

#include "core/observe/op_log.h"
#include "fusion/builder.h"

typedef struct {
    bool open;
    skf__observation observation;
} skf__observed_work;

/* For one op's kernel, or a tuned one that is named after it; and for a program whose axes are merged. */
void skf__observe_recipe(skf__observed_work *work, const skf__deferred *recipe);
void skf__observe_program(skf__observed_work *work, const skf__builder *b);

static inline void skf__end_observed_work(skf__observed_work *work)
{
    if (SKF__UNLIKELY(work->open))
        skf__observe_deferred_end(&work->observation);
}

/* `SKF__OBSERVE(recipe, r);` observes the rest of the enclosing block. */
#define SKF__OBSERVE(what, subject)                                                    \
    __attribute__((cleanup(skf__end_observed_work))) skf__observed_work observed_work; \
    if ((observed_work.open = skf__is_watched(skf__self())))                           \
    skf__observe_##what(&observed_work, subject)

#endif
