/* Safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps between them. */
#include "formats/safetensors.h"

#include "core/memory.h"
#include "device/data.h"
#include "formats/json.h"

#include <stdlib.h>

enum { SHORTEST_ENTRY = sizeof "\"\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}" - 1 };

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

static bool check_syntax(const skf__safetensors *file, size_t size)
{
    skf__json json = file->header;
    const skf_status status = skf__json_skip(&json);
    if (status == SKF_ELIMIT)
        return REFUSE(file, SKF_ELIMIT, " has a header that nests deeper than the limit of %d", SKF__JSON_MAX_DEPTH);
    return (status == SKF_OK && !skf__json_peek(&json) && json == file->header + size) ||
           REFUSE(file, SKF_EFORMAT, " has a damaged header: it stops being JSON after %td bytes", json - file->header);
}

static bool read_header(skf__safetensors *file, int64_t *data_start)
{
    const skf__input_file *input = &file->input;
    uint8_t start[9] = {0};
    uint64_t size;
    if (input->size >= 9 && !skf__input_read(input, 0, start, sizeof start))
        return false;
    memcpy(&size, start, sizeof size);
    if (start[8] != '{' || memcmp(start, "PK\3\4", 4) == 0)
        return skf__input_refuse(input, "a safetensors file");
    if (size > SKF__SAFETENSORS_MAX_HEADER)
        return REFUSE(file, size > (uint64_t)input->size ? SKF_EFORMAT : SKF_ELIMIT,
                      " claims a header of %llu bytes, and the limit is %d", (unsigned long long)size,
                      SKF__SAFETENSORS_MAX_HEADER);
    *data_start = 8 + (int64_t)size;
    if (*data_start > input->size)
        return REFUSE(file, SKF_EFORMAT, " is truncated: its %lld bytes end inside the header", (long long)input->size);

    file->header = skf__malloc(size + 1);
    if (!file->header || !skf__input_read(input, 8, file->header, size))
        return false;
    file->header[size] = '\0';
    return check_syntax(file, size);
}

/* The length of an array of sizes, of which the first `most` are stored, or -1 for anything else. */
static int32_t read_sizes(skf__json *json, int32_t most, int64_t *sizes)
{
    if (skf__json_peek(json) != '[')
        return -1;
    int32_t count = 0;
    for (int64_t unkept; skf__json_next(json); count++)
        if (!skf__json_size(json, count < most ? &sizes[count] : &unkept))
            return -1;
    return count;
}

/* False for a field that is invalid or repeated. One that is missing stays NULL or negative. */
static bool read_fields(skf__json *json, skf__stored_tensor *t, int64_t range[2])
{
    bool ok = skf__json_peek(json) == '{';
    while (ok && skf__json_next(json)) {
        const char *key = skf__json_string(json);
        if (strcmp(key, "dtype") == 0)
            ok = !t->stored_name && (t->stored_name = skf__json_string(json));
        else if (strcmp(key, "shape") == 0)
            ok = t->shape.rank < 0 && (t->shape.rank = read_sizes(json, SKF_MAX_RANK, t->shape.dim)) >= 0;
        else if (strcmp(key, "data_offsets") == 0)
            ok = range[1] < 0 && read_sizes(json, 2, range) == 2;
        else
            skf__json_skip(json);
    }
    return ok;
}

static bool parse_tensor(skf__safetensors *file, const char *name, skf__json *json, int64_t data_start)
{
    skf__stored_tensor *t = &file->tensors[file->count++];
    *t = (skf__stored_tensor){.name = name, .shape.rank = -1};
    int64_t range[2] = {0, -1};
    const bool valid = read_fields(json, t, range);
    if (t->shape.rank > SKF_MAX_RANK)
        return REFUSE(file, SKF_ELIMIT, ": \"%s\" has %d axes, and the limit is %d", name, t->shape.rank, SKF_MAX_RANK);
    if (!valid || !t->stored_name || t->shape.rank < 0 || range[1] < range[0])
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" lacks a valid dtype, shape or data_offsets", name);

    for (size_t i = 0; i < SKF__COUNT(types); i++)
        if (strcmp(types[i].name, t->stored_name) == 0)
            t->stored = (skf__stored_type){types[i].kind, types[i].size, false};
    if (t->stored.size == 0)
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" has the unknown dtype \"%s\"", t->name, t->stored_name);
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

/* For any struct that starts with its name. */
static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

const char *skf__sort_by_name(void *items, size_t count, size_t size)
{
    qsort(items, count, size, by_name);
    for (size_t i = 1; i < count; i++) {
        const void *item = (char *)items + i * size;
        if (by_name((const char *)item - size, item) == 0)
            return *(const char *const *)item;
    }
    return NULL;
}

static bool check_unique(const skf__safetensors *file, const char *repeated)
{
    return !repeated || REFUSE(file, SKF_EFORMAT, " has a damaged header: the duplicate key \"%s\"", repeated);
}

