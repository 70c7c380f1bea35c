/* Comma-separated lists of patterns over dotted names. */
#ifndef SKF_NN_GLOB_H
#define SKF_NN_GLOB_H

#include "skiff/base.h"

/* A piece of a list, without the spaces around it. */
typedef struct {
    const char *text;
    int length;
} skf__pattern;

/* Takes the next pattern that is not empty off `*list`, which may be NULL. False at the end. */
bool skf__next_pattern(const char **list, skf__pattern *pattern);
/* Whether the pattern, in which `*` is any text, is the whole name or that of a module above it. */
bool skf__pattern_matches(skf__pattern pattern, const char *name);
bool skf__any_pattern_matches(const char *list, const char *name);

#endif
