/* Reading a Python pickle as a graph of inert values. A class, a function or a call is only ever described. */
#ifndef SKF_FORMATS_ARCHIVE_PICKLE_H
#define SKF_FORMATS_ARCHIVE_PICKLE_H

#include "formats/input_file.h"

enum { SKF__PICKLE_MAX_BYTES = 128 << 20, SKF__PICKLE_MAX_VALUES = 1 << 23 };

typedef enum {
    SKF__PICKLED_NONE,
    SKF__PICKLED_INTEGER, /* or a bool */
    SKF__PICKLED_TEXT,
    SKF__PICKLED_LIST, /* or a tuple */
    SKF__PICKLED_DICT, /* its items are keys and values in turn */
    SKF__PICKLED_NAME, /* of a class or a function: `left` is the module's text, and `right` its own */
    SKF__PICKLED_CALL, /* of `left` with the arguments `right`; its items are those set on the result, as in a dict */
    SKF__PICKLED_REFERENCE, /* to something outside the pickle, which `left` identifies */
    SKF__PICKLED_OTHER,
} skf__pickled_kind;

/* Values and links refer to each other by their places in the pickle's arrays. Value 0 is None, and link 0 is none. */
typedef struct {
    skf__pickled_kind kind;
    int32_t first, last, count; /* the links to its items */
    union {
        int64_t integer;
        struct {
            int32_t start, length; /* of a text, in the pickle's bytes */
        };
        struct {
            int32_t left, right;
        };
    };
} skf__pickled;

typedef struct {
    int32_t value, next;
} skf__pickle_link;

/* Zeroed at first but for `file`, which is named in messages. Unless `bytes` has been filled, it is the pickle too. */
typedef struct {
    const skf__input_file *file;
    char *bytes;
    size_t size, room, position;
    bool is_whole; /* `bytes` has all of it */
    skf__pickled *values;
    size_t value_count, value_room;
    skf__pickle_link *links;
    size_t link_count, link_room;
} skf__pickle;

/* Reads the pickle at `position`, of protocol 2 to 5, and moves past it. Earlier values keep their places, but not
 * their addresses. */
bool skf__pickle_read(skf__pickle *pickle, int32_t *root);
void skf__pickle_free(skf__pickle *pickle);

/* None, if there are not so many. It takes as long as `index` is large. */
const skf__pickled *skf__pickle_item(const skf__pickle *pickle, const skf__pickled *list, int32_t index);
bool skf__pickle_is_text(const skf__pickle *pickle, const skf__pickled *value, const char *text);

typedef struct {
    char text[160];
} skf__pickled_name;
/* "module.name" for a name or a call of one, and otherwise "". */
skf__pickled_name skf__pickle_name(const skf__pickle *pickle, const skf__pickled *value);

#endif
