/* Feeds jansson's parser, and turns its failures into errors. */
#include "formats/json.h"

#include "core/files/text_file.h"
#include "core/memory.h"
#include "formats/input_file.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

enum { ATTEMPTS = 2 };

static bool refuse(const skf__json_reader *reader, skf_status status, const char *cause)
{
    size_t line = 1;
    for (size_t i = 0; i < reader->at; i++)
        line += reader->text[i] == '\n';
    return skf__fail(status, reader->who, "%s has %s: %s, after %zu bytes, in line %zu", reader->name, reader->fault,
                     cause, reader->at, line);
}

typedef struct {
    const char *next, *end;
    bool starved, exhausted;
} input;

/* The parser may go on after a failed allocation, a byte short, and may clear errno. So it gets one byte at a time,
 * and none once an allocation has failed. */
static size_t supply(void *buffer, size_t room, void *state)
{
    (void)room;
    input *in = state;
    in->starved |= errno == ENOMEM;
    in->exhausted = in->next == in->end;
    if (in->starved || in->exhausted)
        return 0;
    *(char *)buffer = *in->next++;
    return 1;
}

char skf__json_peek(skf__json_reader *reader)
{
    for (; reader->at < reader->size; reader->at++) {
        const char next = reader->text[reader->at];
        if (next != ' ' && next != '\t' && next != '\n' && next != '\r')
            return next;
    }
    return '\0';
}

static json_t *read_value(skf__json_reader *reader, size_t longest, size_t flags, bool rounds)
{
    flags |= JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES;
    skf__json_peek(reader);
    const char *start = reader->text + reader->at;
    longest = longest < INT_MAX ? longest : INT_MAX; /* jansson's positions are ints */
    const bool is_cut = reader->size - reader->at > longest;
    /* A malloc that succeeds leaves ENOMEM behind too, if it had to look beyond the heap. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        input in = {start, is_cut ? start + longest : reader->text + reader->size, false, false};
        json_error_t error = {0};
        errno = 0;
        SKF__JSON json_t *value = json_load_callback(supply, &in, flags, &error);
        if (in.starved || errno == ENOMEM || (!value && !error.text[0]))
            continue;
        if (!value && rounds && json_error_code(&error) == json_error_numeric_overflow)
            return read_value(reader, longest, flags | JSON_DECODE_INT_AS_REAL, false);
        reader->at += (size_t)error.position;
        if (is_cut && in.exhausted)
            refuse(reader, SKF_ELIMIT, "a value is longer than its limit");
        else if (value)
            return json_incref(value);
        else if (json_error_code(&error) == json_error_stack_overflow)
            refuse(reader, SKF_ELIMIT, "it nests deeper than the limit");
        else
            refuse(reader, SKF_EFORMAT, error.text);
        return NULL;
    }
    skf__raise(SKF_ENOMEM, reader->who, "out of memory for the JSON of %s", reader->name);
    return NULL;
}

json_t *skf__json_value(skf__json_reader *reader, size_t longest)
{
    return read_value(reader, longest, 0, false);
}

json_t *skf__json_rounded_value(skf__json_reader *reader)
{
    return read_value(reader, SIZE_MAX, 0, true);
}

static const char *read_string(skf__json_reader *reader, size_t *size, size_t flags)
{
    const bool is_string = skf__json_peek(reader) == '"' || refuse(reader, SKF_EFORMAT, "a string is expected");
    char *place = reader->text + reader->at;
    SKF__JSON json_t *value = is_string ? read_value(reader, SIZE_MAX, flags, false) : NULL;
    *size = json_string_length(value);
    return value ? memcpy(place, json_string_value(value), *size + 1) : NULL;
}

const char *skf__json_string(skf__json_reader *reader)
{
    size_t size;
    return read_string(reader, &size, 0);
}

const char *skf__json_sized_string(skf__json_reader *reader, size_t *size)
{
    return read_string(reader, size, JSON_ALLOW_NUL);
}

static bool take(skf__json_reader *reader, char mark)
{
    const bool found = skf__json_peek(reader) == mark;
    reader->at += found;
    return found;
}

/* One of the two functions is set. */
static bool read_members(skf__json_reader *reader, bool (*read)(skf__json_reader *, const char *, void *),
                         bool (*read_sized)(skf__json_reader *, const char *, size_t, void *), void *user)
{
    if (!take(reader, '{'))
        return refuse(reader, SKF_EFORMAT, "'{' is expected");
    if (take(reader, '}'))
        return true;
    do {
        size_t size;
        const char *key = read_string(reader, &size, read_sized ? JSON_ALLOW_NUL : 0);
        if (!key || !(take(reader, ':') || refuse(reader, SKF_EFORMAT, "':' is expected")) ||
            (read && !read(reader, key, user)) || (read_sized && !read_sized(reader, key, size, user)))
            return false;
    } while (take(reader, ','));
    return take(reader, '}') || refuse(reader, SKF_EFORMAT, "',' or '}' is expected");
}

bool skf__json_members(skf__json_reader *reader, bool (*read)(skf__json_reader *reader, const char *key, void *user),
                       void *user)
{
    return read_members(reader, read, NULL, user);
}

bool skf__json_sized_members(skf__json_reader *reader,
                             bool (*read)(skf__json_reader *reader, const char *key, size_t size, void *user),
                             void *user)
{
    return read_members(reader, NULL, read, user);
}

bool skf__json_elements(skf__json_reader *reader, bool (*read)(skf__json_reader *reader, void *user), void *user)
{
    if (!take(reader, '['))
        return refuse(reader, SKF_EFORMAT, "'[' is expected");
    if (take(reader, ']'))
        return true;
    do {
        if (!read(reader, user))
            return false;
    } while (take(reader, ','));
    return take(reader, ']') || refuse(reader, SKF_EFORMAT, "',' or ']' is expected");
}

bool skf__json_end(skf__json_reader *reader)
{
    skf__json_peek(reader);
    return reader->at == reader->size || refuse(reader, SKF_EFORMAT, "more follows the value");
}

json_t *skf__json_parse(const char *text, size_t size, const char *name, const char *who)
{
    skf__json_reader reader = {(char *)text, size, 0, name, "invalid JSON", who}; /* which only strings write to */
    SKF__JSON json_t *value = skf__json_rounded_value(&reader);
    return value && skf__json_end(&reader) ? json_incref(value) : NULL;
}

json_t *skf__json_load(const char *path, const char *who)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who) ||
        !(file.size <= INT_MAX || skf__fail(SKF_ELIMIT, who, "%s is past the limit of 2 GiB for JSON", path)))
        return NULL;
    char *text = skf__malloc((size_t)file.size + 1);
    json_t *value = NULL;
    if (text && skf__input_read(&file, 0, text, (size_t)file.size)) {
        text[file.size] = '\0';
        const char *start = skf__after_byte_order_mark(text);
        value = skf__json_parse(start, (size_t)(text + file.size - start), path, who);
    }
    skf__free(text);
    return value;
}
