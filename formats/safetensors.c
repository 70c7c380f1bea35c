/* Safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps between them. */
#include "formats/safetensors.h"

#include "core/memory.h"
#include "device/data.h"
#include "formats/json.h"

#include <stdlib.h>

enum { LONGEST_DESCRIPTION = 64 << 10 }; /* of one tensor, in bytes of JSON */

/* A file whose header is being read. */
typedef struct {
    skf__safetensors *file;
    int64_t data_start;
    size_t tensor_room, metadata_room;
    bool has_metadata;
} progress;

static const struct {
    const char *name;
    skf__stored_kind kind;
    uint8_t size;
} types[] = {
    {"F32", SKF__STORED_FLOAT, 4},     {"F64", SKF__STORED_FLOAT, 8},     {"F16", SKF__STORED_FLOAT, 2},
    {"BF16", SKF__STORED_BFLOAT, 2},   {"I64", SKF__STORED_SIGNED, 8},    {"I32", SKF__STORED_SIGNED, 4},
    {"I16", SKF__STORED_SIGNED, 2},    {"I8", SKF__STORED_SIGNED, 1},     {"U64", SKF__STORED_UNSIGNED, 8},
    {"U32", SKF__STORED_UNSIGNED, 4},  {"U16", SKF__STORED_UNSIGNED, 2},  {"U8", SKF__STORED_UNSIGNED, 1},
    {"BOOL", SKF__STORED_BOOL, 1},     {"F8_E4M3", SKF__STORED_OTHER, 1}, {"F8_E5M2", SKF__STORED_OTHER, 1},
    {"F8_E8M0", SKF__STORED_OTHER, 1}, {"C64", SKF__STORED_OTHER, 8},
};

#define REFUSE(file, status, format, ...) \
    skf__fail(status, (file)->input.who, "%s" format, (file)->input.path, __VA_ARGS__)

static bool read_header(skf__safetensors *file, const char *expected, int64_t *data_start)
{
    const skf__input_file *input = &file->input;
    uint8_t start[9] = {0};
    uint64_t size;
    if (input->size >= 9 && !skf__input_read(input, 0, start, sizeof start))
        return false;
    memcpy(&size, start, sizeof size);
    if (start[8] != '{' || memcmp(start, "PK\3\4", 4) == 0)
        return skf__input_refuse(input, expected);
    if (size > SKF__SAFETENSORS_MAX_HEADER)
        return REFUSE(file, size > (uint64_t)input->size ? SKF_EFORMAT : SKF_ELIMIT,
                      " claims a header of %llu bytes, and the limit is %d", (unsigned long long)size,
                      SKF__SAFETENSORS_MAX_HEADER);
    *data_start = 8 + (int64_t)size;
    if (*data_start > input->size)
        return REFUSE(file, SKF_EFORMAT, " is truncated: its %lld bytes end inside the header", (long long)input->size);

    file->header = skf__malloc(size);
    return file->header && skf__input_read(input, 8, file->header, size);
}

/* The length of an array of sizes, of which the first `most` are stored, or -1 for anything else. */
static int32_t read_sizes(const json_t *array, size_t most, int64_t *sizes)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *size = json_array_get(array, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return -1;
        if (i < most)
            sizes[i] = json_integer_value(size);
    }
    return json_is_array(array) ? (int32_t)json_array_size(array) : -1;
}

static bool add_tensor(skf__safetensors *file, const char *name, const json_t *description, int64_t data_start)
{
    skf__stored_tensor *t = &file->tensors[file->count++];
    *t = (skf__stored_tensor){.name = name, .input = &file->input};
    t->shape.rank = read_sizes(json_object_get(description, "shape"), SKF_MAX_RANK, t->shape.dim);
    const char *type = json_string_value(json_object_get(description, "dtype"));
    int64_t range[2] = {0};
    const bool has_range = read_sizes(json_object_get(description, "data_offsets"), 2, range) == 2;
    if (t->shape.rank > SKF_MAX_RANK)
        return REFUSE(file, SKF_ELIMIT, ": \"%s\" has %d axes, and the limit is %d", name, t->shape.rank, SKF_MAX_RANK);
    if (!type || !has_range || t->shape.rank < 0 || range[1] < range[0])
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" lacks a valid dtype, shape or data_offsets", name);

    size_t known = 0;
    while (known < SKF__COUNT(types) && strcmp(types[known].name, type) != 0)
        known++;
    if (known == SKF__COUNT(types))
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" has the unknown dtype \"%s\"", name, type);
    t->stored_name = types[known].name;
    t->stored = (skf__stored_type){types[known].kind, types[known].size, false};
    t->dtype = skf__stored_dtype(t->stored);
    if (!skf__stored_bytes(t->stored, &t->shape, &t->bytes) || t->bytes != range[1] - range[0])
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" is %s %s, which does not fit its offsets [%lld, %lld]", t->name,
                      t->stored_name, SKF__DIMS_TEXT(&t->shape), (long long)range[0], (long long)range[1]);
    if (range[1] > file->input.size - data_start)
        return REFUSE(file, SKF_EFORMAT, " is truncated: \"%s\" ends at byte %lld of the data, which has %lld", t->name,
                      (long long)range[1], (long long)(file->input.size - data_start));
    t->offset = data_start + range[0];
    return true;
}

static bool check_unique(const skf__safetensors *file, const char *repeated)
{
    return !repeated || REFUSE(file, SKF_EFORMAT, " has a damaged header: the duplicate key \"%s\"", repeated);
}