static bool parse_metadata(skf__safetensors *file, skf__json *json)
{
    const char first = skf__json_peek(json);
    if (file->metadata)
        return check_unique(file, SKF__SAFETENSORS_METADATA);
    if (first != '{' && first != 'n')
        return REFUSE(file, SKF_EFORMAT, ": %s is not an object", SKF__SAFETENSORS_METADATA);
    const size_t count = first == '{' ? skf__json_count(*json) : 0;
    if (count > SKF__SAFETENSORS_MAX_TENSORS)
        return REFUSE(file, SKF_ELIMIT, " has %zu items of metadata, and the limit is %d", count,
                      SKF__SAFETENSORS_MAX_TENSORS);
    file->metadata = skf__calloc(count + 1, sizeof *file->metadata);
    if (!file->metadata || first == 'n')
        return file->metadata && skf__json_skip(json) == SKF_OK;
    while (skf__json_next(json)) {
        skf__metadata *item = &file->metadata[file->metadata_count++];
        item->key = skf__json_string(json);
        item->value = skf__json_string(json);
        if (!item->value)
            return REFUSE(file, SKF_EFORMAT, ": the metadata \"%s\" is not a string", item->key);
    }
    return check_unique(file, skf__sort_by_name(file->metadata, count, sizeof *file->metadata));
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

static bool refuse_count(const skf__safetensors *file)
{
    return REFUSE(file, SKF_ELIMIT, " has more than the limit of %d tensors", SKF__SAFETENSORS_MAX_TENSORS);
}

static bool parse(skf__safetensors *file)
{
    int64_t data_start = 0;
    if (!read_header(file, &data_start))
        return false;
    const size_t entries = skf__json_count(file->header); /* of which one may be the metadata */
    if (entries > SKF__SAFETENSORS_MAX_TENSORS + 1)
        return refuse_count(file);
    /* No header holds more valid entries than this, and parsing stops at the first invalid one. */
    const size_t room = (size_t)skf__min((int64_t)entries, data_start / SHORTEST_ENTRY) + 1;
    file->tensors = skf__calloc(room, sizeof *file->tensors);
    if (!file->tensors)
        return false;
    for (skf__json json = file->header; skf__json_next(&json);) {
        const char *name = skf__json_string(&json);
        if (!(strcmp(name, SKF__SAFETENSORS_METADATA) == 0 ? parse_metadata(file, &json)
                                                           : parse_tensor(file, name, &json, data_start)))
            return false;
    }
    if (file->count > SKF__SAFETENSORS_MAX_TENSORS)
        return refuse_count(file);
    return check_coverage(file, data_start) &&
           check_unique(file, skf__sort_by_name(file->tensors, file->count, sizeof *file->tensors));
}

skf__safetensors *skf__safetensors_open(const char *path, const char *who)
{
    if (!skf__given(path, who, "path"))
        return NULL;
    const size_t path_size = strlen(path) + 1;
    skf__safetensors *file = skf__calloc(1, sizeof *file + path_size);
    if (!file || (skf__input_open(&file->input, memcpy(file + 1, path, path_size), who) && parse(file)))
        return file;
    skf__safetensors_close(file);
    return NULL;
}

void skf__safetensors_close(skf__safetensors *file)
{
    if (!file)
        return;
    skf__input_close(&file->input);
    skf__free(file->header);
    skf__free(file->metadata);
    skf__free(file->tensors);
    skf__free(file);
}

const skf__stored_tensor *skf__safetensors_find(const skf__safetensors *file, const char *name)
{
    return bsearch(&name, file->tensors, file->count, sizeof *file->tensors, by_name);
}

const char *skf__safetensors_metadata(const skf__safetensors *file, const char *key)
{
    const skf__metadata *item =
        file->metadata ? bsearch(&key, file->metadata, file->metadata_count, sizeof *item, by_name) : NULL;
    return item ? item->value : NULL;
}

skf__tensor *skf__safetensors_read(const skf__safetensors *file, const skf__stored_tensor *stored)
{
    if (stored->dtype == SKF_DEFAULT_DTYPE) {
        REFUSE(file, SKF_EUNSUPPORTED, ": \"%s\" is %s, which skiff does not have", stored->name, stored->stored_name);
        return NULL;
    }
    SKF__OWNED skf__tensor *t = skf__empty(&stored->shape, stored->dtype, skf__cpu(), skf__row_major());
    return t && skf__input_read_tensor(&file->input, stored->offset, stored->stored, t) ? skf__retain(t) : NULL;
}

const char *skf__safetensors_type_name(skf_dtype dtype)
{
    const skf__stored_type type = skf__stored_type_of(dtype);
    size_t i = 0;
    while (types[i].kind != type.kind || types[i].size != type.size)
        i++;
    return types[i].name;
}
