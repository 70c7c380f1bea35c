/* Unpacks messages with protobuf-c, and converts TensorProtos. */
#include "onnx/import/proto.h"

#include "core/handle.h"
#include "core/memory.h"
#include "device/data.h"
#include "formats/input_file.h"
#include "formats/protobuf.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* protobuf-c recurses once for each nested message and has no limits of its own, but it allocates at every level. So
 * the allocator is where a file that nests or swells without bound is stopped. */
enum { MOST_STACK = 128 << 10, SPARE_BYTES = 128 << 20, SWELLING = 4, BLOCK_OVERHEAD = 32 };

typedef struct {
    uintptr_t stack;
    size_t budget;
    const char *exceeded;
    bool starved;
} limits;

static void *allocate(void *context, size_t bytes)
{
    limits *left = context;
    if (left->stack - (uintptr_t)__builtin_frame_address(0) > MOST_STACK)
        left->exceeded = "nests its messages too deeply";
    else if (bytes > left->budget || left->budget - bytes < BLOCK_OVERHEAD)
        left->exceeded = "unpacks to more than 128 MiB plus four times its size";
    if (left->exceeded)
        return NULL;
    left->budget -= bytes + BLOCK_OVERHEAD;
    void *block = skf__malloc(bytes);
    left->starved |= !block;
    return block;
}

static void release(void *context, void *block)
{
    (void)context;
    skf__free(block);
}

void *skf__read_message(const char *path, const ProtobufCMessageDescriptor *type)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, SKF__IMPORT) || !skf__require_protobuf(SKF__IMPORT))
        return NULL;
    if (file.size > INT32_MAX) {
        skf__raise(SKF_ELIMIT, SKF__IMPORT, "%s is larger than protobuf's 2 GiB; save it with external data", path);
        return NULL;
    }
    const size_t size = (size_t)file.size;
    uint8_t *bytes = skf__malloc(size);
    limits left = {(uintptr_t)__builtin_frame_address(0), SPARE_BYTES + SWELLING * size, NULL, false};
    const bool read = bytes && skf__input_read(&file, 0, bytes, size);
    void *message = read ? skf__protobuf()->protobuf_c_message_unpack(
                               type, &(ProtobufCAllocator){allocate, release, &left}, size, bytes)
                         : NULL;
    skf__free(bytes);
    if (left.exceeded)
        skf__raise(SKF_ELIMIT, SKF__IMPORT, "%s %s", path, left.exceeded);
    else if (read && !message && !left.starved)
        skf__input_refuse(&file, "a whole ONNX file");
    return message;
}

void skf__free_message(void *message)
{
    if (message)
        skf__protobuf()->protobuf_c_message_free_unpacked(message, &(ProtobufCAllocator){allocate, release, NULL});
}

static char *value_if_key(const Onnx__StringStringEntryProto *entry, const char *key)
{
    return entry && strcmp(skf__text(entry->key), key) == 0 ? skf__strdup(skf__text(entry->value)) : NULL;
}

/* An unknown field's bytes start with their length, as a varint. */
static Onnx__StringStringEntryProto *unpack_entry(const ProtobufCMessageUnknownField *field)
{
    size_t start = 1;
    while (start < field->len && field->data[start - 1] & 0x80)
        start++;
    limits left = {(uintptr_t)__builtin_frame_address(0), SPARE_BYTES + SWELLING * field->len, NULL, false};
    return onnx__string_string_entry_proto__unpack(&(ProtobufCAllocator){allocate, release, &left}, field->len - start,
                                                   field->data + start);
}

