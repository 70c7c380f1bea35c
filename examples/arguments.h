/* Command-line parsing for the example programs. */
#ifndef EXAMPLES_ARGUMENTS_H
#define EXAMPLES_ARGUMENTS_H

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One row of a table that ends with `{0}`. Set one of the four targets, which holds the default. A name without "--"
 * is a positional argument, which is required unless it has a default. */
typedef struct {
    const char *name, *help;
    const char **text;
    int64_t *count; /* 0..2^31-1 */
    double *number; /* finite, and not negative */
    bool *flag;
    const char *choices; /* for text: "one|two" */
    bool positive;       /* for a count: not 0 */
} argument;

static inline bool is_positional(const argument *a)
{
    return a->name[0] != '-';
}

static inline void print_usage(const char *program, const char *about, const argument *table)
{
    printf("usage: %s [options]", program);
    for (const argument *a = table; a->name; a++)
        if (is_positional(a))
            printf(" %s", a->name);
    printf("\n%s\n\n", about);
    for (const argument *a = table; a->name; a++) {
        char left[64];
        const char *value = a->flag || is_positional(a) ? "" : a->choices ? a->choices : a->text ? "TEXT" : "N";
        snprintf(left, sizeof left, "%s %s", a->name, value);
        printf("  %-22s %s", left, a->help);
        if (a->text && *a->text)
            printf(" (%s)", *a->text);
        if ((a->count && *a->count) || (a->number && *a->number > 0))
            printf(" (%g)", a->count ? (double)*a->count : *a->number);
        putchar('\n');
    }
    printf("  %-22s %s\n", "--help", "show this text");
}

static inline bool is_choice(const char *value, const char *choices)
{
    for (size_t length;; choices += length + 1) {
        length = strcspn(choices, "|");
        if (strlen(value) == length && strncmp(value, choices, length) == 0)
            return true;
        if (!choices[length])
            return false;
    }
}

static inline bool store_argument(const argument *a, const char *value)
{
    char *end = NULL;
    if (a->text) {
        *a->text = value;
        return !a->choices || is_choice(value, a->choices);
    }
    if (a->count) {
        *a->count = strtoll(value, &end, 10);
        return *value && !*end && *a->count >= a->positive && *a->count <= INT32_MAX;
    }
    if (a->number)
        *a->number = strtod(value, &end);
    return a->number && *value && !*end && isfinite(*a->number) && *a->number >= 0;
}

static inline _Noreturn void reject_argument(const char *program, const char *name, const char *fault,
                                             const char *detail)
{
    fprintf(stderr, "%s: %s %s%s; see --help\n", program, name, fault, detail);
    exit(2);
}

/* Fills the table's targets from `--name value`, `--name=value` and positional arguments. Exits on --help or a mistake.
 * With `rest`, further positional arguments move to argv[1], argv[2], ..., and it receives their number. */
static inline void parse_arguments_and_rest(int argc, char **argv, const char *about, const argument *table, int *rest)
{
    const char *program = strrchr(argv[0], '/') ? strrchr(argv[0], '/') + 1 : argv[0];
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_usage(program, about, table);
            exit(0);
        }
    const argument *positional = table;
    for (int i = 1; i < argc; i++) {
        const bool named = argv[i][0] == '-';
        const size_t length = strcspn(argv[i], "=");
        const argument *a = named ? table : positional;
        while (a->name && !(named ? strlen(a->name) == length && !strncmp(a->name, argv[i], length) : is_positional(a)))
            a++;
        if (!a->name && !named && rest) {
            argv[++*rest] = argv[i];
            continue;
        }
        if (!a->name)
            reject_argument(program, argv[i], "is not a known argument", "");
        if (!named)
            positional = a + 1;
        if (a->flag && !argv[i][length]) {
            *a->flag = true;
            continue;
        }
        const char *value = !named ? argv[i] : argv[i][length] ? argv[i] + length + 1 : argv[++i];
        if (!value || !store_argument(a, value))
            reject_argument(program, a->name, "takes ",
                            a->choices    ? a->choices
                            : a->positive ? "a whole number above 0"
                            : a->count    ? "a whole number that is not negative"
                            : a->number   ? "a number that is not negative"
                            : a->text     ? "a value"
                                          : "no value");
    }
    for (const argument *a = table; a->name; a++)
        if (is_positional(a) && a->text && !*a->text)
            reject_argument(program, a->name, "is missing", "");
}

static inline void parse_arguments(int argc, char **argv, const char *about, const argument *table)
{
    parse_arguments_and_rest(argc, argv, about, table, NULL);
}

#endif
