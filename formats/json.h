/* Reading JSON with jansson: a whole text or file, or a large object one member at a time. */
#ifndef SKF_FORMATS_JSON_H
#define SKF_FORMATS_JSON_H

#include "core/error.h"

#include <jansson.h>

/* A text of one value, in which no object has a key twice, as skf__json_rounded_value() reads it. Messages call it
 * `name`. NULL after an error. */
json_t *skf__json_parse(const char *text, size_t size, const char *name, const char *who);
/* The same for a file, which may start with a byte-order mark. */
json_t *skf__json_load(const char *path, const char *who);

static inline void skf__json_release(json_t **value)
{
    json_decref(*value);
}
/* `SKF__JSON json_t *value = ...;` is released when the block is left. */
#define SKF__JSON __attribute__((cleanup(skf__json_release)))

/* A place in a text whose tree would be too large, at some fifteen times its size. */
typedef struct {
    char *text;
    size_t size, at;
    const char *name, *fault, *who; /* messages read "who: name has fault: cause" */
} skf__json_reader;

/* The first character of what comes next, which tells the kind of a value, or 0 at the end. */
char skf__json_peek(skf__json_reader *reader);
/* The next value, whose text may take `longest` bytes. NULL after an error. */
json_t *skf__json_value(skf__json_reader *reader, size_t longest);
/* The same, but if one of its integers is past 64 bits, they all become reals. transformers writes 1e30 as one. */
json_t *skf__json_rounded_value(skf__json_reader *reader);
/* The next string, which is decoded over its own text. NULL after an error. */
const char *skf__json_string(skf__json_reader *reader);
/* Calls `read` for each member of the next object, to take its value and to refuse a repeated key. */
bool skf__json_members(skf__json_reader *reader, bool (*read)(skf__json_reader *reader, const char *key, void *user),
                       void *user);
/* Those two for strings and keys that may hold zero bytes. */
const char *skf__json_sized_string(skf__json_reader *reader, size_t *size);
bool skf__json_sized_members(skf__json_reader *reader,
                             bool (*read)(skf__json_reader *reader, const char *key, size_t size, void *user),
                             void *user);
/* Calls `read` to take each element of the next array. */
bool skf__json_elements(skf__json_reader *reader, bool (*read)(skf__json_reader *reader, void *user), void *user);
/* Refuses anything but spaces. */
bool skf__json_end(skf__json_reader *reader);

#endif
