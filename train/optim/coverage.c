/* Finding the parameters that a module has gained since an optimizer or an average was made. */
#include "train/optim/coverage.h"

#include "core/memory.h"

#include <stdlib.h>

bool skf__cover(skf__coverage *coverage, skf_module *m)
{
    coverage->link = skf__link_module(m);
    if (coverage->link)
        coverage->revision = coverage->link->revision;
    return coverage->link != NULL;
}

void skf__coverage_free(skf__coverage *coverage)
{
    skf__release_link(coverage->link);
    skf__tensor_list_free(&coverage->added);
}

skf_module *skf__covered_module(const skf__coverage *coverage)
{
    return coverage->link ? coverage->link->module : NULL;
}

static int by_address(const void *left, const void *right)
{
    const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

static void keep_unheld(skf__tensor_list *list, const uintptr_t *held, size_t held_count)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const skf__named_tensor *item = &list->items[i];
        const uintptr_t address = (uintptr_t)item->tensor;
        if (!item->is_buffer && !bsearch(&address, held, held_count, sizeof address, by_address)) {
            list->items[kept++] = *item;
        } else {
            skf__free(item->name);
            skf__release(item->tensor);
        }
    }
    list->count = kept;
}

bool skf__list_added(skf__coverage *coverage, skf__held_at held_at, const void *holder, size_t count, const char *who)
{
    skf__tensor_list_free(&coverage->added);
    skf_module *m = coverage->link->module;
    uintptr_t *held = skf__calloc(count + 1, sizeof *held);
    const bool ok = held && (!m || skf__list_tensors(m, who, &coverage->added));
    if (ok) {
        for (size_t i = 0; i < count; i++)
            held[i] = (uintptr_t)held_at(holder, i);
        qsort(held, count, sizeof *held, by_address);
        keep_unheld(&coverage->added, held, count);
        coverage->revision = coverage->link->revision;
    }
    skf__free(held);
    return ok;
}

uint64_t skf__digest_coverage(const skf__coverage *coverage, uint64_t digest)
{
    for (size_t i = 0; i < coverage->added.count; i++) {
        const skf__tensor *t = coverage->added.items[i].tensor;
        digest = skf__mix(digest, (uint64_t)t->requires_grad << 1 | !t->storage->optimizers);
    }
    return skf__mix(digest, coverage->link ? coverage->link->revision : 0);
}
