/* Comma-separated lists of globs over dotted names. */
#ifndef SKF_NN_GLOB_H
#define SKF_NN_GLOB_H

#include "skiff/base.h"

/* A piece of a list, without the spaces around it. */
typedef struct {
    const char *text;
    int length;
} skf__glob;

/* Takes the next glob that is not empty off `*list`, which may be NULL. False at the end. */
bool skf__next_glob(const char **list, skf__glob *glob);
/* Whether the glob, in which `*` is any text, is the whole name or that of a module above it. */
bool skf__glob_matches(skf__glob glob, const char *name);
bool skf__any_glob_matches(const char *list, const char *name);

#endif
