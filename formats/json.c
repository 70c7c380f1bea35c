/* A JSON reader that builds no tree.
 *
 * Jansson writes skiff's JSON, but cannot read it: its parser may drop a byte or abort when an allocation fails, and
 * its tree takes fifteen times the memory of a safetensors header. */
#include "formats/json.h"

#include "formats/files/text_file.h"

#include <string.h>

char skf__json_peek(skf__json *json)
{
    while (**json == ' ' || **json == '\t' || **json == '\n' || **json == '\r')
        ++*json;
    return **json;
}

static bool take(skf__json *json, const char *word)
{
    size_t length = 0;
    while (word[length] && (*json)[length] == word[length])
        length++;
    *json += word[length] ? 0 : length;
    return !word[length];
}

static bool take_digits(skf__json *json)
{
    const char *start = *json;
    while (**json >= '0' && **json <= '9')
        ++*json;
    return *json > start;
}

static bool skip_number(skf__json *json)
{
    take(json, "-");
    if (!(take(json, "0") || take_digits(json)) || (take(json, ".") && !take_digits(json)))
        return false;
    if (!take(json, "e") && !take(json, "E"))
        return true;
    if (!take(json, "+"))
        take(json, "-");
    return take_digits(json);
}

/* The UTF-16 unit of a \u escape, or 0. */
static uint32_t take_unit(skf__json *json)
{
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    if (!take(json, "\\u"))
        return 0;
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++, ++*json) {
        const char *digit = **json ? strchr(digits, **json) : NULL;
        if (!digit)
            return 0;
        unit = unit << 4 | (uint32_t)(digit - digits) % 16;
    }
    return unit;
}

/* The code point of an escape, or 0 for one that is invalid or that a C string cannot hold. */
static uint32_t take_escape(skf__json *json)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = (*json)[1] ? strchr(letters, (*json)[1]) : NULL;
    if (letter) {
        *json += 2;
        return (uint32_t)meanings[letter - letters];
    }
    const uint32_t high = take_unit(json);
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    const uint32_t low = high < 0xDC00 ? take_unit(json) : 0;
    return low >= 0xDC00 && low <= 0xDFFF ? 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00) : 0;
}

static bool take_character(skf__json *json)
{
    const int length = (unsigned char)**json < ' ' ? 0 : skf__utf8_length(*json);
    *json += length;
    return length > 0;
}

static bool take_mark(skf__json *json, char mark)
{
    const bool found = skf__json_peek(json) == mark;
    *json += found;
    return found;
}

static bool skip_string(skf__json *json)
{
    bool ok = take_mark(json, '"');
    while (ok && **json != '"')
        ok = **json == '\\' ? take_escape(json) != 0 : take_character(json);
    return ok && take(json, "\"");
}

static skf_status skip_value(skf__json *json, int depth)
{
    const char first = skf__json_peek(json), last = first == '{' ? '}' : ']';
    if (first == '"')
        return skip_string(json) ? SKF_OK : SKF_EFORMAT;
    if (first != '{' && first != '[')
        return take(json, "true") || take(json, "false") || take(json, "null") || skip_number(json) ? SKF_OK
                                                                                                    : SKF_EFORMAT;
    if (depth == SKF__JSON_MAX_DEPTH)
        return SKF_ELIMIT;
    ++*json;
    if (take_mark(json, last))
        return SKF_OK;
    do {
        const bool has_key = first == '[' || (skip_string(json) && take_mark(json, ':'));
        const skf_status status = has_key ? skip_value(json, depth + 1) : SKF_EFORMAT;
        if (status != SKF_OK)
            return status;
    } while (take_mark(json, ','));
    return take_mark(json, last) ? SKF_OK : SKF_EFORMAT;
}

skf_status skf__json_skip(skf__json *json)
{
    return skip_value(json, 0);
}

bool skf__json_next(skf__json *json)
{
    if (!take_mark(json, ',') && !take_mark(json, '{'))
        take_mark(json, '[');
    return !take_mark(json, '}') && !take_mark(json, ']');
}

size_t skf__json_count(skf__json json)
{
    size_t count = 0;
    for (; skf__json_next(&json); count++)
        do
            skf__json_skip(&json);
        while (take_mark(&json, ':'));
    return count;
}

static char *put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[more] | code >> 6 * more);
    for (int i = more - 1; i >= 0; i--)
        *out++ = (char)(0x80 | (code >> 6 * i & 0x3F));
    return out;
}

const char *skf__json_string(skf__json *json)
{
    if (!take_mark(json, '"'))
        return NULL;
    char *text = *json, *out = text;
    while (**json != '"') {
        if (**json == '\\')
            out = put_utf8(out, take_escape(json));
        else
            *out++ = *(*json)++;
    }
    ++*json;
    *out = '\0';
    take_mark(json, ':');
    return text;
}

bool skf__json_size(skf__json *json, int64_t *size)
{
    skf__json_peek(json);
    skf__json end = *json;
    if (!skip_number(&end))
        return false;
    *size = 0;
    for (const char *at = *json; at < end; at++)
        if (*at < '0' || *at > '9' || __builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *at - '0', size))
            return false;
    *json = end;
    return true;
}
