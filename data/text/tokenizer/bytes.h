/* Stretches of UTF-8, growing buffers of it, and its characters. */
#ifndef SKF_DATA_TEXT_TOKENIZER_BYTES_H
#define SKF_DATA_TEXT_TOKENIZER_BYTES_H

#include "core/memory.h"

#include <string.h>

typedef struct {
    const char *text;
    size_t size;
} skf__span;

/* Empty when zeroed. Its owner calls skf__free(text). */
typedef struct {
    char *text;
    size_t size, capacity;
} skf__chars;

static inline skf__span skf__span_of(const skf__chars *chars)
{
    return (skf__span){chars->text ? chars->text : "", chars->size};
}

static inline skf__span skf__slice(skf__span span, size_t start, size_t end)
{
    return (skf__span){span.text + start, end - start};
}

static inline bool skf__starts_with(skf__span span, skf__span start)
{
    return span.size >= start.size && memcmp(span.text, start.text, start.size) == 0;
}

static inline bool skf__same_span(skf__span a, skf__span b)
{
    return a.size == b.size && skf__starts_with(a, b);
}

#define SKF__SPAN(literal) ((skf__span){literal, sizeof(literal) - 1})
/* The arguments of "%.*s", for a message. */
#define SKF__SHOWN(span) (int)((span).size < 100 ? (span).size : 100), (span).text

static inline bool skf__put(skf__chars *chars, skf__span span)
{
    if (span.size == 0)
        return true;
    const size_t needed = chars->size + span.size;
    if ((!chars->text || needed > chars->capacity) && !skf__grow(&chars->text, &chars->capacity, needed, 1))
        return false;
    memcpy(chars->text + chars->size, span.text, span.size);
    chars->size = needed;
    return true;
}

static inline bool skf__put_code(skf__chars *chars, int32_t code)
{
    if (!SKF__RESERVE(chars->text, chars->capacity, chars->size + 4))
        return false;
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    chars->text[chars->size++] = (char)(more ? (0xff80 >> more & 0xff) | code >> 6 * more : code);
    for (int i = more - 1; i >= 0; i--)
        chars->text[chars->size++] = (char)(0x80 | (code >> 6 * i & 0x3f));
    return true;
}

static inline bool skf__continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The character at `*at` in valid UTF-8, which it then steps over. */
static inline int32_t skf__next_code(skf__span span, size_t *at)
{
    int32_t code = (uint8_t)span.text[(*at)++];
    if (code < 0x80)
        return code;
    int more = 1 + (code >= 0xe0) + (code >= 0xf0);
    for (code &= 0x3f >> more; more > 0; more--)
        code = code << 6 | (span.text[(*at)++] & 0x3f);
    return code;
}

/* The character before `*at`, which it then steps back over. */
static inline int32_t skf__previous_code(skf__span span, size_t *at)
{
    while (skf__continues(span.text[--*at]))
        continue;
    return skf__next_code(span, &(size_t){*at});
}

/* How many bytes at the start of a span that is not empty could begin a character. `*whole` says whether they are one.
 */
static inline size_t skf__character_start(skf__span span, bool *whole)
{
    const uint8_t first = (uint8_t)span.text[0];
    const size_t length = first < 0x80 ? 1 : first < 0xc2 || first > 0xf4 ? 0 : 2 + (first >= 0xe0) + (first >= 0xf0);
    uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    size_t have = length > 0;
    for (; have < length && have < span.size; have++, low = 0x80, high = 0xbf)
        if ((uint8_t)span.text[have] < low || (uint8_t)span.text[have] > high)
            break;
    *whole = length > 0 && have == length;
    return have;
}

/* The length of the longest start that is UTF-8. */
static inline size_t skf__valid_length(skf__span span)
{
    size_t at = 0;
    for (bool whole = true; whole && at < span.size;) {
        const size_t length =
            (uint8_t)span.text[at] < 0x80 ? 1 : skf__character_start(skf__slice(span, at, span.size), &whole);
        at += whole ? length : 0;
    }
    return at;
}

/* Byte-level vocabularies spell a printable byte of Latin-1 as itself, and the 68 others as U+0100 and up. */
static inline int32_t skf__byte_to_code(uint8_t byte)
{
    return byte <= ' '                    ? 0x100 + byte
           : byte >= 0x7f && byte <= 0xa0 ? 0x121 + byte - 0x7f
           : byte == 0xad                 ? 0x143
                                          : byte;
}

/* -1 for a character that spells no byte. */
static inline int skf__code_to_byte(int32_t code)
{
    const int byte = code < 0x100 ? code : code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7f : 0xad;
    return skf__byte_to_code((uint8_t)byte) == code ? byte : -1;
}

#endif
