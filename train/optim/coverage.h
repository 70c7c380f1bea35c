/* Whether an optimizer or an average still holds the parameters that its module has. */
#ifndef SKF_TRAIN_OPTIM_COVERAGE_H
#define SKF_TRAIN_OPTIM_COVERAGE_H

#include "nn/module.h"

/* All zeros follows no module. */
typedef struct {
    skf__module_link *link;
    uint64_t revision;      /* of the module, when `added` was listed */
    skf__tensor_list added; /* the module's parameters that are not held */
} skf__coverage;

/* Starts to follow m, all of whose parameters are held. */
bool skf__cover(skf__coverage *coverage, skf_module *m);
void skf__coverage_free(skf__coverage *coverage);
/* The module, or NULL if there is none or it has been freed. */
skf_module *skf__covered_module(const skf__coverage *coverage);

/* Gives one of the tensors that are held. */
typedef const skf__tensor *(*skf__held_at)(const void *holder, size_t index);
bool skf__list_added(skf__coverage *coverage, skf__held_at held_at, const void *holder, size_t count, const char *who);

/* Brings `added` up to date, which costs nothing unless the tree has changed. */
static inline bool skf__refresh_coverage(skf__coverage *coverage, skf__held_at held_at, const void *holder,
                                         size_t count, const char *who)
{
    return !coverage->link || coverage->link->revision == coverage->revision ||
           skf__list_added(coverage, held_at, holder, count, who);
}

/* Adds to a recorded step's digest all that a check of the added parameters looks at. */
uint64_t skf__digest_coverage(const skf__coverage *coverage, uint64_t digest);

#endif
