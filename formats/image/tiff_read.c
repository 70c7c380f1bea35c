/* TIFF by libtiff, of which a file of several pages gives its first. */
#include "core/library.h"
#include "core/sync.h"
#include "core/text.h"
#include "formats/image/codec.h"

#include <stdio.h>
#include <tiffio.h>

#define TIFF_SYMBOLS(X)                     \
    X(TIFFOpenOptionsAlloc)                 \
    X(TIFFOpenOptionsFree)                  \
    X(TIFFOpenOptionsSetMaxSingleMemAlloc)  \
    X(TIFFOpenOptionsSetErrorHandlerExtR)   \
    X(TIFFOpenOptionsSetWarningHandlerExtR) \
    X(TIFFClientOpenExt)                    \
    X(TIFFClose)                            \
    X(TIFFGetFieldDefaulted)                \
    X(TIFFSetField)                         \
    X(TIFFRGBAImageOK)                      \
    X(TIFFReadRGBAImageOriented)            \
    X(TIFFIsTiled)                          \
    X(TIFFReadEncodedStrip)                 \
    X(TIFFReadEncodedTile)

/* A strip or a tile may take the first, and the second for each byte of the file. */
enum { USUAL_PIECE_BYTES = 1 << 26, BEST_RATIO = 4096 };

typedef struct {
    skf__image_reader *reader;
    TIFF *tiff;
    uint64_t position;
    char error[256]; /* libtiff's first */
} source;