char *skf__onnx_metadata(const ProtobufCMessage *message, uint32_t field, const char *key)
{
    const ProtobufCFieldDescriptor *known =
        skf__protobuf()->protobuf_c_message_descriptor_get_field(message->descriptor, field);
    size_t count = 0;
    Onnx__StringStringEntryProto **entries = NULL;
    if (known) {
        memcpy(&count, (const char *)message + known->quantifier_offset, sizeof count);
        memcpy(&entries, (const char *)message + known->offset, sizeof entries);
    }
    char *value = NULL;
    for (size_t i = 0; !value && i < count; i++)
        value = value_if_key(entries[i], key);
    for (size_t i = 0; !value && i < message->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *unknown = &message->unknown_fields[i];
        if (unknown->tag != field || unknown->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            continue;
        Onnx__StringStringEntryProto *entry = unpack_entry(unknown);
        value = value_if_key(entry, key);
        skf__free_message(entry);
    }
    return value;
}

#define DAMAGED(format, ...) \
    skf__fail(SKF_EFORMAT, SKF__IMPORT, "%s: tensor \"%.200s\" " format, path, skf__text(proto->name), __VA_ARGS__)

static const char *external_field(const Onnx__TensorProto *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (strcmp(skf__text(proto->external_data[i]->key), key) == 0)
            return skf__text(proto->external_data[i]->value);
    return NULL;
}

static int64_t external_number(const Onnx__TensorProto *proto, const char *key, int64_t fallback)
{
    const char *text = external_field(proto, key);
    if (!text)
        return fallback;
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* Links are followed on both sides, so that a model hub's cache works and a link to elsewhere does not. */
static bool locate(const Onnx__TensorProto *proto, const char *path, char resolved[PATH_MAX])
{
    const char *location = skf__text(external_field(proto, "location")), *slash = strrchr(path, '/');
    char joined[PATH_MAX], folders[2][PATH_MAX];
    const int length = slash ? (int)(slash - path) + 1 : 0;
    snprintf(joined, sizeof joined, "%.*s.", length, path);
    if (!realpath(joined, folders[0]) || !realpath(path, folders[1]))
        return skf__fail(SKF_EIO, SKF__IMPORT, "%s: %s", path, strerror(errno));
    *strrchr(folders[1], '/') = '\0';
    const bool climbs = strncmp(location, "../", 3) == 0 || strstr(location, "/../");
    if (*location && *location != '/' && !climbs &&
        snprintf(joined, sizeof joined, "%.*s%s", length, path, location) < PATH_MAX) {
        if (!realpath(joined, resolved))
            return skf__fail(SKF_EIO, SKF__IMPORT, "%s keeps its data in %s: %s", path, joined, strerror(errno));
        for (int i = 0; i < 2; i++) {
            const size_t prefix = strcmp(folders[i], "/") == 0 ? 0 : strlen(folders[i]);
            if (strncmp(resolved, folders[i], prefix) == 0 && resolved[prefix] == '/')
                return true;
        }
    }
    return DAMAGED("has its data at \"%.200s\", which is not beside the model", location);
}

static skf__tensor *host_tensor(const skf_dims *shape, skf_dtype dtype)
{
    return skf__empty(shape, dtype, skf__cpu(), skf__row_major());
}

struct skf__data_file {
    dev_t device;
    ino_t inode;
    int64_t taken;
};

/* Tensors may share bytes, but a small file must not fill memory by being named many times. */
static bool count_taken(skf__tensor_source *source, const skf__input_file *file, int64_t bytes)
{
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return skf__fail(SKF_EIO, SKF__IMPORT, "%s: %s", file->path, strerror(errno));
    size_t i = 0;
    while (i < source->file_count &&
           (source->files[i].inode != status.st_ino || source->files[i].device != status.st_dev))
        i++;
    if (i == source->file_count) {
        if (!SKF__RESERVE(source->files, source->file_capacity, i + 1))
            return false;
        source->files[source->file_count++] = (struct skf__data_file){status.st_dev, status.st_ino, 0};
    }
    source->files[i].taken += bytes;
    return source->files[i].taken / SWELLING <= file->size ||
           skf__fail(SKF_ELIMIT, SKF__IMPORT, "%s takes more than four times the size of %s from it", source->path,
                     file->path);
}

static bool read_external(const Onnx__TensorProto *proto, skf__tensor_source *source, const skf_dims *shape,
                          skf_dtype dtype, skf__tensor **t)
{
    const char *path = source->path;
    char resolved[PATH_MAX];
    if (!locate(proto, path, resolved))
        return false;
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, resolved, SKF__IMPORT))
        return false;
    const int64_t bytes = skf__product(shape, 0, shape->rank) * (int64_t)skf__dtype_size(dtype);
    const int64_t offset = external_number(proto, "offset", 0);
    if (offset < 0 || external_number(proto, "length", bytes) != bytes || offset > file.size - bytes)
        return DAMAGED("needs %" PRId64 " bytes, which its offset and length in %s do not give", bytes, resolved);
    *t = count_taken(source, &file, bytes) ? host_tensor(shape, dtype) : NULL;
    return *t && skf__input_read(&file, offset, skf__access(*t), (size_t)bytes);
}

