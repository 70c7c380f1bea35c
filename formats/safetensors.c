/* Safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps between them. */
#include "formats/safetensors.h"

#include "core/memory.h"
#include "device/data.h"
#include "formats/atomic_file.h"
#include "formats/json.h"

#include <stdlib.h>

#define METADATA "__metadata__"
enum { MAX_DEPTH = 64 };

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

static bool parse_json(skf__safetensors *file, const char *text, size_t size)
{
    const skf__json_text json = skf__json_survey(text, size);
    if (json.containers > 3 * SKF__SAFETENSORS_MAX_TENSORS + 2 || json.commas > 13 * SKF__SAFETENSORS_MAX_TENSORS ||
        json.keys > 5 * SKF__SAFETENSORS_MAX_TENSORS)
        return REFUSE(file, SKF_ELIMIT, " has more entries than the limit of %d tensors allows",
                      SKF__SAFETENSORS_MAX_TENSORS);
    if (json.depth > MAX_DEPTH)
        return REFUSE(file, SKF_ELIMIT, " has a header that nests deeper than the limit of %d", MAX_DEPTH);
    json_error_t error;
    const skf_status status = skf__json_parse(&json, &file->header, &error);
    if (status == SKF_ENOMEM)
        return REFUSE(file, SKF_ENOMEM, ": out of memory for a header of %zu bytes", size);
    return status == SKF_OK || REFUSE(file, SKF_EFORMAT, " has a damaged header: %s", error.text);
}

static bool parse_header(skf__safetensors *file, int64_t *data_start)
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

    char *text = skf__malloc(size + 1);
    const bool ok = text && skf__input_read(input, 8, text, size) && parse_json(file, text, size);
    skf__free(text);
    return ok;
}

static bool read_sizes(const json_t *array, size_t most, int64_t *sizes)
{
    if (!json_is_array(array) || json_array_size(array) > most)
        return false;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || (sizes[i] = json_integer_value(item)) < 0)
            return false;
    }
    return true;
}

static bool parse_tensor(const skf__safetensors *file, const json_t *entry, int64_t data_start, skf__stored_tensor *t)
{
    const json_t *shape = json_object_get(entry, "shape");
    int64_t range[2] = {0, -1};
    t->stored_name = json_string_value(json_object_get(entry, "dtype"));
    if (json_array_size(shape) > SKF_MAX_RANK)
        return REFUSE(file, SKF_ELIMIT, ": \"%s\" has %zu axes, and the limit is %d", t->name, json_array_size(shape),
                      SKF_MAX_RANK);
    if (!t->stored_name || !read_sizes(shape, SKF_MAX_RANK, t->shape.dim) ||
        !read_sizes(json_object_get(entry, "data_offsets"), 2, range) || range[1] < range[0])
        return REFUSE(file, SKF_EFORMAT, ": \"%s\" lacks a valid dtype, shape or data_offsets", t->name);
    t->shape.rank = (int32_t)json_array_size(shape);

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

static bool check_metadata(const skf__safetensors *file, json_t *metadata)
{
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return REFUSE(file, SKF_EFORMAT, ": %s is not an object", METADATA);
    for (void *item = json_object_iter(metadata); item; item = json_object_iter_next(metadata, item))
        if (!json_is_string(json_object_iter_value(item)))
            return REFUSE(file, SKF_EFORMAT, ": the metadata \"%s\" is not a string", json_object_iter_key(item));
    return true;
}

static int by_place(const void *left, const void *right)
{
    const skf__stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const skf__stored_tensor *)left)->name, ((const skf__stored_tensor *)right)->name);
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

static bool parse(skf__safetensors *file)
{
    int64_t data_start = 0;
    if (!parse_header(file, &data_start))
        return false;
    json_t *metadata = json_object_get(file->header, METADATA);
    const size_t count = json_object_size(file->header) - (metadata != NULL);
    if (count > SKF__SAFETENSORS_MAX_TENSORS)
        return REFUSE(file, SKF_ELIMIT, " has %zu tensors, and the limit is %d", count, SKF__SAFETENSORS_MAX_TENSORS);
    if ((metadata && !check_metadata(file, metadata)) ||
        !(file->tensors = skf__calloc(count + 1, sizeof *file->tensors)))
        return false;
    for (void *item = json_object_iter(file->header); item; item = json_object_iter_next(file->header, item)) {
        if (strcmp(json_object_iter_key(item), METADATA) == 0)
            continue;
        skf__stored_tensor *t = &file->tensors[file->count++];
        t->name = json_object_iter_key(item);
        if (!parse_tensor(file, json_object_iter_value(item), data_start, t))
            return false;
    }
    if (!check_coverage(file, data_start))
        return false;
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
    return true;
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
    json_decref(file->header);
    skf__free(file->tensors);
    skf__free(file);
}

