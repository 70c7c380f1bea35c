/* Writes the chain of calls that starts an error's message. */
#include "core/blame.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_PART = 200, MOST_SHOWN = 8 };

__thread const skf__blame *skf__innermost_blame __attribute__((tls_model("initial-exec")));

/* The innermost open call with this name, or NULL. */
static const skf__blame *find(const skf__blame *blame, const char *who)
{
    while (blame && strcmp(blame->who, who) != 0)
        blame = blame->outer;
    return blame;
}

static size_t append(const skf__blame *blame, char *text, size_t size, size_t length)
{
    char room[LONGEST_PART + 1];
    const char *subject = blame->describe ? blame->describe(blame->subject, room, sizeof room) : "";
    snprintf(text + length, size - length, "%.*s%s%s: ", LONGEST_PART, blame->who, *subject ? " of " : "", subject);
    return length + strlen(text + length);
}

size_t skf__write_blame(const skf__blame *calls, const char *who, char *text, size_t size)
{
    /* An error that names an open call is that call's own, whichever of its parts found it. */
    const skf__blame own = {.outer = calls, .who = who}, *open = find(calls, who), *shown[MOST_SHOWN];
    size_t count = 0, length = 0;
    for (const skf__blame *blame = open ? open : &own; blame; blame = blame->outer) {
        /* Of calls nested in their like, the innermost speaks. The last place goes to the outermost call. */
        if (count == 0 || strcmp(blame->who, shown[count - 1]->who) != 0)
            shown[count < MOST_SHOWN ? count++ : count - 1] = blame;
    }
    while (count > 0)
        length = append(shown[--count], text, size, length);
    return length;
}
