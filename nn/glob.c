/* Matching dotted names against patterns. */
#include "nn/glob.h"

#include <string.h>

bool skf__next_pattern(const char **list, skf__pattern *pattern)
{
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, ", "), *end = start + strcspn(start, ",");
    *list = end;
    while (end > start && end[-1] == ' ')
        end--;
    *pattern = (skf__pattern){start, (int)(end - start)};
    return end > start;
}

bool skf__pattern_matches(skf__pattern pattern, const char *name)
{
    const char *at = pattern.text, *end = at + pattern.length;
    const char *after_star = NULL, *star_end = NULL; /* only the last star ever needs to take more */
    for (;;) {
        if (at == end && (*name == '\0' || *name == '.'))
            return true;
        if (at < end && *at == '*') {
            after_star = ++at;
            star_end = name;
        } else if (at < end && *at == *name) {
            at++;
            name++;
        } else if (after_star && *star_end) {
            at = after_star;
            name = ++star_end;
        } else {
            return false;
        }
    }
}

bool skf__any_pattern_matches(const char *list, const char *name)
{
    for (skf__pattern pattern; skf__next_pattern(&list, &pattern);)
        if (skf__pattern_matches(pattern, name))
            return true;
    return false;
}
