/* Finding a string, a class of characters or a regular expression in a text. */
#ifndef SKF_DATA_TEXT_TOKENIZER_PATTERN_H
#define SKF_DATA_TEXT_TOKENIZER_PATTERN_H

#include "data/text/tokenizer/settings.h"

/* One of the three is set. Any number of threads may search with it. */
typedef struct {
    skf__span literal;
    bool (*has)(int32_t code);
    struct re_pattern_buffer *regex;
} skf__pattern;

/* The part's "pattern", which is {"String": ...} or {"Regex": ...}. */
bool skf__read_pattern(const skf__settings *settings, skf__pattern *pattern);
bool skf__compile_pattern(const skf__settings *settings, skf__span regex, skf__pattern *pattern);
void skf__free_pattern(skf__pattern *pattern);

/* Calls `visit` in order for each match, which may be empty, and for each stretch between matches. */
bool skf__scan(const skf__pattern *pattern, skf__span text, bool (*visit)(skf__span part, bool matches, void *user),
               void *user, const char *who);
/* Appends the text with `content` for each match. It is SKF_ELIMIT if `out` would grow past `limit` bytes. */
bool skf__put_replaced(skf__chars *out, skf__span text, const skf__pattern *pattern, skf__span content, size_t limit,
                       const char *who);
/* That limit for all the steps that a text goes through, which would otherwise multiply each other's growth. */
static inline size_t skf__growth_limit(skf__span text)
{
    return 64 * text.size + 1024;
}

#endif