static bool read_inline(Onnx__TensorProto *proto, const char *path, const skf_dims *shape, skf_dtype dtype,
                        skf__tensor **t)
{
    const size_t count = (size_t)skf__product(shape, 0, shape->rank), size = skf__dtype_size(dtype);
    /* Types narrower than 32 bits are listed one to an int32. */
    const void *values = dtype == SKF_F32   ? (void *)proto->float_data
                         : dtype == SKF_F64 ? (void *)proto->double_data
                         : dtype == SKF_I64 ? (void *)proto->int64_data
                                            : (void *)proto->int32_data;
    const size_t listed = dtype == SKF_F32   ? proto->n_float_data
                          : dtype == SKF_F64 ? proto->n_double_data
                          : dtype == SKF_I64 ? proto->n_int64_data
                                             : proto->n_int32_data;
    const size_t held = proto->has_raw_data ? proto->raw_data.len : listed * size;
    if (held != count * size)
        return DAMAGED("of shape %s needs %zu bytes, but has %zu", SKF__DIMS_TEXT(shape), count * size, held);
    *t = host_tensor(shape, dtype);
    if (!*t || count == 0)
        return *t != NULL;
    if (proto->has_raw_data || size >= sizeof(int32_t))
        memcpy(skf__access(*t), proto->has_raw_data ? proto->raw_data.data : values, held);
    else
        for (size_t i = 0; i < count; i++)
            memcpy((char *)skf__access(*t) + i * size, &proto->int32_data[i], size);
    skf__free(proto->raw_data.data);
    proto->raw_data = (ProtobufCBinaryData){0, NULL};
    return true;
}

static bool read_tensor(Onnx__TensorProto *proto, skf__tensor_source *source, skf__tensor **t)
{
    const char *path = source->path;
    const skf_dtype dtype = skf__onnx_dtype(proto->data_type);
    if (!dtype)
        return skf__fail(SKF_EUNSUPPORTED, SKF__IMPORT,
                         "%s: tensor \"%.200s\" has ONNX's element type %d, which skiff lacks", path,
                         skf__text(proto->name), proto->data_type);
    if (proto->n_dims > SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, SKF__IMPORT, "%s: tensor \"%.200s\" has more than %d axes", path,
                         skf__text(proto->name), SKF_MAX_RANK);
    skf_dims shape = {.rank = (int32_t)proto->n_dims};
    int64_t bound = sizeof(double);
    for (int32_t i = 0; i < shape.rank; i++) {
        shape.dim[i] = proto->dims[i];
        if (shape.dim[i] < 0 || __builtin_mul_overflow(bound, skf__max(shape.dim[i], 1), &bound))
            return DAMAGED("has the impossible length %" PRId64, shape.dim[i]);
    }
    const bool external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    if (!(external ? read_external(proto, source, &shape, dtype, t) : read_inline(proto, path, &shape, dtype, t)))
        return false;
    for (int64_t i = 0; dtype == SKF_BOOL && i < (*t)->numel; i++)
        skf__store_double(skf__access(*t), dtype, i, skf__load_double(skf__access(*t), dtype, i));
    return true;
}

skf_tensor skf__take_tensor(Onnx__TensorProto *proto, skf__tensor_source *source)
{
    SKF__OWNED skf__tensor *t = NULL;
    return read_tensor(proto, source, &t) ? skf__handle(skf__retain(t)) : SKF__POISON;
}
