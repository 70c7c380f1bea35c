/* Keeps jansson's parser safe when memory runs out.
 *
 * Its lexer ignores a failure to grow the buffer that holds a token, and then drops a byte, reads past the buffer or
 * aborts. Its allocator is the whole process's, and not ours to replace. So it is given ["PADDING", TEXT]: the padding
 * grows that buffer to fit every later token, and the input ends there if malloc has failed meanwhile. */
#include "formats/json.h"

#include <errno.h>
#include <string.h>

enum { FIRST_BUFFER_BYTES = 16, ATTEMPTS = 2 };

skf__json_text skf__json_survey(const char *text, size_t size)
{
    skf__json_text json = {.text = text, .size = size};
    size_t depth = 0, token = 0;
    bool quoted = false, escaped = false;
    for (const char *at = text; at < text + size; at++) {
        const char outside = (char)(quoted ? '\0' : *at);
        quoted ^= *at == '"' && !escaped;
        escaped = quoted && *at == '\\' && !escaped;
        const bool opens = outside == '{' || outside == '[', closes = outside == '}' || outside == ']';
        json.containers += opens;
        json.commas += outside == ',';
        json.keys += outside == ':';
        depth = depth + opens - (closes && depth > 0);
        json.depth = depth > json.depth ? depth : json.depth;
        token = opens || closes || outside == ',' || outside == ':' || outside == ' ' ? 0 : token + 1;
        json.longest_token = token > json.longest_token ? token : json.longest_token;
    }
    return json;
}

enum { OPENING, PADDING, SEPARATOR, TEXT, CLOSING, PIECES };

typedef struct {
    struct {
        const char *text; /* NULL for spaces */
        size_t left;
    } pieces[PIECES];
    int current;
} input;

static size_t supply(void *buffer, size_t room, void *state)
{
    input *in = state;
    while (in->current < PIECES && in->pieces[in->current].left == 0)
        in->current++;
    if (in->current == PIECES || (in->current == SEPARATOR && errno == ENOMEM))
        return 0;
    __typeof__(&in->pieces[0]) piece = &in->pieces[in->current];
    const size_t bytes = piece->left < room ? piece->left : room;
    if (piece->text) {
        memcpy(buffer, piece->text, bytes);
        piece->text += bytes;
    } else {
        memset(buffer, ' ', bytes);
    }
    piece->left -= bytes;
    return bytes;
}

static skf_status parse_once(const skf__json_text *json, json_t **value, json_error_t *error)
{
    /* The buffer doubles, so at a power of two it has just grown, and has room for the closing quote. */
    size_t padding = FIRST_BUFFER_BYTES;
    while (padding < json->longest_token)
        padding *= 2;
    input in = {{{"[\"", 2}, {NULL, padding}, {"\",", 2}, {json->text, json->size}, {"]", 1}}, OPENING};
    *error = (json_error_t){0};
    errno = 0;
    json_t *pair = json_load_callback(supply, &in, JSON_REJECT_DUPLICATES, error);
    if (!pair)
        return errno == ENOMEM || !error->text[0] ? SKF_ENOMEM : SKF_EFORMAT;
    *value = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    json_decref(pair);
    if (!*value)
        snprintf(error->text, sizeof error->text, "it has more than one value");
    return *value ? SKF_OK : SKF_EFORMAT;
}

skf_status skf__json_parse(const skf__json_text *json, json_t **value, json_error_t *error)
{
    /* A malloc that succeeds leaves ENOMEM behind too, if it had to look beyond the heap. */
    skf_status status = SKF_ENOMEM;
    for (int attempt = 0; status == SKF_ENOMEM && attempt < ATTEMPTS; attempt++)
        status = parse_once(json, value, error);
    return status;
}