static bool read_metadata(skf__json_reader *json, const char *key, void *state)
{
    progress *p = state;
    skf__safetensors *file = p->file;
    if (file->metadata_count == SKF__SAFETENSORS_MAX_TENSORS)
        return REFUSE(file, SKF_ELIMIT, " has more than the limit of %d items of metadata",
                      SKF__SAFETENSORS_MAX_TENSORS);
    if (skf__json_peek(json) != '"')
        return REFUSE(file, SKF_EFORMAT, ": the metadata \"%s\" is not a string", key);
    const char *value = skf__json_string(json);
    if (!value || !SKF__RESERVE(file->metadata, p->metadata_room, file->metadata_count + 1))
        return false;
    file->metadata[file->metadata_count++] = (skf__metadata){key, value};
    return true;
}

static bool read_member(skf__json_reader *json, const char *name, void *state)
{
    progress *p = state;
    skf__safetensors *file = p->file;
    const bool is_metadata = strcmp(name, SKF__SAFETENSORS_METADATA) == 0;
    if (is_metadata && p->has_metadata)
        return check_unique(file, name);
    p->has_metadata |= is_metadata;
    if (is_metadata && skf__json_peek(json) == '{')
        return skf__json_members(json, read_metadata, p);
    SKF__JSON json_t *value = skf__json_value(json, LONGEST_DESCRIPTION);
    if (!value)
        return false;
    if (is_metadata)
        return json_is_null(value) || REFUSE(file, SKF_EFORMAT, ": %s is not an object", name);
    if (file->count == SKF__SAFETENSORS_MAX_TENSORS)
        return REFUSE(file, SKF_ELIMIT, " has more than the limit of %d tensors", SKF__SAFETENSORS_MAX_TENSORS);
    return SKF__RESERVE(file->tensors, p->tensor_room, file->count + 1) && add_tensor(file, name, value, p->data_start);
}

static int by_place(const void *left, const void *right)
{
    const skf__stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static bool check_coverage(skf__safetensors *file, int64_t data_start)
{
    qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
    int64_t end = data_start;
    for (size_t i = 0; i < file->count; i++) {
        const skf__stored_tensor *t = &file->tensors[i];
        if (t->offset != end)
            return REFUSE(file, SKF_EFORMAT, ": \"%s\" %s", t->name,
                          t->offset < end ? "overlaps another tensor" : "follows bytes that belong to no tensor");
        end += t->bytes;
    }
    return end == file->input.size ||
           REFUSE(file, SKF_EFORMAT, " has %lld bytes after its last tensor", (long long)(file->input.size - end));
}

bool skf__safetensors_parse(skf__safetensors *file, const char *expected)
{
    progress p = {.file = file};
    /* Sorting and searching want an array even if it is empty. */
    if (!read_header(file, expected, &p.data_start) || !SKF__RESERVE(file->tensors, p.tensor_room, 1) ||
        !SKF__RESERVE(file->metadata, p.metadata_room, 1))
        return false;
    skf__json_reader json = {file->header,     (size_t)p.data_start - 8, 0,
                             file->input.path, "a damaged header",       file->input.who};
    return skf__json_members(&json, read_member, &p) && skf__json_end(&json) &&
           check_unique(file, skf__sort_by_name(file->metadata, file->metadata_count, sizeof *file->metadata)) &&
           check_coverage(file, p.data_start) &&
           check_unique(file, skf__sort_by_name(file->tensors, file->count, sizeof *file->tensors));
}

skf__safetensors *skf__safetensors_start(const char *path, const char *who)
{
    if (!skf__given(path, who, "path"))
        return NULL;
    const size_t path_size = strlen(path) + 1;
    skf__safetensors *file = skf__calloc(1, sizeof *file + path_size);
    if (!file || skf__input_open(&file->input, memcpy(file + 1, path, path_size), who))
        return file;
    skf__safetensors_close(file);
    return NULL;
}

skf__safetensors *skf__safetensors_open(const char *path, const char *who)
{
    skf__safetensors *file = skf__safetensors_start(path, who);
    if (!file || skf__safetensors_parse(file, "a safetensors file"))
        return file;
    skf__safetensors_close(file);
    return NULL;
}

void skf__safetensors_close(skf__safetensors *file)
{
    if (!file)
        return;
    for (size_t i = 0; i < file->shard_count; i++)
        skf__safetensors_close(file->shards[i]);
    skf__free(file->shards);
    if (file->archive)
        file->close_archive(file->archive);
    skf__input_close(&file->input);
    skf__free(file->header);
    skf__free(file->metadata);
    skf__free(file->tensors);
    skf__free(file);
}

const skf__stored_tensor *skf__safetensors_find(const skf__safetensors *file, const char *name)
{
    return skf__find_by_name(name, file->tensors, file->count, sizeof *file->tensors);
}

const char *skf__safetensors_metadata(const skf__safetensors *file, const char *key)
{
    const skf__metadata *item = skf__find_by_name(key, file->metadata, file->metadata_count, sizeof *item);
    return item ? item->value : NULL;
}

skf__tensor *skf__safetensors_read(const skf__safetensors *file, const skf__stored_tensor *stored)
{
    if (stored->dtype == SKF_DEFAULT_DTYPE) {
        REFUSE(file, SKF_EUNSUPPORTED, ": \"%s\" is %s, which skiff does not have", stored->name, stored->stored_name);
        return NULL;
    }
    SKF__OWNED skf__tensor *t = skf__empty(&stored->shape, stored->dtype, skf__cpu(), skf__row_major());
    return t && skf__input_read_tensor(stored->input, stored->offset, stored->stored, t) ? skf__retain(t) : NULL;
}

const char *skf__safetensors_type_name(skf_dtype dtype)
{
    const skf__stored_type type = skf__stored_type_of(dtype);
    size_t i = 0;
    while (types[i].kind != type.kind || types[i].size != type.size)
        i++;
    return types[i].name;
}