const skf__stored_tensor *skf__safetensors_find(const skf__safetensors *file, const char *name)
{
    return bsearch(&(skf__stored_tensor){.name = name}, file->tensors, file->count, sizeof *file->tensors, by_name);
}

const char *skf__safetensors_metadata(const skf__safetensors *file, const char *key)
{
    return json_string_value(json_object_get(json_object_get(file->header, METADATA), key));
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

static const char *type_name(skf_dtype dtype)
{
    const skf__stored_type type = skf__stored_type_of(dtype);
    size_t i = 0;
    while (types[i].kind != type.kind || types[i].size != type.size)
        i++;
    return types[i].name;
}

static json_t *describe_tensor(const skf__tensor *t, int64_t offset)
{
    json_t *shape = json_array();
    for (int32_t i = 0; shape && i < t->shape.rank; i++)
        if (json_array_append_new(shape, json_integer(t->shape.dim[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", type_name(t->dtype), "shape", shape, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + (json_int_t)skf__bytes(t));
}

/* Takes `value`. Jansson fails alike for bad UTF-8 and for lack of memory, so a second try tells them apart. */
static bool put(json_t *object, const char *key, json_t *value, const char *text, const char *who)
{
    if (json_object_get(object, key)) {
        json_decref(value);
        return skf__fail(SKF_EINVAL, who, "the name \"%s\" is used twice", key);
    }
    if (json_object_set_new(object, key, value) == 0)
        return true;
    json_error_t error;
    json_t *trial = json_pack_ex(&error, 0, "[s, s]", key, text);
    if (!trial && json_error_code(&error) == json_error_invalid_utf8)
        return skf__fail(SKF_EINVAL, who, "\"%s\" has text that is not UTF-8", key);
    json_decref(trial);
    return skf__fail(SKF_ENOMEM, who, "out of memory for the file's header");
}

/* Tensors lie in order of falling element size, which aligns each of them. */
static bool describe(json_t *header, const skf__safetensors_entry *entries, size_t count, const skf__metadata *metadata,
                     size_t metadata_count, const char *who)
{
    if (!put(header, METADATA, json_object(), "", who))
        return false;
    for (size_t i = 0; i < metadata_count; i++)
        if (!put(json_object_get(header, METADATA), metadata[i].key, json_string(metadata[i].value), metadata[i].value,
                 who))
            return false;
    int64_t offset = 0;
    for (size_t size = 8; size > 0; size /= 2)
        for (size_t i = 0; i < count; i++) {
            const skf__tensor *t = entries[i].tensor;
            if (skf__dtype_size(t->dtype) != size)
                continue;
            if (!put(header, entries[i].name, describe_tensor(t, offset), "", who))
                return false;
            offset += (int64_t)skf__bytes(t);
        }
    if (metadata_count == 0)
        json_object_del(header, METADATA);
    return true;
}

static bool write_header(skf__atomic_file *file, const json_t *header)
{
    const size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    const uint64_t padded = (length + 7) / 8 * 8;
    if (padded > SKF__SAFETENSORS_MAX_HEADER)
        return skf__fail(SKF_ELIMIT, file->who, "%s would have a header of %zu bytes, and the limit is %d", file->path,
                         length, SKF__SAFETENSORS_MAX_HEADER);
    char *bytes = skf__malloc(8 + padded);
    if (!bytes)
        return false;
    memcpy(bytes, &padded, 8);
    memset(bytes + 8, ' ', padded);
    const bool ok = length > 0 && json_dumpb(header, bytes + 8, length, JSON_COMPACT) == length
                        ? skf__atomic_write(file, bytes, 8 + padded)
                        : skf__fail(SKF_ENOMEM, file->who, "out of memory for the file's header");
    skf__free(bytes);
    return ok;
}

bool skf__safetensors_write(const char *path, const skf__safetensors_entry *entries, size_t count,
                            const skf__metadata *metadata, size_t metadata_count, const char *who)
{
    if (count > SKF__SAFETENSORS_MAX_TENSORS)
        return skf__fail(SKF_ELIMIT, who, "a file holds at most %d tensors, not %zu", SKF__SAFETENSORS_MAX_TENSORS,
                         count);
    skf__atomic_file file;
    if (!skf__atomic_open(&file, path, who))
        return false;
    json_t *header = json_object();
    bool ok = describe(header, entries, count, metadata, metadata_count, who) && write_header(&file, header);
    json_decref(header);
    for (size_t size = 8; size > 0; size /= 2)
        for (size_t i = 0; ok && i < count; i++)
            if (skf__dtype_size(entries[i].tensor->dtype) == size)
                ok = skf__atomic_write_tensor(&file, entries[i].tensor);
    return skf__atomic_close(&file, ok);
}
