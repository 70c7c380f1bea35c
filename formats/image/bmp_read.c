/* Windows bitmaps: rows of palette indices, plain or in runs, or rows of pixels whose channels are bit fields. */
#include "formats/image/codec.h"

enum { FILE_HEADER = 14, CORE_HEADER = 12, INFO_HEADER = 40, MASKS_AT = FILE_HEADER + INFO_HEADER };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, BIT_FIELDS, ALPHA_BIT_FIELDS = 6 };

typedef struct {
    const uint8_t *file;
    int64_t size, header_size, start, width, height, row_bytes;
    bool top_down, has_runs;
    uint32_t bits, method;
} bitmap;

/* 0 past the end of the file. */
static uint32_t number_at(const bitmap *b, int64_t offset, int64_t bytes)
{
    uint32_t number = 0;
    if (offset + bytes <= b->size)
        memcpy(&number, b->file + offset, (size_t)bytes);
    return number;
}

static bool read_header(const skf__image_reader *reader, bitmap *b)
{
    *b = (bitmap){reader->file.data, .size = (int64_t)reader->file_size};
    b->header_size = number_at(b, FILE_HEADER, 4);
    b->start = number_at(b, 10, 4);
    const bool is_core = b->header_size == CORE_HEADER;
    const int64_t height = (int32_t)(is_core ? number_at(b, 20, 2) : number_at(b, 22, 4));
    b->width = (int32_t)number_at(b, 18, is_core ? 2 : 4);
    b->top_down = height < 0;
    b->height = b->top_down ? -height : height;
    b->bits = number_at(b, is_core ? 24 : 28, 2);
    b->method = is_core ? PLAIN : number_at(b, 30, 4);
    b->has_runs = b->method == RUNS_OF_8 || b->method == RUNS_OF_4;
    b->row_bytes = (b->width * b->bits + 31) / 32 * 4;
    if (b->start > b->size || FILE_HEADER + b->header_size > b->size)
        return skf__image_damaged(reader, "it is truncated");
    if ((!is_core && b->header_size < INFO_HEADER) || b->start < FILE_HEADER + b->header_size)
        return skf__image_damaged(reader, "its header is of no known size");
    if (b->method > BIT_FIELDS && b->method != ALPHA_BIT_FIELDS)
        return skf__image_unsupported(reader, "a JPEG, a PNG or an unknown compression inside");
    const bool fits = b->has_runs          ? b->bits == (b->method == RUNS_OF_8 ? 8U : 4U)
                      : b->method == PLAIN ? b->bits == 24 || (b->bits > 0 && 32 % b->bits == 0)
                                           : b->bits == 16 || b->bits == 32;
    return fits || skf__image_damaged(reader, "its bits for a pixel do not fit its compression");
}

static int64_t first_pixel(const bitmap *b, int64_t stored_row)
{
    return (b->top_down ? stored_row : b->height - 1 - stored_row) * b->width;
}

static void decode_fields(const bitmap *b, uint8_t *pixels)
{
    const int64_t step = b->bits / 8;
    for (int c = 0; c < 3; c++) {
        const uint32_t usual = b->bits == 16 ? 0x7c00U >> 5 * c : 0xff0000U >> 8 * c;
        const uint32_t mask = b->method == PLAIN ? usual : number_at(b, MASKS_AT + 4 * c, 4);
        const int shift = mask ? __builtin_ctz(mask) : 0;
        const uint64_t largest = mask ? mask >> shift : 1;
        for (int64_t y = 0; y < b->height; y++) {
            const int64_t start = b->start + y * b->row_bytes;
            uint8_t *out = pixels + 3 * first_pixel(b, y) + c;
            if (largest == 255 && shift % 8 == 0 && shift / 8 < step)
                for (int64_t x = 0; x < b->width; x++)
                    out[3 * x] = b->file[start + x * step + shift / 8];
            else
                for (int64_t x = 0; x < b->width; x++)
                    out[3 * x] = (uint8_t)((((number_at(b, start + x * step, step) & mask) >> shift) * UINT64_C(255) +
                                            largest / 2) /
                                           largest);
        }
    }
}

static uint8_t index_at(const uint8_t *packed, int64_t x, int64_t bits)
{
    return (uint8_t)(packed[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1));
}

/* A pair of bytes is a run, or 0 and then the end of a row, the end of all, a jump, or the length of a literal. */
static bool unpack_runs(const bitmap *b, uint8_t *indices)
{
    enum { END_OF_ROW, END_OF_ALL, JUMP };
    for (int64_t at = b->start, x = 0, y = 0; y < b->height;) {
        if (at + 2 > b->size)
            return y == b->height - 1 && x >= b->width;
        const uint8_t *pair = b->file + at;
        const bool is_run = pair[0] > 0, is_literal = !is_run && pair[1] > JUMP;
        const int64_t count = is_literal ? pair[1] : pair[0];
        at += 2 + (is_literal ? (count * b->bits + 15) / 16 * 2 : !is_run && pair[1] == JUMP ? 2 : 0);
        if (at > b->size)
            return false;
        for (int64_t i = 0; i < count && x + i < b->width; i++)
            indices[y * b->width + x + i] =
                is_run ? index_at(pair + 1, i % (8 / b->bits), b->bits) : index_at(pair + 2, i, b->bits);
        x += count;
        if (count > 0)
            continue;
        x = pair[1] == JUMP ? x + pair[2] : 0;
        y += pair[1] == JUMP ? pair[3] : pair[1] == END_OF_ROW ? 1 : b->height;
    }
    return true;
}

static bool decode_indices(skf__image_reader *reader, const bitmap *b)
{
    const int64_t entry = b->header_size == CORE_HEADER ? 3 : 4, colors_at = FILE_HEADER + b->header_size;
    uint8_t palette[3 * 256] = {0};
    for (int64_t i = 0; i < 3 * skf__min((b->start - colors_at) / entry, 256); i++)
        palette[i] = b->file[colors_at + i / 3 * entry + 2 - i % 3];
    const size_t held = (size_t)(b->width * (b->has_runs ? b->height : 1));
    uint8_t *indices = skf__scratch_get(&reader->upright, held);
    if (!indices)
        return false;
    if (b->has_runs && !unpack_runs(b, memset(indices, 0, held)))
        return skf__image_damaged(reader, "it is truncated");
    for (int64_t y = 0; y < b->height; y++) {
        const uint8_t *row = b->has_runs ? indices + y * b->width : b->file + b->start + y * b->row_bytes;
        const bool is_packed = !b->has_runs && b->bits < 8;
        for (int64_t x = 0; is_packed && x < b->width; x++)
            indices[x] = index_at(row, x, b->bits);
        skf__image_put_indices(reader, first_pixel(b, y), is_packed ? indices : row, b->width, palette);
    }
    return true;
}

bool skf__bmp_decode(skf__image_reader *reader, skf__box *box)
{
    bitmap b;
    if (!read_header(reader, &b))
        return false;
    if (!box) {
        /* The last row may lack its padding. */
        const int64_t rows = skf__min(b.height, SKF__IMAGE_MAX_PIXELS) - 1;
        const int64_t bytes = b.start + rows * b.row_bytes + (b.width * b.bits + 7) / 8;
        return skf__image_accept(reader, b.width, b.height, b.has_runs ? SKF__ANY_BYTES : bytes, 1);
    }
    uint8_t *pixels = skf__image_frame(reader, box, b.bits <= 8);
    if (pixels && b.bits > 8)
        decode_fields(&b, pixels);
    return pixels && (b.bits > 8 || decode_indices(reader, &b));
}
