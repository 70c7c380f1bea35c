/* Reading JSON in place, one value at a time and with no allocation. */
#ifndef SKF_FORMATS_JSON_H
#define SKF_FORMATS_JSON_H

#include "core/error.h"

/* A cursor in a text that ends with a zero byte. */
typedef char *skf__json;

enum { SKF__JSON_MAX_DEPTH = 64 };

/* Passes over a value, or stops at its first fault: SKF_EFORMAT, or SKF_ELIMIT for nesting. Raises no error. */
skf_status skf__json_skip(skf__json *json);
/* Passes over any spaces, and returns the character after them, which tells what kind of value comes. */
char skf__json_peek(skf__json *json);

/* The rest are for a text that skf__json_skip() has accepted. */

/* Moves from the start of an array or object, or the end of one of its items, to the next item, or else past the end.
 */
bool skf__json_next(skf__json *json);
/* The number of items in the array or object that comes. */
size_t skf__json_count(skf__json json);
/* Decodes a string or a key over its own text. NULL, without moving, for any other value. */
const char *skf__json_string(skf__json *json);
/* False, without moving, for anything but an integer from 0 to INT64_MAX. */
bool skf__json_size(skf__json *json, int64_t *size);

#endif
