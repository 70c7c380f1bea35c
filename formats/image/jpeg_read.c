/* JPEG by libjpeg-turbo, decoding only the rows and columns that are wanted. */
#include "core/library.h"
#include "core/sync.h"
#include "formats/image/codec.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* libjpeg-turbo comes with the structs of one of three releases of libjpeg. */
#if JPEG_LIB_VERSION >= 80
#define LIBRARY "libjpeg.so.8"
#define PACKAGE "libjpeg-turbo8"
#elif JPEG_LIB_VERSION >= 70
#define LIBRARY "libjpeg.so.7"
#define PACKAGE NULL
#else
#define LIBRARY "libjpeg.so.62"
#define PACKAGE "libjpeg62-turbo"
#endif

/* clang-format off */
#define JPEG_FUNCTIONS(X) \
    X(jpeg_CreateDecompress) X(jpeg_crop_scanline) X(jpeg_destroy_decompress) X(jpeg_input_complete) X(jpeg_mem_src) \
    X(jpeg_read_header) X(jpeg_read_scanlines) X(jpeg_save_markers) X(jpeg_skip_scanlines) X(jpeg_start_decompress) \
    X(jpeg_std_error)
/* clang-format on */

/* Each progressive scan passes over the whole image, so a small file with very many would take minutes. */
enum { MAX_SCANS = 256 };
/* Huffman coding takes at least a bit for each block of 8 x 8. Arithmetic coding needs no data at all for a blank
 * picture, and is held to the same once the picture is large. */
enum { MOST_PIXELS_PER_BYTE = 512, MAX_BLANK_PIXELS = 1 << 22 };

typedef struct {
    struct jpeg_decompress_struct codec;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    skf__image_reader *reader;
    jmp_buf escape;
} decoder;

static struct {
    JPEG_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_libjpeg(void)
{
    const skf__library wanted = {LIBRARY, "libjpeg-turbo", PACKAGE, {LIBRARY}, .symbols = SKF__SYMBOLS(JPEG_FUNCTIONS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

static void on_error(j_common_ptr codec)
{
    decoder *d = (decoder *)codec;
    char text[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, text);
    if (codec->err->msg_code == JERR_OUT_OF_MEMORY)
        skf__raise(SKF_ENOMEM, d->reader->who, "out of memory for decoding %s", d->reader->path);
    else
        skf__raise(SKF_EFORMAT, d->reader->who, "%s is a damaged JPEG: %s", d->reader->path, text);
    longjmp(d->escape, 1);
}

/* After these warnings the decoder would invent pixels. The others are harmless, and common in real files. */
static void on_message(j_common_ptr codec, int level)
{
    const int code = codec->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(codec);
}

static void on_progress(j_common_ptr codec)
{
    decoder *d = (decoder *)codec;
    if (d->codec.input_scan_number > MAX_SCANS) {
        skf__raise(SKF_ELIMIT, d->reader->who, "%s has more progressive scans than the limit of %d", d->reader->path,
                   MAX_SCANS);
        longjmp(d->escape, 1);
    }
}

static bool accept_header(decoder *d)
{
    const uint8_t *exif = NULL;
    size_t exif_size = 0;
    for (jpeg_saved_marker_ptr marker = d->codec.marker_list; marker && !exif; marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0) {
            exif = marker->data + 6;
            exif_size = marker->data_length - 6;
        }
    const int64_t width = d->codec.image_width, height = d->codec.image_height;
    const bool may_be_blank = d->codec.arith_code && width * height <= MAX_BLANK_PIXELS;
    const int64_t least_bytes = may_be_blank ? 0 : width * height / MOST_PIXELS_PER_BYTE;
    return skf__image_accept(d->reader, width, height, least_bytes, skf__exif_orientation(exif, exif_size));
}

/* In place. Adobe's files, which are nearly all of them, store the inks inverted. */
static void cmyk_to_rgb(uint8_t *row, size_t width, bool inverted)
{
    const unsigned flip = inverted ? 0 : 255;
    for (size_t x = 0; x < width; x++) {
        const unsigned white = row[4 * x + 3] ^ flip;
        for (size_t c = 0; c < 3; c++)
            row[3 * x + c] = (uint8_t)(((row[4 * x + c] ^ flip) * white + 127) / 255);
    }
}

/* Rows below the box need no decoding, but a truncated file is an error wherever the box lies. */
static void check_rest(decoder *d)
{
    struct jpeg_decompress_struct *codec = &d->codec;
    if (codec->output_scanline == codec->output_height || library.jpeg_input_complete(codec) ||
        codec->unread_marker == JPEG_EOI)
        return;
    const uint8_t *rest = codec->src->next_input_byte;
    const size_t size = codec->src->bytes_in_buffer;
    if (size < 2 || (memcmp(rest + size - 2, "\xff\xd9", 2) != 0 && !memmem(rest, size, "\xff\xd9", 2)))
        WARNMS(codec, JWRN_JPEG_EOF);
}

static bool decode_box(decoder *d, int32_t shrink, skf__box *box)
{
    struct jpeg_decompress_struct *codec = &d->codec;
    const bool cmyk = codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK;
    codec->out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    codec->scale_num = 1;
    codec->scale_denom = (unsigned)shrink;
    library.jpeg_start_decompress(codec);

    /* Chroma is interpolated from its neighbours, so a margin keeps the box as a whole decode would have it. */
    JDIMENSION left = (JDIMENSION)skf__max(box->left - 8, 0);
    JDIMENSION width = (JDIMENSION)skf__min(box->left + box->width + 8, codec->output_width) - left;
    if (width < codec->output_width)
        library.jpeg_crop_scanline(codec, &left, &width);
    box->left = (int32_t)left;
    box->width = (int32_t)width;
    if (box->top > 0)
        library.jpeg_skip_scanlines(codec, (JDIMENSION)box->top);

    const size_t row_bytes = (size_t)width * 3;
    uint8_t *pixels = skf__scratch_get(&d->reader->pixels, row_bytes * (size_t)box->height + width);
    for (size_t y = 0; pixels && y < (size_t)box->height; y++) {
        JSAMPROW row = pixels + y * row_bytes;
        if (library.jpeg_read_scanlines(codec, &row, 1) != 1)
            ERREXIT(codec, JERR_TOO_LITTLE_DATA);
        if (cmyk)
            cmyk_to_rgb(row, width, codec->saw_Adobe_marker);
    }
    check_rest(d);
    return pixels != NULL;
}

static bool run(decoder *d, int32_t shrink, skf__box *box)
{
    if (setjmp(d->escape))
        return false;
    library.jpeg_CreateDecompress(&d->codec, JPEG_LIB_VERSION, sizeof d->codec);
    d->codec.progress = &d->progress;
    library.jpeg_mem_src(&d->codec, d->reader->file.data, d->reader->file_size);
    if (!box)
        library.jpeg_save_markers(&d->codec, JPEG_APP0 + 1, 0xffff);
    library.jpeg_read_header(&d->codec, TRUE);
    return box ? decode_box(d, shrink, box) : accept_header(d);
}

bool skf__jpeg_decode(skf__image_reader *reader, int32_t shrink, skf__box *box)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_libjpeg);
    if (!library.ready)
        return skf__image_lacks_library(reader, library.why.text);
    decoder d = {.reader = reader, .progress.progress_monitor = on_progress};
    d.codec.err = library.jpeg_std_error(&d.errors);
    d.errors.error_exit = on_error;
    d.errors.emit_message = on_message;
    const bool ok = run(&d, shrink, box);
    library.jpeg_destroy_decompress(&d.codec);
    return ok;
}
