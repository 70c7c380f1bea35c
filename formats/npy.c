/* NumPy's .npy: a magic string, a Python dictionary that describes one array, and the array's bytes. */
#include "formats/npy.h"

#include "core/blame.h"
#include "core/files/atomic_file.h"
#include "core/handle.h"
#include "core/tracer.h"
#include "device/data.h"
#include "formats/input_file.h"
#include "skiff/files.h"

#include <stdio.h>

#define MAGIC "\x93NUMPY"
enum { MAX_HEADER = 1 << 14 };

/* NumPy's letter for each skf__stored_kind; it has none for bfloat. */
static const char kinds[] = "f\1iub";

typedef struct {
    const skf__input_file *file;
    const char *next;
    skf__npy_header *header;
} parser;

static bool take(parser *p, const char *token)
{
    p->next += strspn(p->next, " \t\r\n");
    if (strncmp(p->next, token, strlen(token)) != 0)
        return false;
    p->next += strlen(token);
    return true;
}

static bool take_string(parser *p, char text[32])
{
    if (!take(p, "'") && !take(p, "\""))
        return false;
    const char *end = strchr(p->next, p->next[-1]);
    if (!end || end - p->next >= 32)
        return false;
    snprintf(text, 32, "%.*s", (int)(end - p->next), p->next);
    p->next = end + 1;
    return true;
}

static bool take_shape(parser *p)
{
    if (!take(p, "("))
        return false;
    for (p->header->shape = (skf_dims){0}; !take(p, ")");) {
        if (p->header->shape.rank == SKF_MAX_RANK)
            return skf__fail(SKF_ELIMIT, p->file->who, "%s has more axes than the limit of %d", p->file->path,
                             SKF_MAX_RANK);
        int64_t *length = &p->header->shape.dim[p->header->shape.rank++];
        const size_t digits = strspn(p->next, "0123456789");
        if (digits == 0 || digits > 18)
            return false;
        for (size_t i = 0; i < digits; i++)
            *length = *length * 10 + (*p->next++ - '0');
        take(p, "L"); /* Python 2 */
        if (!take(p, ","))
            return take(p, ")");
    }
    return true;
}

static bool take_dictionary(parser *p)
{
    unsigned seen = 0;
    if (!take(p, "{"))
        return false;
    do {
        char key[32];
        if (!take_string(p, key) || !take(p, ":"))
            break;
        if (strcmp(key, "descr") == 0 && take(p, "["))
            return true; /* a structured array */
        if (strcmp(key, "descr") == 0 && take_string(p, p->header->descr))
            seen |= 1;
        else if (strcmp(key, "fortran_order") == 0 &&
                 ((p->header->fortran_order = take(p, "True")) || take(p, "False")))
            seen |= 2;
        else if (strcmp(key, "shape") == 0 && take_shape(p))
            seen |= 4;
        else
            return false;
    } while (take(p, ","));
    return seen == 7 && take(p, "}");
}

static skf__stored_type parse_type(const char *descr)
{
    const char *code = descr + strspn(descr, "<>|=");
    const char *kind = code[0] ? strchr(kinds, code[0]) : NULL;
    const skf__stored_type other = {.kind = SKF__STORED_OTHER};
    if (!kind || code[1] < '1' || code[1] > '8' || code[2] != '\0')
        return other;
    const skf__stored_type type = {(skf__stored_kind)(kind - kinds), (uint8_t)(code[1] - '0'), descr[0] == '>'};
    return type.kind != SKF__STORED_BFLOAT && skf__stored_dtype(type) != SKF_DEFAULT_DTYPE ? type : other;
}

static bool read_header(const skf__input_file *file, skf__npy_header *header)
{
    uint8_t start[12] = {0};
    char text[MAX_HEADER + 1];
    if (!skf__input_read(file, 0, start, (size_t)skf__min(file->size, sizeof start)))
        return false;
    if (file->size < 12 || memcmp(start, MAGIC, 6) != 0)
        return skf__input_refuse(file, "a .npy file");
    if (start[6] < 1 || start[6] > 3)
        return skf__fail(SKF_EUNSUPPORTED, file->who, "%s has format version %d; skiff reads 1 to 3", file->path,
                         start[6]);
    const int64_t text_start = start[6] == 1 ? 10 : 12;
    uint32_t size = 0;
    memcpy(&size, start + 8, (size_t)text_start - 8);
    if (size > MAX_HEADER)
        return skf__fail(SKF_ELIMIT, file->who, "%s claims a header of %u bytes, and the limit is %d", file->path, size,
                         MAX_HEADER);
    header->offset = text_start + size;
    if (!skf__input_read(file, text_start, text, size))
        return false;
    text[size] = '\0';
    return take_dictionary(&(parser){file, text, header}) ||
           skf__fail(SKF_EFORMAT, file->who, "%s has a damaged header", file->path);
}

