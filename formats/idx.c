/* IDX: two zero bytes, an element type, a rank, the lengths, and the elements, all big-endian. */
#include "formats/idx.h"

#include "core/memory.h"
#include "device/data.h"
#include "formats/gzip.h"

#define MAX_DECOMPRESSED ((int64_t)4 << 30)
enum { BEST_DEFLATE_RATIO = 1032, USUAL_DEFLATE_RATIO = 8 };

typedef struct {
    const skf__input_file *file;
    skf__gzip *stream; /* NULL for a plain file */
    int64_t position;  /* in a plain file */
    skf__stored_type type;
    skf_dims shape;
    int64_t bytes;
} reader;

static bool truncated(const reader *r)
{
    return skf__fail(SKF_EFORMAT, r->file->who, "%s is truncated: it ends before the data that its header describes",
                     r->file->path);
}

/* Returns how many of the next `bytes` there were, or -1 after an error. */
static int64_t read_next(reader *r, void *data, size_t bytes)
{
    if (r->stream)
        return skf__gzip_read(r->stream, r->file, data, bytes);
    const int64_t start = r->position, count = skf__min((int64_t)bytes, r->file->size - start);
    r->position += count;
    return skf__input_read(r->file, start, data, (size_t)count) ? count : -1;
}

static bool read_exactly(reader *r, void *data, size_t bytes)
{
    const int64_t read = read_next(r, data, bytes);
    return read == (int64_t)bytes || (read >= 0 && truncated(r));
}

static bool read_header(reader *r)
{
    static const skf__stored_type types[16] = {
        [0x08] = {SKF__STORED_UNSIGNED, 1, true}, [0x09] = {SKF__STORED_SIGNED, 1, true},
        [0x0b] = {SKF__STORED_SIGNED, 2, true},   [0x0c] = {SKF__STORED_SIGNED, 4, true},
        [0x0d] = {SKF__STORED_FLOAT, 4, true},    [0x0e] = {SKF__STORED_FLOAT, 8, true},
    };
    const skf__input_file *file = r->file;
    uint8_t magic[4];
    if (file->size == 0)
        return skf__input_refuse(file, "an IDX file");
    if (!read_exactly(r, magic, sizeof magic))
        return false;
    const bool plain = !r->stream;
    if (magic[0] != 0 || magic[1] != 0 || magic[2] >= 16 || types[magic[2]].size == 0)
        return plain ? skf__input_refuse(file, "an IDX file")
                     : skf__fail(SKF_EFORMAT, file->who, "%s does not unpack to an IDX file", file->path);
    if (magic[3] > SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, file->who, "%s has %d axes, and the limit is %d", file->path, magic[3],
                         SKF_MAX_RANK);
    r->type = types[magic[2]];
    r->shape.rank = magic[3];
    for (int32_t i = 0; i < r->shape.rank; i++) {
        uint32_t length;
        if (!read_exactly(r, &length, sizeof length))
            return false;
        r->shape.dim[i] = __builtin_bswap32(length);
    }
    const bool fits = skf__stored_bytes(r->type, &r->shape, &r->bytes);
    if (!plain && (!fits || r->bytes > MAX_DECOMPRESSED))
        return skf__fail(SKF_ELIMIT, file->who, "%s claims shape %s, and the limit for gzip is 4 GiB; unpack it first",
                         file->path, SKF__DIMS_TEXT(&r->shape));
    return (fits && r->bytes / (plain ? 1 : BEST_DEFLATE_RATIO) <= file->size) || truncated(r);
}

/* Memory grows with the data that has really arrived. The last block has room for the widened elements. */
static void *read_elements(reader *r, size_t final_bytes)
{
    const size_t wanted = (size_t)r->bytes;
    char *data = NULL;
    for (size_t filled = 0, step = (size_t)r->file->size * USUAL_DEFLATE_RATIO;; step *= 4) {
        const size_t end = step < wanted ? step : wanted;
        char *grown = skf__malloc(end == wanted ? final_bytes + 1 : end);
        if (grown && filled > 0)
            memcpy(grown, data, filled);
        skf__free(data);
        data = grown;
        if (!data || !read_exactly(r, data + filled, end - filled)) {
            skf__free(data);
            return NULL;
        }
        filled = end;
        if (filled == wanted)
            return data;
    }
}

/* Reading past the end is also what checks gzip's CRC. */
static bool check_end(reader *r)
{
    const int64_t more = read_next(r, &(char){0}, 1);
    if (more <= 0)
        return more == 0;
    return skf__fail(SKF_EFORMAT, r->file->who, "%s has more data than its shape %s", r->file->path,
                     SKF__DIMS_TEXT(&r->shape));
}

static skf__tensor *read_tensor(reader *r)
{
    if (!read_header(r))
        return NULL;
    const skf_dtype dtype = skf__stored_dtype(r->type);
    const int64_t count = skf__product(&r->shape, 0, r->shape.rank);
    const size_t bytes = (size_t)count * skf__dtype_size(dtype);
    void *data = read_elements(r, bytes);
    skf__tensor *t = NULL;
    if (data && check_end(r) && skf__decode_elements(data, count, r->type, r->file->path, r->file->who))
        t = skf__wrap(data, bytes, &r->shape, dtype, skf__cpu(), skf__free, data);
    if (!t)
        skf__free(data);
    else
        t->storage->buffer->external = false; /* no caller has the address */
    return t;
}

skf__tensor *skf__idx_read(const char *path, const char *who)
{
    SKF__INPUT skf__input_file file;
    char start[2] = {0};
    if (!skf__input_open(&file, path, who) ||
        !skf__input_read(&file, 0, start, (size_t)skf__min(file.size, sizeof start)))
        return NULL;
    reader r = {.file = &file};
    if (memcmp(start, "\x1f\x8b", 2) == 0 && !(r.stream = skf__gzip_open(&file)))
        return NULL;
    skf__tensor *t = read_tensor(&r);
    if (r.stream)
        skf__gzip_close(r.stream);
    return t;
}
