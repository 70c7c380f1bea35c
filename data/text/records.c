/* Tells a file's format, and walks through its lines or its JSON objects. */
#include "data/text/records.h"

#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/text.h"
#include "formats/text_input.h"

#include <string.h>
#include <strings.h>

#define SPACES " \t\n"

typedef struct {
    const skf_dataset_text_options *options;
    bool (*take)(const skf__text_record *record, void *user);
    void *user;
    skf__json_reader json;
    size_t line, counted; /* the line of the text's byte `counted` */
} reading;

#define REFUSE(r, format, ...) \
    skf__fail(SKF_EFORMAT, (r)->json.who, "%s, line %zu: " format, (r)->json.name, (r)->line, __VA_ARGS__)

static const char *kind_of(const json_t *value)
{
    return json_is_object(value)   ? "an object"
           : json_is_array(value)  ? "an array"
           : json_is_string(value) ? "a string"
           : json_is_number(value) ? "a number"
           : json_is_null(value)   ? "null"
                                   : "true or false";
}

static bool refuse_keys(const reading *r, json_t *object, const char *needed)
{
    enum { SHOWN = 8 };
    char keys[512] = "";
    size_t count = 0;
    for (void *item = json_object_iter(object); item && count < SHOWN; item = json_object_iter_next(object, item))
        skf__append_text(keys, sizeof keys, "%s\"%.40s\"", count++ ? ", " : "", json_object_iter_key(item));
    const bool is_chat = json_object_get(object, "messages") || json_object_get(object, "conversations");
    return REFUSE(r, "the record needs %s, but has %s%s%s", needed, count ? keys : "no keys",
                  json_object_size(object) > SHOWN ? ", ..." : "",
                  is_chat ? "; skiff applies no chat template, so write each turn out as a prompt and a completion"
                          : "");
}

static bool check_string(const reading *r, const json_t *value, const char *key)
{
    return json_is_string(value) || REFUSE(r, "\"%s\" is %s, not a string", key, kind_of(value));
}

static bool take_pair(const reading *r, const json_t *prompt, const json_t *completion)
{
    const size_t first = json_string_length(prompt), second = json_string_length(completion);
    char *joined = skf__malloc(first + second + 1);
    if (!joined)
        return false;
    memcpy(joined, json_string_value(prompt), first);
    memcpy(joined + first, json_string_value(completion), second + 1);
    const bool ok = r->take(&(skf__text_record){joined, first + second, first, true, .line = r->line}, r->user);
    skf__free(joined);
    return ok;
}

static const char *or_usual(const char *given, const char *usual)
{
    return given ? given : usual;
}

static bool take_object(const reading *r, json_t *object)
{
    const skf_dataset_text_options *options = r->options;
    const char *text_key = or_usual(options->text_key, "text"), *label_key = or_usual(options->label_key, "label");
    const char *prompt_key = or_usual(options->prompt_key, "prompt");
    const char *completion_key = or_usual(options->completion_key, "completion");
    if (!json_is_object(object))
        return REFUSE(r, "the record is %s, not an object", kind_of(object));
    const json_t *text = json_object_get(object, text_key), *label = json_object_get(object, label_key);
    const json_t *prompt = json_object_get(object, prompt_key), *completion = json_object_get(object, completion_key);
    /* A key that the program has named wins over one that it has not. */
    const bool names_pair = options->prompt_key || options->completion_key;
    const bool takes_pair = !options->classify && (names_pair || !options->text_key);
    const bool takes_text = options->classify || options->text_key || !names_pair;
    if (takes_pair && prompt && completion)
        return check_string(r, prompt, prompt_key) && check_string(r, completion, completion_key) &&
               take_pair(r, prompt, completion);
    if (takes_text && text && (label || !options->classify))
        return check_string(r, text, text_key) &&
               r->take(&(skf__text_record){json_string_value(text), json_string_length(text), .label = label,
                                           .line = r->line},
                       r->user);
    char needed[256] = "";
    if (takes_text)
        skf__append_text(needed, sizeof needed, "\"%.40s\"%s", text_key, takes_pair ? ", or " : "");
    if (takes_pair)
        skf__append_text(needed, sizeof needed, "\"%.40s\" and \"%.40s\"", prompt_key, completion_key);
    if (options->classify)
        skf__append_text(needed, sizeof needed, " and \"%.40s\"", label_key);
    return refuse_keys(r, object, needed);
}

