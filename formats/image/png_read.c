/* PNG by libpng, with every colour type and depth turned into 8-bit RGB, or into labels. */
#include "core/memory.h"
#include "formats/image/codec.h"
#include "formats/image/libpng.h"

#include <string.h>

enum { BEST_DEFLATE_RATIO = 1032 };

typedef struct {
    skf__image_reader *reader;
    size_t position;
    bool starved; /* libpng carries on without a chunk that it has no memory for */
} source;

typedef enum { READ_HEADER, CHECK_ROWS, KEEP_ROWS } task;

static void on_error(png_structp codec, png_const_charp text)
{
    skf__image_damaged(skf__libpng.png_get_error_ptr(codec), text);
    skf__libpng.png_longjmp(codec, 1);
}

static void on_warning(png_structp codec, png_const_charp text)
{
    (void)codec, (void)text;
}

static png_voidp allocate(png_structp codec, png_alloc_size_t bytes)
{
    void *block = skf__malloc(bytes);
    ((source *)skf__libpng.png_get_mem_ptr(codec))->starved |= !block;
    return block;
}

static void release(png_structp codec, png_voidp block)
{
    (void)codec;
    skf__free(block);
}

static void read_bytes(png_structp codec, png_bytep data, size_t bytes)
{
    source *from = skf__libpng.png_get_io_ptr(codec);
    if (bytes > from->reader->file_size - from->position)
        skf__libpng.png_error(codec, "it is truncated");
    memcpy(data, (const uint8_t *)from->reader->file.data + from->position, bytes);
    from->position += bytes;
}

static bool accept_header(png_structp codec, png_infop info, skf__image_reader *reader)
{
    const int64_t width = skf__libpng.png_get_image_width(codec, info),
                  height = skf__libpng.png_get_image_height(codec, info);
    png_bytep exif = NULL;
    png_uint_32 exif_size = 0;
    skf__libpng.png_get_eXIf_1(codec, info, &exif_size, &exif);
    return skf__image_accept(reader, width, height,
                             (int64_t)skf__libpng.png_get_rowbytes(codec, info) * height / BEST_DEFLATE_RATIO,
                             skf__exif_orientation(exif, exif_size));
}

/* Backwards, so that a label overwrites only samples that are done. */
static void widen(void *frame, int64_t count, int64_t sample_bytes, int64_t pixel_bytes)
{
    const uint8_t *samples = frame;
    for (int64_t i = count - 1; i >= 0; i--)
        ((int32_t *)frame)[i] =
            sample_bytes == 2 ? samples[i * pixel_bytes] << 8 | samples[i * pixel_bytes + 1] : samples[i * pixel_bytes];
}

static bool decode_all(png_structp codec, png_infop info, skf__image_reader *reader, skf__box *box)
{
    const int64_t channels = skf__libpng.png_get_channels(codec, info),
                  sample_bytes = skf__libpng.png_get_bit_depth(codec, info) == 16 ? 2 : 1;
    if (reader->wants_labels && channels >= 3 && sample_bytes == 2)
        return skf__image_unsupported(reader, "several channels that are not of 8 bits, which are no labels");
    uint8_t *pixels = skf__image_frame(reader, box, channels < 3);
    if (!pixels)
        return false;
    if (reader->holds_labels) {
        skf__libpng.png_set_packing(codec);
    } else {
        skf__libpng.png_set_expand(codec);
        skf__libpng.png_set_scale_16(codec);
        skf__libpng.png_set_gray_to_rgb(codec);
        skf__libpng.png_set_strip_alpha(codec);
    }
    const int passes = skf__libpng.png_set_interlace_handling(codec);
    skf__libpng.png_read_update_info(codec, info);
    const size_t row_bytes = skf__libpng.png_get_rowbytes(codec, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)box->height; y++)
            skf__libpng.png_read_row(codec, pixels + y * row_bytes, NULL);
    if (reader->holds_labels)
        widen(pixels, (int64_t)box->width * box->height, sample_bytes, channels * sample_bytes);
    return true;
}

static bool check_rows(png_structp codec, png_infop info)
{
    const int64_t rows =
        skf__libpng.png_set_interlace_handling(codec) * (int64_t)skf__libpng.png_get_image_height(codec, info);
    for (int64_t row = 0; row < rows; row++)
        skf__libpng.png_read_row(codec, NULL, NULL);
    return true;
}

static bool run(png_structp codec, png_infop info, source *from, task what, skf__box *box)
{
    if (setjmp(*skf__libpng.png_set_longjmp_fn(codec, longjmp, sizeof(jmp_buf))))
        return false;
    skf__libpng.png_set_read_fn(codec, from, read_bytes);
    skf__libpng.png_set_user_limits(codec, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Text and colour profiles are compressed, and would be unpacked for nothing. */
    skf__libpng.png_set_keep_unknown_chunks(codec, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    skf__libpng.png_set_keep_unknown_chunks(codec, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    skf__libpng.png_read_info(codec, info);
    if (what == READ_HEADER)
        return accept_header(codec, info, from->reader);
    return what == CHECK_ROWS ? check_rows(codec, info) : decode_all(codec, info, from->reader, box);
}

static bool read_png(skf__image_reader *reader, task what, skf__box *box)
{
    const char *missing = skf__load_libpng();
    if (missing)
        return skf__image_lacks_library(reader, missing);
    source from = {.reader = reader};
    png_structp codec = skf__libpng.png_create_read_struct_2(PNG_LIBPNG_VER_STRING, reader, on_error, on_warning, &from,
                                                             allocate, release);
    png_infop info = skf__libpng.png_create_info_struct(codec);
    const bool ok = info ? run(codec, info, &from, what, box) : skf__image_starved(reader);
    skf__libpng.png_destroy_read_struct(&codec, &info, NULL);
    return ok && !from.starved;
}

bool skf__png_decode(skf__image_reader *reader, skf__box *box)
{
    return read_png(reader, box ? KEEP_ROWS : READ_HEADER, box);
}

bool skf__png_check(skf__image_reader *reader)
{
    return read_png(reader, CHECK_ROWS, NULL);
}
