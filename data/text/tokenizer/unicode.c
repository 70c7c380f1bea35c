/* Characters' classes and normal forms, over utf8proc. */
#include "data/text/tokenizer/unicode.h"

#include "core/library.h"
#include "core/sync.h"
#include "data/text/tokenizer/unicode_tables.h"

#include <stdlib.h>
#include <utf8proc.h>

#define UTF8PROC_FUNCTIONS(X) \
    X(utf8proc_get_property) X(utf8proc_tolower) X(utf8proc_decompose_char) X(utf8proc_normalize_utf32)

static struct {
    UTF8PROC_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_utf8proc(void)
{
    const skf__library wanted = {"libutf8proc.so",
                                 "utf8proc",
                                 "libutf8proc-dev",
                                 {"libutf8proc.so.3", "libutf8proc.so.2"},
                                 .symbols = SKF__SYMBOLS(UTF8PROC_FUNCTIONS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

bool skf__unicode_start(const char *who)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_utf8proc);
    return library.ready || skf__fail(SKF_EUNSUPPORTED, who, "%s", library.why.text);
}

static bool is_among(int32_t code, const skf__code_range *ranges, size_t count)
{
    while (count > 1) {
        const size_t half = count / 2;
        ranges += ranges[half].first <= code ? half : 0;
        count -= half;
    }
    return code >= ranges->first && code <= ranges->last;
}
#define AMONG(code, ranges) is_among(code, ranges, SKF__COUNT(ranges))

static bool has_category(int32_t code, uint32_t categories)
{
    return categories >> library.utf8proc_get_property(code)->category & 1;
}
/* The categories from one to another, in utf8proc's order. */
#define CATEGORIES(first, last) ((2U << UTF8PROC_CATEGORY_##last) - (1U << UTF8PROC_CATEGORY_##first))
#define CORRECTED(code, name, categories) \
    (has_category(code, categories) ? !AMONG(code, fewer_##name) : AMONG(code, more_##name))

static bool is_digit(int32_t code)
{
    return code >= '0' && code <= '9';
}

static bool is_ascii_letter(int32_t code)
{
    return (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
}

bool skf__is_space(int32_t code)
{
    if (code < 0x1680)
        return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85 || code == 0xa0;
    return code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f ||
           code == 0x205f || code == 0x3000;
}

bool skf__is_control(int32_t code)
{
    if (code < 0x80)
        return code == 0x7f || (code < ' ' && code != '\t' && code != '\n' && code != '\r');
    return CORRECTED(code, controls, CATEGORIES(CC, CO));
}

bool skf__is_punctuation(int32_t code)
{
    if (code < 0x80)
        return code > ' ' && code < 0x7f && !is_digit(code) && !is_ascii_letter(code);
    return CORRECTED(code, punctuation, CATEGORIES(PC, PO));
}

bool skf__is_nonspacing_mark(int32_t code)
{
    return code >= 0x80 && CORRECTED(code, marks, CATEGORIES(MN, MN));
}

bool skf__is_number(int32_t code)
{
    return code < 0x80 ? is_digit(code) : CORRECTED(code, numbers, CATEGORIES(ND, NO));
}

bool skf__is_word_part(int32_t code)
{
    if (code < 0x80)
        return is_digit(code) || is_ascii_letter(code) || code == '_';
    return CORRECTED(code, word_parts, CATEGORIES(LU, NL) | CATEGORIES(PC, PC));
}

static int compare_case_pairs(const void *code, const void *pair)
{
    return *(const int32_t *)code - ((const skf__case_pair *)pair)->upper;
}

bool skf__put_lower_case(skf__chars *out, int32_t code)
{
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    if (code < 0x80)
        return skf__put_code(out, is_ascii_letter(code) ? code | 0x20 : code);
    if (code == DOTTED_I)
        return skf__put_code(out, 'i') && skf__put_code(out, DOT_ABOVE);
    const skf__case_pair *pair =
        bsearch(&code, more_lower_case, SKF__COUNT(more_lower_case), sizeof *pair, compare_case_pairs);
    return skf__put_code(out, pair ? pair->lower : library.utf8proc_tolower(code));
}

const skf__code_range *skf__regex_additions(char category, size_t *count)
{
    *count = category == 'L' ? SKF__COUNT(more_regex_letters) : SKF__COUNT(more_regex_numbers);
    return category == 'L' ? more_regex_letters : more_regex_numbers;
}

/* A character of a decomposed text. utf8proc orders a run of marks in quadratic time, so that is done here. */
typedef struct {
    int32_t code, class;
    size_t place;
} character;

typedef struct {
    character *items;
    size_t count, capacity;
} characters;

static bool decompose(characters *run, int32_t code, bool compatible)
{
    enum { MOST_PARTS = 18 }; /* U+FDFA has them */
    int32_t parts[MOST_PARTS] = {code};
    const bool is_known = !AMONG(code, never_normalized);
    const utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0);
    const ptrdiff_t count = is_known ? library.utf8proc_decompose_char(code, parts, MOST_PARTS, options, NULL) : 1;
    for (ptrdiff_t i = 0; i < count && i < MOST_PARTS; i++) {
        if (!SKF__RESERVE(run->items, run->capacity, run->count + 1))
            return false;
        const int32_t class = is_known ? library.utf8proc_get_property(parts[i])->combining_class : 0;
        run->items[run->count] = (character){parts[i], class, run->count};
        run->count++;
    }
    return true;
}

static int compare_marks(const void *first, const void *second)
{
    const character *a = first, *b = second;
    return a->class != b->class ? a->class - b->class : (a->place > b->place) - (a->place < b->place);
}

static void order_marks(characters *run)
{
    for (size_t start = 0, end = 0; start < run->count; start = ++end) {
        while (end < run->count && run->items[end].class != 0)
            end++;
        if (end - start > 1)
            qsort(run->items + start, end - start, sizeof *run->items, compare_marks);
    }
}

/* -1 if the two make none. */
static int32_t composite(int32_t starter, int32_t next)
{
    enum { BEFORE_HANGUL_FINALS = 0x11a7 }; /* some releases of utf8proc take it for an empty final, and drop it */
    int32_t pair[] = {starter, next};
    const bool composed = next != BEFORE_HANGUL_FINALS &&
                          library.utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) == 1;
    return composed && !AMONG(pair[0], never_normalized) ? pair[0] : -1;
}

static void compose_run(characters *run)
{
    character *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < run->count; i++) {
        const character next = run->items[i];
        const bool reaches = starter && (starter == &run->items[kept - 1] || run->items[kept - 1].class < next.class);
        const int32_t both = reaches ? composite(starter->code, next.code) : -1;
        if (reaches && both >= 0) {
            starter->code = both;
            continue;
        }
        starter = next.class == 0 ? &run->items[kept] : starter;
        run->items[kept++] = next;
    }
    run->count = kept;
}

bool skf__put_normal_form(skf__chars *out, skf__span text, bool compatible, bool compose)
{
    characters run = {0};
    bool ok = true;
    /* Nothing reaches back across an ASCII character, so the text is done in runs that start at the last of some. */
    for (size_t at = 0; ok && at < text.size;) {
        const size_t start = at;
        while (at + 1 < text.size && (uint8_t)(text.text[at] | text.text[at + 1]) < 0x80)
            at++;
        ok = skf__put(out, skf__slice(text, start, at));
        run.count = 0;
        do
            ok = ok && decompose(&run, skf__next_code(text, &at), compatible);
        while (ok && at < text.size && (uint8_t)text.text[at] >= 0x80);
        order_marks(&run);
        if (compose)
            compose_run(&run);
        for (size_t i = 0; ok && i < run.count; i++)
            ok = skf__put_code(out, run.items[i].code);
    }
    skf__free(run.items);
    return ok;
}
