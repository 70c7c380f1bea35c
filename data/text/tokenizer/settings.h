/* Reading the parts of a tokenizer.json, with errors that name the file, the part and the setting. */
#ifndef SKF_DATA_TEXT_TOKENIZER_SETTINGS_H
#define SKF_DATA_TEXT_TOKENIZER_SETTINGS_H

#include "data/text/tokenizer/bytes.h"
#include "formats/json.h"

#define SKF__LOADING "tokenizer_load"
/* Of a normalizer, a pre-tokenizer or a decoder. */
enum { SKF__MOST_STEPS = 16 };

/* The tokenizer keeps the tree, so spans of it stay valid. */
typedef struct {
    json_t *json;
    const char *path, *part; /* "normalizer" */
} skf__settings;

/* Raises "PATH: its normalizer Strip TEXT". */
void skf__raise_about(const skf__settings *settings, skf_status status, const char *format, ...) SKF__PRINTF(3);
#define skf__refuse(...) (skf__raise_about(__VA_ARGS__), skf__false())

/* Reads the next value into an object. */
bool skf__keep_member(skf__json_reader *reader, const char *key, json_t *object);
/* Takes the value over, even if it fails. */
bool skf__set_member(json_t *object, const char *key, json_t *value);
/* NULL after an error. */
json_t *skf__new_object(void);

bool skf__is_set(const skf__settings *settings, const char *key);
bool skf__has_type(const skf__settings *settings, const char *type);
/* Raises the error for a type that is none of `known`. */
bool skf__refuse_type(const skf__settings *settings, const char *known);
/* Refuses any key but "type" and these, which spaces separate. */
bool skf__only_keys(const skf__settings *settings, const char *keys);

/* A setting that is missing or null leaves the value as it is. A span whose text is NULL has no such default. */
bool skf__read_flag(const skf__settings *settings, const char *key, bool *value);
bool skf__read_count(const skf__settings *settings, const char *key, size_t *value);
bool skf__read_span(const skf__settings *settings, const char *key, skf__span *value);
/* A string of one character. */
bool skf__read_character(const skf__settings *settings, const char *key, skf__span *value);
/* The place of a string among `names`, which end with NULL. */
bool skf__read_choice(const skf__settings *settings, const char *key, const char *const *names, int *value);

/* Calls `read` for the part, or for each member of a Sequence, whose array is under `list`. A null part has none. */
bool skf__read_steps(const skf__settings *settings, const char *list,
                     bool (*read)(const skf__settings *step, void *user), void *user);
/* Refuses to go past SKF__MOST_STEPS. */
bool skf__has_room_for_step(const skf__settings *settings, size_t count);

/* What the pre-tokenizer and the decoder of that name share. */
typedef enum { SKF__PREPEND_ALWAYS, SKF__PREPEND_FIRST, SKF__PREPEND_NEVER } skf__prepending;
typedef struct {
    skf__span replacement;
    skf__prepending prepend;
    bool split;
} skf__metaspace;
bool skf__read_metaspace(const skf__settings *settings, skf__metaspace *metaspace);
#define SKF__BYTE_LEVEL_KEYS "add_prefix_space trim_offsets use_regex"

#endif
