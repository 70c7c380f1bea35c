/* Writing a safetensors file. */
#include "core/files/text_file.h"
#include "core/memory.h"
#include "formats/elements.h"
#include "formats/safetensors.h"

#include <jansson.h>

static json_t *describe_tensor(const skf__tensor *t, int64_t offset)
{
    json_t *shape = json_array();
    for (int32_t i = 0; shape && i < t->shape.rank; i++)
        if (json_array_append_new(shape, json_integer(t->shape.dim[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", skf__safetensors_type_name(t->dtype), "shape", shape,
                     "data_offsets", (json_int_t)offset, (json_int_t)offset + (json_int_t)skf__bytes(t));
}

/* A header that grows by one entry at a time, since a tree of them all would take far more memory. */
typedef struct {
    char *text;
    size_t length, capacity;
    const char *path, *who;
} header_text;

static int append(const char *piece, size_t bytes, void *state)
{
    header_text *header = state;
    if (header->length + bytes > SKF__SAFETENSORS_MAX_HEADER)
        skf__raise(SKF_ELIMIT, header->who, "%s would have a header of more than %d bytes, which is the limit",
                   header->path, SKF__SAFETENSORS_MAX_HEADER);
    if (skf_error() != SKF_OK || !SKF__RESERVE(header->text, header->capacity, header->length + bytes))
        return -1;
    memcpy(header->text + header->length, piece, bytes);
    header->length += bytes;
    return 0;
}

static bool put_mark(header_text *header, char mark)
{
    return append(&mark, 1, header) == 0;
}

/* Takes `value`, which is NULL if there was no memory for it. */
static bool put_value(header_text *header, json_t *value)
{
    const bool ok = value && json_dump_callback(value, append, header, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
    json_decref(value);
    return ok || skf__fail(SKF_ENOMEM, header->who, "out of memory for the file's header");
}

static bool put_string(header_text *header, const char *text, const char *key)
{
    for (const char *at = text; *at; at += skf__utf8_length(at))
        if (skf__utf8_length(at) == 0)
            return skf__fail(SKF_EINVAL, header->who, "\"%s\" has text that is not UTF-8", key);
    return put_value(header, json_string(text));
}

static bool put_key(header_text *header, const char *key)
{
    return (header->text[header->length - 1] == '{' || put_mark(header, ',')) && put_string(header, key, key) &&
           put_mark(header, ':');
}

static bool put_metadata(header_text *header, const skf__metadata *metadata, size_t count)
{
    bool ok = put_key(header, SKF__SAFETENSORS_METADATA) && put_mark(header, '{');
    for (size_t i = 0; ok && i < count; i++)
        ok = put_key(header, metadata[i].key) && put_string(header, metadata[i].value, metadata[i].key);
    return ok && put_mark(header, '}');
}

/* Tensors lie in order of falling element size, which aligns each of them. */
static bool put_tensors(header_text *header, const skf__safetensors_entry *entries, size_t count)
{
    int64_t offset = 0;
    for (size_t size = 8; size > 0; size /= 2)
        for (size_t i = 0; i < count; i++) {
            const skf__tensor *t = entries[i].tensor;
            if (skf__dtype_size(t->dtype) != size)
                continue;
            if (!put_key(header, entries[i].name) || !put_value(header, describe_tensor(t, offset)))
                return false;
            offset += (int64_t)skf__bytes(t);
        }
    return true;
}

static bool write_header(skf__atomic_file *file, const skf__safetensors_entry *entries, size_t count,
                         const skf__metadata *metadata, size_t metadata_count)
{
    header_text header = {.path = file->path, .who = file->who};
    bool ok = put_mark(&header, '{') && (metadata_count == 0 || put_metadata(&header, metadata, metadata_count)) &&
              put_tensors(&header, entries, count) && put_mark(&header, '}');
    while (ok && header.length % 8 != 0)
        ok = put_mark(&header, ' ');
    const uint64_t length = header.length;
    ok = ok && skf__atomic_write(file, &length, sizeof length) && skf__atomic_write(file, header.text, header.length);
    skf__free(header.text);
    return ok;
}

static bool check_names(const skf__safetensors_entry *entries, size_t count, const char *who)
{
    const char **names = skf__calloc(count + 1, sizeof *names);
    if (!names)
        return false;
    for (size_t i = 0; i <= count; i++)
        names[i] = i < count ? entries[i].name : SKF__SAFETENSORS_METADATA;
    const char *repeated = skf__sort_by_name(names, count + 1, sizeof *names);
    skf__free(names);
    return !repeated || skf__fail(SKF_EINVAL, who, "the name \"%s\" is used twice", repeated);
}

bool skf__safetensors_write(const char *path, const skf__safetensors_entry *entries, size_t count,
                            const skf__metadata *metadata, size_t metadata_count, const char *who)
{
    if (count > SKF__SAFETENSORS_MAX_TENSORS)
        return skf__fail(SKF_ELIMIT, who, "a file holds at most %d tensors, not %zu", SKF__SAFETENSORS_MAX_TENSORS,
                         count);
    skf__atomic_file file;
    if (!check_names(entries, count, who) || !skf__atomic_open(&file, path, who))
        return false;
    bool ok = write_header(&file, entries, count, metadata, metadata_count);
    for (size_t size = 8; size > 0; size /= 2)
        for (size_t i = 0; ok && i < count; i++)
            if (skf__dtype_size(entries[i].tensor->dtype) == size)
                ok = skf__write_elements(&file, entries[i].tensor);
    return skf__atomic_close(&file, ok);
}
