/* Reads the arguments of the functions with which PyTorch would rebuild a tensor, and checks them. */
#include "formats/archive/torch_tensor.h"

#define REBUILD "torch._utils._rebuild_"
#define REFUSE(pickle, status, format, ...) \
    skf__fail(status, (pickle)->file->who, "%s" format, (pickle)->file->path, __VA_ARGS__)

enum { MOST_WRAPPERS = 4 };

static const skf__torch_type types[] = {
    {"torch.FloatStorage", "torch.float32", {SKF__STORED_FLOAT, 4, false}},
    {"torch.DoubleStorage", "torch.float64", {SKF__STORED_FLOAT, 8, false}},
    {"torch.HalfStorage", "torch.float16", {SKF__STORED_FLOAT, 2, false}},
    {"torch.BFloat16Storage", "torch.bfloat16", {SKF__STORED_BFLOAT, 2, false}},
    {"torch.LongStorage", "torch.int64", {SKF__STORED_SIGNED, 8, false}},
    {"torch.IntStorage", "torch.int32", {SKF__STORED_SIGNED, 4, false}},
    {"torch.ShortStorage", "torch.int16", {SKF__STORED_SIGNED, 2, false}},
    {"torch.CharStorage", "torch.int8", {SKF__STORED_SIGNED, 1, false}},
    {"torch.ByteStorage", "torch.uint8", {SKF__STORED_UNSIGNED, 1, false}},
    {"torch.BoolStorage", "torch.bool", {SKF__STORED_BOOL, 1, false}},
    {"torch.storage.UntypedStorage", "torch.uint8", {SKF__STORED_UNSIGNED, 1, false}},
    {NULL, "torch.uint16", {SKF__STORED_UNSIGNED, 2, false}},
    {NULL, "torch.uint32", {SKF__STORED_UNSIGNED, 4, false}},
    {NULL, "torch.uint64", {SKF__STORED_UNSIGNED, 8, false}},
    {"torch.ComplexFloatStorage", "torch.complex64", {SKF__STORED_OTHER, 8, false}},
    {"torch.ComplexDoubleStorage", "torch.complex128", {SKF__STORED_OTHER, 16, false}},
    {NULL, "torch.float8_e4m3fn", {SKF__STORED_OTHER, 1, false}},
    {NULL, "torch.float8_e5m2", {SKF__STORED_OTHER, 1, false}},
};

static const skf__torch_type *find_type(const char *name)
{
    /* Old files name the storages of a GPU. */
    const char *own = strncmp(name, "torch.cuda.", strlen("torch.cuda.")) == 0 ? name + strlen("torch.cuda.") : NULL;
    for (const skf__torch_type *type = types; type < types + SKF__COUNT(types); type++)
        if (strcmp(type->dtype, name) == 0 ||
            (type->storage && strcmp(type->storage + (own ? strlen("torch.") : 0), own ? own : name) == 0))
            return type;
    return NULL;
}

static bool read_size(const skf__pickled *value, int64_t *size)
{
    *size = value->kind == SKF__PICKLED_INTEGER ? value->integer : -1;
    return *size >= 0;
}

/* The reference is ("storage", type, key, device, count), and in the older format also None or (key, first, count). */
bool skf__torch_read_storage(const skf__pickle *pickle, const skf__pickled *reference, skf__torch_storage *storage)
{
    const skf__pickled *id = &pickle->values[reference->kind == SKF__PICKLED_REFERENCE ? reference->left : 0];
    const skf__pickled *key = skf__pickle_item(pickle, id, 2), *part = skf__pickle_item(pickle, id, 5);
    const skf__pickled_name type = skf__pickle_name(pickle, skf__pickle_item(pickle, id, 1));
    *storage = (skf__torch_storage){.type = find_type(type.text)};
    if (!skf__pickle_is_text(pickle, skf__pickle_item(pickle, id, 0), "storage") || key->kind != SKF__PICKLED_TEXT ||
        (size_t)key->length >= sizeof storage->key || !read_size(skf__pickle_item(pickle, id, 4), &storage->count) ||
        storage->count > INT64_MAX / 32 ||
        (part->kind != SKF__PICKLED_NONE &&
         (!read_size(skf__pickle_item(pickle, part, 1), &storage->first) || storage->first > storage->count)))
        return REFUSE(pickle, SKF_EFORMAT, " has a damaged %s", "reference to a storage");
    memcpy(storage->key, pickle->bytes + key->start, (size_t)key->length);
    return storage->type ||
           REFUSE(pickle, SKF_EUNSUPPORTED, " has a storage of the type %s, which skiff does not have", type.text);
}

bool skf__torch_is_tensor(const skf__pickle *pickle, const skf__pickled *value)
{
    if (value->kind != SKF__PICKLED_CALL)
        return false;
    const skf__pickled_name name = skf__pickle_name(pickle, value);
    return strncmp(name.text, REBUILD, strlen(REBUILD)) == 0 ||
           strcmp(name.text, "torch.nn.parameter.Parameter") == 0 ||
           strcmp(name.text, "torch._tensor._rebuild_from_type_v2") == 0;
}

