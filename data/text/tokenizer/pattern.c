/* Searching for patterns, with Oniguruma for regular expressions. */
#include "data/text/tokenizer/pattern.h"

#include "core/library.h"
#include "core/sync.h"
#include "data/text/tokenizer/unicode.h"

#include <limits.h>
#include <oniguruma.h>
#include <stdio.h>

#define ONIGURUMA_SYMBOLS(X)                        \
    X(OnigEncodingUTF8)                             \
    X(OnigSyntaxOniguruma)                          \
    X(onig_initialize)                              \
    X(onig_new)                                     \
    X(onig_free)                                    \
    X(onig_error_code_to_str)                       \
    X(onig_search_with_param)                       \
    X(onig_region_free)                             \
    X(onig_new_match_param)                         \
    X(onig_free_match_param)                        \
    X(onig_set_retry_limit_in_match_of_match_param) \
    X(onig_set_retry_limit_in_search_of_match_param)

static struct {
    ONIGURUMA_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_oniguruma(void)
{
    const skf__library wanted = {
        "libonig.so.5", "Oniguruma", "libonig5", {"libonig.so.5"}, .symbols = SKF__SYMBOLS(ONIGURUMA_SYMBOLS)};
    library.why = (skf__reason){"Oniguruma did not start"};
    library.ready = skf__load_library(&wanted, &library, &library.why) &&
                    library.onig_initialize(&library.OnigEncodingUTF8, 1) == ONIG_NORMAL;
}

/* \p{L} or \p{N}, or with \P the rest, as a class that has the characters of later versions of Unicode too. */
static bool put_class(skf__chars *out, char category, bool negated)
{
    char text[40];
    size_t count;
    const skf__code_range *ranges = skf__regex_additions(category, &count);
    bool ok = skf__put(
        out, (skf__span){text, (size_t)snprintf(text, sizeof text, "[%s\\p{%c}", negated ? "^" : "", category)});
    for (size_t i = 0; ok && i < count; i++) {
        const int size =
            snprintf(text, sizeof text, "\\x{%x}-\\x{%x}", (unsigned)ranges[i].first, (unsigned)ranges[i].last);
        ok = skf__put(out, (skf__span){text, (size_t)size});
    }
    return ok && skf__put(out, SKF__SPAN("]"));
}

static bool put_with_wider_classes(skf__chars *out, skf__span regex)
{
    bool ok = true;
    for (size_t at = 0, length; ok && at < regex.size; at += length) {
        const char *next = regex.text + at;
        const bool is_class = regex.size - at >= 5 && next[0] == '\\' && (next[1] == 'p' || next[1] == 'P') &&
                              next[2] == '{' && (next[3] == 'L' || next[3] == 'N') && next[4] == '}';
        length = is_class ? 5 : next[0] == '\\' && at + 1 < regex.size ? 2 : 1;
        ok = is_class ? put_class(out, next[3], next[1] == 'P') : skf__put(out, (skf__span){next, length});
    }
    return ok;
}

bool skf__compile_pattern(const skf__settings *settings, skf__span regex, skf__pattern *pattern)
{
    enum { LONGEST = 4096 };
    static skf__once_flag once = SKF__ONCE_INIT;
    if (regex.size > LONGEST)
        return skf__refuse(settings, SKF_ELIMIT, "has a regular expression past the limit of %d bytes", LONGEST);
    skf__once(&once, load_oniguruma);
    if (!library.ready)
        return skf__fail(SKF_EUNSUPPORTED, SKF__LOADING, "%s", library.why.text);
    skf__chars wider = {0};
    bool ok = put_with_wider_classes(&wider, regex);
    const OnigUChar *start = (const OnigUChar *)skf__span_of(&wider).text;
    OnigErrorInfo place = {0};
    const int result = ok ? library.onig_new(&pattern->regex, start, start + wider.size, ONIG_OPTION_NONE,
                                             library.OnigEncodingUTF8, library.OnigSyntaxOniguruma, &place)
                          : ONIG_NORMAL;
    if (result != ONIG_NORMAL) {
        OnigUChar cause[4 * ONIG_MAX_ERROR_MESSAGE_LEN];
        library.onig_error_code_to_str(cause, result, &place);
        ok = skf__refuse(settings, result == ONIGERR_MEMORY ? SKF_ENOMEM : SKF_EFORMAT,
                         "cannot compile the regular expression \"%.*s\": %s", SKF__SHOWN(regex), (const char *)cause);
    }
    skf__free(wider.text);
    return ok;
}

bool skf__read_pattern(const skf__settings *settings, skf__pattern *pattern)
{
    const json_t *given = json_object_get(settings->json, "pattern");
    const json_t *regex = json_object_get(given, "Regex"), *text = regex ? regex : json_object_get(given, "String");
    if (!json_is_string(text) || json_object_size(given) != 1)
        return skf__refuse(settings, SKF_EFORMAT, "needs a \"String\" or a \"Regex\" as \"pattern\"");
    const skf__span span = {json_string_value(text), json_string_length(text)};
    if (span.size == 0)
        return skf__refuse(settings, SKF_EUNSUPPORTED, "has an empty \"pattern\", which is not implemented");
    if (regex)
        return skf__compile_pattern(settings, span, pattern);
    pattern->literal = span;
    return true;
}

void skf__free_pattern(skf__pattern *pattern)
{
    if (pattern->regex)
        library.onig_free(pattern->regex);
}

typedef struct {
    const skf__pattern *pattern;
    skf__span text;
    size_t start, end; /* of the last match */
    bool failed;
    OnigRegion region;
    OnigMatchParam *limits;
    const char *who;
} search;

static bool find_regex(search *s, size_t from)
{
    /* Published expressions step back a few times for each byte. One that needs far more may never finish. */
    const unsigned long retries = 100000 + 64 * (unsigned long)(s->text.size - from);
    if (s->text.size > INT_MAX) {
        s->failed = true;
        return skf__fail(SKF_ELIMIT, s->who, "the text is past the limit of 2 GiB for a regular expression");
    }
    int result = ONIGERR_MEMORY;
    if (s->limits || (s->limits = library.onig_new_match_param())) {
        const OnigUChar *text = (const OnigUChar *)s->text.text, *end = text + s->text.size;
        library.onig_set_retry_limit_in_match_of_match_param(s->limits, retries);
        library.onig_set_retry_limit_in_search_of_match_param(s->limits, retries);
        result = library.onig_search_with_param(s->pattern->regex, text, end, text + from, end, &s->region,
                                                ONIG_OPTION_NONE, s->limits);
    }
    if (result == ONIG_MISMATCH)
        return false;
    if (result < 0) {
        s->failed = true;
        return result == ONIGERR_MEMORY
                   ? skf__fail(SKF_ENOMEM, s->who, "out of host memory for a regular expression")
                   : skf__fail(SKF_ELIMIT, s->who, "the tokenizer's regular expression backtracks past its limit");
    }
    s->start = (size_t)s->region.beg[0];
    s->end = (size_t)s->region.end[0];
    /* \K can move a match's start, and an escaped byte can match half of a character. */
    s->failed = s->start < from || s->end < s->start || s->end > s->text.size ||
                (s->start < s->text.size && skf__continues(s->text.text[s->start])) ||
                (s->end < s->text.size && skf__continues(s->text.text[s->end]));
    return !s->failed || skf__fail(SKF_EUNSUPPORTED, s->who,
                                   "the tokenizer's regular expression matches backwards or inside a character");
}

static bool find(search *s, size_t from)
{
    const skf__pattern *pattern = s->pattern;
    if (pattern->regex)
        return find_regex(s, from);
    if (pattern->has) {
        for (s->end = from; (s->start = s->end) < s->text.size;)
            if (pattern->has(skf__next_code(s->text, &s->end)))
                return true;
        return false;
    }
    const char *found = memmem(s->text.text + from, s->text.size - from, pattern->literal.text, pattern->literal.size);
    s->start = found ? (size_t)(found - s->text.text) : 0;
    s->end = s->start + pattern->literal.size;
    return found != NULL;
}

bool skf__scan(const skf__pattern *pattern, skf__span text, bool (*visit)(skf__span part, bool matches, void *user),
               void *user, const char *who)
{
    search s = {pattern, text, .who = who};
    size_t done = 0;
    bool ok = true, has_matched = false;
    for (size_t from = 0; ok && text.size > 0 && !(has_matched && done == text.size) && find(&s, from);) {
        if (has_matched && s.end == done) { /* an empty match does not count right after another match */
            skf__next_code(text, &from);
            continue;
        }
        ok = (s.start == done || visit(skf__slice(text, done, s.start), false, user)) &&
             visit(skf__slice(text, s.start, s.end), true, user);
        from = done = s.end;
        has_matched = true;
    }
    if (s.limits) {
        library.onig_region_free(&s.region, 0);
        library.onig_free_match_param(s.limits);
    }
    return ok && !s.failed && (done == text.size || visit(skf__slice(text, done, text.size), false, user));
}

typedef struct {
    skf__chars *out;
    skf__span content;
    size_t limit;
    const char *who;
} replacing;

static bool put_part(skf__span part, bool matches, void *state)
{
    const replacing *r = state;
    part = matches ? r->content : part;
    return r->out->size + part.size <= r->limit
               ? skf__put(r->out, part)
               : skf__fail(SKF_ELIMIT, r->who, "the tokenizer's replacements grow a text past its limit of %zu bytes",
                           r->limit);
}

bool skf__put_replaced(skf__chars *out, skf__span text, const skf__pattern *pattern, skf__span content, size_t limit,
                       const char *who)
{
    return skf__scan(pattern, text, put_part, &(replacing){out, content, limit, who}, who);
}