bool skf__npy_describe(const skf__input_file *file, skf__npy_header *header)
{
    *header = (skf__npy_header){0};
    if (!read_header(file, header))
        return false;
    header->type = parse_type(header->descr);
    return (skf__stored_bytes(header->type, &header->shape, &header->bytes) &&
            header->bytes <= file->size - header->offset) ||
           skf__fail(SKF_EFORMAT, file->who, "%s is truncated: '%s' %s does not fit in its %lld bytes of data",
                     file->path, header->descr, SKF__DIMS_TEXT(&header->shape),
                     (long long)(file->size - header->offset));
}

static bool check_type(const skf__npy_header *header, const char *path, const char *who)
{
    if (header->type.kind != SKF__STORED_OTHER)
        return true;
    if (!*header->descr)
        return skf__fail(SKF_EUNSUPPORTED, who, "%s holds a structured array; save its fields apart", path);
    return skf__fail(SKF_EUNSUPPORTED, who, "%s has dtype '%s'%s; skiff reads floats, integers and booleans", path,
                     header->descr, strchr(header->descr, 'O') ? ", which is pickled Python objects" : "");
}

skf__tensor *skf__npy_read(const char *path, const char *who)
{
    SKF__INPUT skf__input_file file;
    skf__npy_header header;
    if (!skf__input_open(&file, path, who) || !skf__npy_describe(&file, &header) || !check_type(&header, path, who))
        return NULL;
    skf__order order = skf__row_major();
    for (int32_t i = 0; header.fortran_order && i < header.shape.rank; i++)
        order.axis[i] = (uint8_t)(header.shape.rank - 1 - i);
    SKF__OWNED skf__tensor *t = skf__empty(&header.shape, skf__stored_dtype(header.type), skf__cpu(), order);
    return t && skf__input_read_tensor(&file, header.offset, header.type, t) ? skf__retain(t) : NULL;
}

skf_tensor skf_npy_read(const char *path)
{
    SKF__BLAME("npy_read");
    skf__device *device = skf__find_device(NULL, "npy_read");
    SKF__OWNED skf__tensor *t = device ? skf__npy_read(path, "npy_read") : NULL;
    if (!t)
        return SKF__POISON;
    return skf__handle(device->is_host && t->row_major ? skf__retain(t)
                                                       : skf__convert(t, t->dtype, device, skf__row_major()));
}

static bool write_header(skf__atomic_file *file, const skf__tensor *t)
{
    const skf__stored_type type = skf__stored_type_of(t->dtype);
    char header[384] = MAGIC "\1";
    size_t size = 10;
    size += (size_t)sprintf(header + size, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                            type.size == 1 ? '|' : '<', kinds[type.kind], type.size);
    for (int32_t i = 0; i < t->shape.rank; i++)
        size += (size_t)sprintf(header + size, "%s%lld", i > 0 ? ", " : "", (long long)t->shape.dim[i]);
    size += (size_t)sprintf(header + size, "%s), }", t->shape.rank == 1 ? "," : "");
    const size_t padded = (size / 64 + 1) * 64;
    memset(header + size, ' ', padded - size);
    header[padded - 1] = '\n';
    const uint16_t text_size = (uint16_t)(padded - 10);
    memcpy(header + 8, &text_size, 2);
    return skf__atomic_write(file, header, padded);
}

skf_status skf_npy_write(const char *path, skf_tensor t)
{
    SKF__BLAME("npy_write");
    skf__tensor *given = skf__resolve(t, "npy_write");
    if (!given || !skf__note_host_read(given, "npy_write"))
        return skf_error();
    SKF__OWNED skf__tensor *array =
        given->dtype == SKF_BF16 ? skf__convert(given, SKF_F32, skf__cpu(), skf__row_major()) : skf__retain(given);
    skf__atomic_file file;
    return skf__status(array && skf__atomic_open(&file, path, "npy_write") &&
                       skf__atomic_close(&file, write_header(&file, array) && skf__write_elements(&file, array)));
}
