/* Matching dotted names against globs. */
#include "nn/glob.h"

#include <string.h>

bool skf__next_glob(const char **list, skf__glob *glob)
{
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, ", "), *end = start + strcspn(start, ",");
    *list = end;
    while (end > start && end[-1] == ' ')
        end--;
    *glob = (skf__glob){start, (int)(end - start)};
    return end > start;
}

bool skf__glob_matches(skf__glob glob, const char *name)
{
    const char *at = glob.text, *end = at + glob.length;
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

bool skf__any_glob_matches(const char *list, const char *name)
{
    for (skf__glob glob; skf__next_glob(&list, &glob);)
        if (skf__glob_matches(glob, name))
            return true;
    return false;
}