/* Files that were joined have a byte-order mark at each seam. */
static char next_mark(reading *r)
{
    skf__json_reader *json = &r->json;
    skf__json_peek(json);
    json->at = (size_t)(skf__after_byte_order_mark(json->text + json->at) - json->text);
    const char mark = skf__json_peek(json);
    for (; r->counted < json->at; r->counted++)
        r->line += json->text[r->counted] == '\n';
    return mark;
}

static bool read_object(reading *r)
{
    char fault[64];
    snprintf(fault, sizeof fault, "invalid JSON in the record of line %zu", r->line);
    skf__json_reader json = r->json;
    json.fault = fault;
    SKF__JSON json_t *object = skf__json_rounded_value(&json);
    r->json.at = json.at;
    return object && take_object(r, object);
}

static bool read_json(reading *r)
{
    if (next_mark(r) != '[') {
        while (next_mark(r))
            if (!read_object(r))
                return false;
        return true;
    }
    do {
        r->json.at++;
        if (next_mark(r) != ']' && !read_object(r))
            return false;
    } while (next_mark(r) == ',');
    if (next_mark(r) != ']')
        return REFUSE(r, "%s", "the array needs a ',' or its ']' here");
    r->json.at++;
    return !next_mark(r) || REFUSE(r, "%s", "more follows the array");
}

static bool read_lines(reading *r)
{
    for (const char *text = r->json.text; *text; r->line++) {
        const size_t bytes = strcspn(text, "\n");
        if (strspn(text, " \t") < bytes && !r->take(&(skf__text_record){text, bytes, .line = r->line}, r->user))
            return false;
        text += bytes + (text[bytes] == '\n');
    }
    return true;
}

static bool has_suffix(const char *path, const char *const *suffixes)
{
    const char *dot = strrchr(path, '.');
    for (; dot && *suffixes; suffixes++)
        if (strcasecmp(dot + 1, *suffixes) == 0)
            return true;
    return false;
}

/* Prose does not start with {" or [{" , and JSON that passed for prose would train quietly on its syntax. */
static bool starts_as_json(const char *text)
{
    text += strspn(text, SPACES);
    if (*text == '[')
        text += 1 + strspn(text + 1, SPACES);
    return *text == '{' && text[1 + strspn(text + 1, SPACES)] == '"';
}

static bool read_any(reading *r)
{
    const char *path = r->json.name, *who = r->json.who;
    skf_text_format format = r->options->format;
    if (format == SKF_TEXT_AUTO) {
        if (has_suffix(path, (const char *const[]){"jsonl", "json", "ndjson", NULL}) || starts_as_json(r->json.text))
            format = SKF_TEXT_JSON;
        else if (has_suffix(path, (const char *const[]){"csv", "tsv", NULL}))
            return skf__fail(SKF_EFORMAT, who,
                             "%s is a table; convert it to JSON Lines, or give .format to read it as text", path);
    }
    if (format == SKF_TEXT_JSON)
        return read_json(r);
    if (r->options->classify)
        return skf__fail(SKF_EFORMAT, who, "%s is plain text, which has no labels; classify needs JSON", path);
    return format == SKF_TEXT_LINES
               ? read_lines(r)
               : !r->json.text[strspn(r->json.text, SPACES)] ||
                     r->take(&(skf__text_record){r->json.text, r->json.size, .is_whole_file = true, .line = 1},
                             r->user);
}

bool skf__read_records(const char *path, const skf_dataset_text_options *options,
                       bool (*take)(const skf__text_record *record, void *user), void *user, const char *who)
{
    reading r = {options, take, user, {.name = path, .who = who}, .line = 1};
    r.json.text = skf__read_text(path, &r.json.size, who);
    const bool ok = r.json.text && read_any(&r);
    skf__free(r.json.text);
    return ok;
}