/* Finds the call that makes the data of a parameter, or of a tensor that has attributes. */
static skf__pickled_name unwrap(const skf__pickle *pickle, const skf__pickled *call, const skf__pickled **arguments)
{
    skf__pickled_name name = skf__pickle_name(pickle, call);
    *arguments = &pickle->values[call->right];
    for (int i = 0; i < MOST_WRAPPERS; i++) {
        const skf__pickled *first = skf__pickle_item(pickle, *arguments, 0);
        if (strcmp(name.text, "torch._tensor._rebuild_from_type_v2") == 0)
            *arguments = skf__pickle_item(pickle, *arguments, 2);
        else if (first->kind == SKF__PICKLED_CALL && (strcmp(name.text, REBUILD "parameter") == 0 ||
                                                      strcmp(name.text, REBUILD "parameter_with_state") == 0 ||
                                                      strcmp(name.text, "torch.nn.parameter.Parameter") == 0))
            *arguments = &pickle->values[first->right];
        else
            break;
        name = skf__pickle_name(pickle, first);
    }
    return name;
}

static bool read_layout(const skf__pickle *pickle, const skf__pickled *arguments, skf__torch_tensor *t)
{
    const skf__pickled *shape = skf__pickle_item(pickle, arguments, 2),
                       *strides = skf__pickle_item(pickle, arguments, 3);
    int64_t first, dense_bytes, last = 0;
    if (shape->kind != SKF__PICKLED_LIST || !read_size(skf__pickle_item(pickle, arguments, 1), &first))
        return false;
    t->shape.rank = shape->count;
    for (int32_t axis = 0; axis < shape->count; axis++)
        if (!read_size(skf__pickle_item(pickle, shape, axis), &t->shape.dim[axis]) ||
            !read_size(skf__pickle_item(pickle, strides, axis), &t->strides[axis]))
            return false;
    if (!skf__stored_bytes((skf__stored_type){.size = 1}, &t->shape, &dense_bytes))
        return false;
    if (dense_bytes == 0)
        return true;
    for (int64_t axis = 0, reach; axis < shape->count; axis++)
        if (__builtin_mul_overflow(t->shape.dim[axis] - 1, t->strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    const int64_t size = t->type->stored.size, stored_size = t->storage.type->stored.size;
    const int64_t room = (t->storage.count - t->storage.first) * stored_size / size;
    if (first >= room || last >= room - first)
        return false;
    t->offset = t->storage.first * stored_size + first * size;
    t->bytes = (last + 1) * size;
    return true;
}

/* PyTorch negates some views only when they are read. */
static bool is_negated(const skf__pickle *pickle, const skf__pickled *flags)
{
    enum { MOST_ITEMS = 8 };
    int32_t link = flags->kind == SKF__PICKLED_DICT ? flags->first : 0;
    for (int i = 0; link && i < MOST_ITEMS; i++, link = pickle->links[link].next)
        if (skf__pickle_is_text(pickle, &pickle->values[pickle->links[link].value], "neg"))
            return true;
    return false;
}

/* The arguments are (storage, offset, shape, strides, requires_grad, hooks, [dtype,] flags). */
bool skf__torch_read_tensor(const skf__pickle *pickle, const skf__pickled *call, const char *name,
                            skf__torch_tensor *tensor)
{
    const skf__pickled *arguments;
    const skf__pickled_name maker = unwrap(pickle, call, &arguments);
    const bool has_dtype = strcmp(maker.text, REBUILD "tensor_v3") == 0;
    *tensor = (skf__torch_tensor){0};
    if (!has_dtype && strcmp(maker.text, REBUILD "tensor_v2") != 0 && strcmp(maker.text, REBUILD "tensor") != 0)
        return REFUSE(
            pickle, SKF_EUNSUPPORTED,
            ": \"%s\" is made by %s, and skiff reads only dense tensors with data; save its to_dense() or dequantize()",
            name, maker.text);
    if (!skf__torch_read_storage(pickle, skf__pickle_item(pickle, arguments, 0), &tensor->storage))
        return false;
    const skf__pickled_name dtype = skf__pickle_name(pickle, skf__pickle_item(pickle, arguments, 6));
    tensor->type = has_dtype ? find_type(dtype.text) : tensor->storage.type;
    if (!tensor->type)
        return REFUSE(pickle, SKF_EUNSUPPORTED, ": \"%s\" is %s, which skiff does not have", name, dtype.text);
    if (is_negated(pickle, skf__pickle_item(pickle, arguments, 6 + has_dtype)))
        return REFUSE(pickle, SKF_EUNSUPPORTED, ": \"%s\" is a negated view; save its resolve_neg()", name);
    const int32_t rank = skf__pickle_item(pickle, arguments, 2)->count;
    if (rank > SKF_MAX_RANK)
        return REFUSE(pickle, SKF_ELIMIT, ": \"%s\" has %d axes, and the limit is %d", name, rank, SKF_MAX_RANK);
    return read_layout(pickle, arguments, tensor) ||
           REFUSE(pickle, SKF_EFORMAT, ": \"%s\" has a shape, strides or an offset that do not fit its storage", name);
}