static struct {
    TIFF_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_libtiff(void)
{
    const skf__library wanted = {
        "libtiff.so.6", "libtiff", "libtiff6", {"libtiff.so.6"}, .symbols = SKF__SYMBOLS(TIFF_SYMBOLS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

static tmsize_t read_bytes(thandle_t handle, void *data, tmsize_t bytes)
{
    source *from = handle;
    if (from->position >= from->reader->file_size)
        return 0;
    bytes = skf__min(bytes, (int64_t)(from->reader->file_size - from->position));
    memcpy(data, (const uint8_t *)from->reader->file.data + from->position, (size_t)bytes);
    from->position += (uint64_t)bytes;
    return bytes;
}

static tmsize_t write_nothing(thandle_t handle, void *data, tmsize_t bytes)
{
    (void)handle, (void)data, (void)bytes;
    return -1;
}

static toff_t size_of(thandle_t handle)
{
    return ((source *)handle)->reader->file_size;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence)
{
    source *from = handle;
    return from->position = offset + (whence == SEEK_CUR ? from->position : whence == SEEK_END ? size_of(handle) : 0);
}

static int keep_open(thandle_t handle)
{
    (void)handle;
    return 0;
}

static int map(thandle_t handle, void **data, toff_t *size)
{
    *data = ((source *)handle)->reader->file.data;
    *size = size_of(handle);
    return 1;
}

/* Without a source, it takes warnings. */
static int on_message(TIFF *tiff, void *handle, const char *module, const char *format, va_list arguments)
{
    (void)tiff, (void)module;
    source *from = handle;
    if (from && !*from->error)
        skf__format_text(from->error, sizeof from->error, format, arguments);
    return 1;
}

static bool refuse(const source *from)
{
    return skf__image_damaged(from->reader, *from->error ? from->error : "its pixels are corrupt");
}

static uint16_t short_field(const source *from, uint32_t tag)
{
    uint16_t value = 0;
    library.TIFFGetFieldDefaulted(from->tiff, tag, &value);
    return value;
}

static uint32_t long_field(const source *from, uint32_t tag)
{
    uint32_t value = 0;
    library.TIFFGetFieldDefaulted(from->tiff, tag, &value);
    return value;
}

/* libtiff multiplies colours by an alpha that they do not yet include, and this one is to be dropped. */
static void ignore_alpha(const source *from)
{
    uint16_t count = 0, *kinds = NULL;
    if (library.TIFFGetFieldDefaulted(from->tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) && count == 1 &&
        kinds[0] == EXTRASAMPLE_UNASSALPHA)
        library.TIFFSetField(from->tiff, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){EXTRASAMPLE_ASSOCALPHA});
}

static bool decode_colors(source *from, skf__box *box)
{
    skf__image_reader *reader = from->reader;
    char problem[1024];
    if (short_field(from, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT)
        return skf__image_unsupported(reader, "signed or floating-point samples");
    if (reader->wants_labels && short_field(from, TIFFTAG_BITSPERSAMPLE) != 8)
        return skf__image_unsupported(reader, "several channels that are not of 8 bits, which are no labels");
    if (!library.TIFFRGBAImageOK(from->tiff, problem))
        return skf__fail(SKF_EFORMAT, reader->who, "%s is a TIFF that libtiff does not decode: %s", reader->path,
                         problem);
    ignore_alpha(from);
    uint8_t *pixels = skf__image_frame(reader, box, false);
    const size_t area = (size_t)box->width * (size_t)box->height;
    uint32_t *cells = pixels ? skf__scratch_get(&reader->upright, area * sizeof *cells) : NULL;
    if (!cells)
        return false;
    /* Asking for the file's own orientation leaves the rows as they are stored. */
    if (!library.TIFFReadRGBAImageOriented(from->tiff, (uint32_t)box->width, (uint32_t)box->height, cells,
                                           reader->orientation, 1) ||
        *from->error)
        return refuse(from);
    for (size_t i = 0; i < area; i++)
        memcpy(pixels + 3 * i, &cells[i], 3);
    return true;
}

static int64_t sample_at(const uint8_t *row, int64_t x, int bits, bool is_signed)
{
    if (bits < 8)
        return row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
    if (bits == 8)
        return is_signed ? (int8_t)row[x] : row[x];
    if (bits == 16)
        return is_signed ? ((const int16_t *)row)[x] : ((const uint16_t *)row)[x];
    return is_signed ? ((const int32_t *)row)[x] : (int64_t)((const uint32_t *)row)[x];
}

static bool put_labels(const source *from, const uint8_t *piece, int64_t row_bytes, skf__box part, int64_t width)
{
    const int bits = short_field(from, TIFFTAG_BITSPERSAMPLE);
    const bool is_signed = short_field(from, TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT;
    const int64_t inversion =
        bits <= 8 && short_field(from, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISWHITE ? (1 << bits) - 1 : 0;
    int32_t *labels = (int32_t *)from->reader->pixels.data + part.top * width + part.left;
    for (int64_t y = 0; y < part.height; y++)
        for (int64_t x = 0; x < part.width; x++) {
            const int64_t label = sample_at(piece + y * row_bytes, x, bits, is_signed) ^ inversion;
            if (label > INT32_MAX)
                return skf__image_unsupported(from->reader, "a label of 2^31 or more");
            labels[y * width + x] = (int32_t)label;
        }
    return true;
}

/* Of one sample for each pixel, as int32_t. */
static bool decode_numbers(source *from, skf__box *box)
{
    skf__image_reader *reader = from->reader;
    const int bits = short_field(from, TIFFTAG_BITSPERSAMPLE), format = short_field(from, TIFFTAG_SAMPLEFORMAT);
    if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_INT) || bits == 0 || 32 % bits != 0)
        return skf__image_unsupported(reader, "samples that are not integers of 1, 2, 4, 8, 16 or 32 bits");
    if (!skf__image_frame(reader, box, true) ||
        !skf__scratch_get(&reader->pixels, (size_t)box->width * (size_t)box->height * sizeof(int32_t)))
        return false;
    const bool is_tiled = library.TIFFIsTiled(from->tiff);
    const int64_t width = is_tiled ? long_field(from, TIFFTAG_TILEWIDTH) : (uint32_t)box->width;
    const int64_t height =
        is_tiled ? long_field(from, TIFFTAG_TILELENGTH) : skf__min(long_field(from, TIFFTAG_ROWSPERSTRIP), box->height);
    const int64_t row_bytes = skf__ceil_div(width * bits, 8);
    if (width == 0 || height == 0 || height > (USUAL_PIECE_BYTES + BEST_RATIO * (int64_t)reader->file_size) / row_bytes)
        return skf__image_damaged(reader, "its strips or tiles are of an impossible size");
    uint8_t *piece = skf__scratch_get(&reader->upright, (size_t)(row_bytes * height));
    uint32_t number = 0;
    for (int64_t top = 0; piece && top < box->height; top += height)
        for (int64_t left = 0; left < box->width; left += width) {
            const skf__box part = {(int32_t)left, (int32_t)top, (int32_t)skf__min(width, box->width - left),
                                   (int32_t)skf__min(height, box->height - top)};
            const tmsize_t bytes = row_bytes * part.height;
            if ((is_tiled ? library.TIFFReadEncodedTile : library.TIFFReadEncodedStrip)(from->tiff, number++, piece,
                                                                                        bytes) != bytes ||
                *from->error)
                return refuse(from);
            if (!put_labels(from, piece, row_bytes, part, box->width))
                return false;
        }
    return piece != NULL;
}

/* libtiff's own conversion of 16-bit grey misplaces the rows of a tile that reaches past the right edge. */
static bool decode_deep_grey(source *from, skf__box *box)
{
    skf__image_reader *reader = from->reader;
    const int32_t inversion = short_field(from, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISWHITE ? UINT16_MAX : 0;
    if (!decode_numbers(from, box))
        return false;
    for (int64_t i = 0; i < (int64_t)box->width * box->height; i++)
        memset((uint8_t *)reader->pixels.data + 3 * i, ((((int32_t *)reader->pixels.data)[i] ^ inversion) + 128) / 257,
               3);
    return true;
}

static bool decode(source *from, skf__box *box)
{
    const uint16_t compression = short_field(from, TIFFTAG_COMPRESSION),
                   orientation = short_field(from, TIFFTAG_ORIENTATION);
    *from->error = '\0'; /* of tags that libtiff could do without */
    if (!box)
        return skf__image_accept(from->reader, long_field(from, TIFFTAG_IMAGEWIDTH),
                                 long_field(from, TIFFTAG_IMAGELENGTH), SKF__ANY_BYTES,
                                 orientation >= 1 && orientation <= 8 ? orientation : 1);
    if (from->reader->wants_labels && (compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG))
        return skf__image_unsupported(from->reader, "lossy compression, which does not keep labels");
    const bool has_one_sample = short_field(from, TIFFTAG_SAMPLESPERPIXEL) == 1;
    if (from->reader->wants_labels && has_one_sample)
        return decode_numbers(from, box);
    const bool is_grey = short_field(from, TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_MINISBLACK;
    if (is_grey && !has_one_sample && library.TIFFIsTiled(from->tiff))
        return skf__image_unsupported(from->reader, "tiles of grey and alpha");
    const bool is_deep =
        short_field(from, TIFFTAG_BITSPERSAMPLE) == 16 && short_field(from, TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT;
    return is_grey && has_one_sample && is_deep ? decode_deep_grey(from, box) : decode_colors(from, box);
}

bool skf__tiff_decode(skf__image_reader *reader, skf__box *box)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_libtiff);
    if (!library.ready)
        return skf__image_lacks_library(reader, library.why.text);
    source from = {.reader = reader};
    TIFFOpenOptions *options = library.TIFFOpenOptionsAlloc();
    if (!options)
        return skf__image_starved(reader);
    library.TIFFOpenOptionsSetMaxSingleMemAlloc(options, USUAL_PIECE_BYTES + BEST_RATIO * (tmsize_t)reader->file_size);
    library.TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, &from);
    library.TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    from.tiff = library.TIFFClientOpenExt("the file", "r", &from, read_bytes, write_nothing, seek, keep_open, size_of,
                                          map, NULL, options);
    library.TIFFOpenOptionsFree(options);
    if (!from.tiff)
        return refuse(&from);
    const bool ok = decode(&from, box);
    library.TIFFClose(from.tiff);
    return ok;
}
