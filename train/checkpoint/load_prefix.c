/* Finding a module's names in a file that has them under a key, or behind the prefix of one of PyTorch's wrappers. */
#include "core/memory.h"
#include "formats/archive/archive.h"
#include "train/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_PREFIX = 1024, MOST_WRAPPERS = 4 };

typedef struct {
    const skf__loading *loading;
    const char **names; /* the module's, sorted */
    char prefix[LONGEST_PREFIX], best[LONGEST_PREFIX];
    size_t best_count;
} search;

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static size_t count_under(const skf__safetensors *file, const char *prefix)
{
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++)
        count += starts_with(file->tensors[i].name, prefix);
    return count;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The prefix that yields most of the module's names wins. The shorter one wins a tie, unless that is at none. */
static bool try_prefix(search *s)
{
    const skf__checkpoint *checkpoint = &s->loading->checkpoint;
    const skf__safetensors *file = s->loading->file;
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++) {
        if (!starts_with(file->tensors[i].name, s->prefix))
            continue;
        char *name = skf__renamed(checkpoint->options.rename, file->tensors[i].name + strlen(s->prefix));
        if (!name)
            return false;
        count += bsearch((const void *)&name, (const void *)s->names, checkpoint->model.count, sizeof *s->names,
                         by_text) != NULL;
        skf__free(name);
    }
    if (count > s->best_count || s->best_count == 0) {
        s->best_count = count;
        memcpy(s->best, s->prefix, sizeof s->best);
    }
    return true;
}

/* Lengthens the prefix by that of DataParallel or torch.compile, if all the names under it go on with one. */
static bool add_wrapper(const skf__safetensors *file, char *prefix)
{
    static const char *const wrappers[] = {"module.", "_orig_mod."};
    const size_t length = strlen(prefix), count = count_under(file, prefix);
    for (size_t i = 0; count > 0 && i < SKF__COUNT(wrappers); i++) {
        snprintf(prefix + length, LONGEST_PREFIX - length, "%s", wrappers[i]);
        if (count_under(file, prefix) == count)
            return true;
    }
    prefix[length] = '\0';
    return false;
}

static bool choose_prefix(search *s, const char *key)
{
    const skf__safetensors *file = s->loading->file;
    bool ok = s->loading->checkpoint.options.key || try_prefix(s);
    if (*key) {
        snprintf(s->prefix, sizeof s->prefix, "%s.", key);
        ok = ok && try_prefix(s);
    }
    for (int i = 0; ok && i < MOST_WRAPPERS && add_wrapper(file, s->prefix); i++)
        ok = try_prefix(s);
    return ok;
}

bool skf__strip_prefix(skf__loading *loading)
{
    const skf__checkpoint *checkpoint = &loading->checkpoint;
    const char *key = checkpoint->options.key ? checkpoint->options.key : loading->file->usual_key;
    search s = {.loading = loading};
    if (checkpoint->options.key) {
        snprintf(s.prefix, sizeof s.prefix, "%s.", key);
        if (count_under(loading->file, s.prefix) == 0)
            return skf__fail(SKF_EFORMAT, checkpoint->who, "%s has no tensors under the key \"%.200s\"",
                             checkpoint->path, key);
    } else if (!*key && !add_wrapper(loading->file, s.best)) {
        return true;
    }
    if (!skf__check_selection(checkpoint) || !(s.names = skf__calloc(checkpoint->model.count + 1, sizeof *s.names)))
        return false;
    for (size_t i = 0; i < checkpoint->model.count; i++)
        s.names[i] = checkpoint->model.items[i].name;
    qsort((void *)s.names, checkpoint->model.count, sizeof *s.names, by_text);
    const bool ok = choose_prefix(&s, key);
    skf__free((void *)s.names);
    if (ok)
        skf__weights_narrow(loading->file, s.best);
    return ok;
}
