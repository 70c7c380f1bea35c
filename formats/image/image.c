/* Tells the formats of images apart, and turns what their codecs give upright. */
#include "formats/image/image.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "device/data.h"
#include "formats/image/codec.h"
#include "formats/input_file.h"
#include "skiff/files.h"

/* How the upright image's axes run through the stored one, by orientation. */
static const struct {
    bool mirror_x, mirror_y;
} turns[9] = {
    [2] = {true, false}, [3] = {true, true}, [4] = {false, true},
    [6] = {true, false}, [7] = {true, true}, [8] = {false, true},
};

static bool decode_jpeg(skf__image_reader *reader, skf__box *box)
{
    return skf__jpeg_decode(reader, 1, box);
}

enum { JPEG, PNG, WEBP, GIF, TIFF, BMP, PNM };
static const skf__image_format formats[] = {
    [JPEG] = {"JPEG", decode_jpeg},   [PNG] = {"PNG", skf__png_decode},    [WEBP] = {"WebP", skf__webp_decode},
    [GIF] = {"GIF", skf__gif_decode}, [TIFF] = {"TIFF", skf__tiff_decode}, [BMP] = {"BMP", skf__bmp_decode},
    [PNM] = {"PNM", skf__pnm_decode},
};

const skf__image_format *skf__image_format_of(const uint8_t magic[SKF__IMAGE_MAGIC_BYTES])
{
    static const struct {
        int format;
        size_t offset, length;
        const char *bytes;
    } signatures[] = {
        {JPEG, 0, 3, "\xff\xd8\xff"}, {PNG, 0, 4, "\x89PNG"}, {WEBP, 8, 4, "WEBP"},  {GIF, 0, 4, "GIF8"},
        {TIFF, 0, 4, "II*\0"},        {TIFF, 0, 4, "MM\0*"},  {TIFF, 0, 4, "II+\0"}, {TIFF, 0, 4, "MM\0+"},
    };
    for (size_t i = 0; i < SKF__COUNT(signatures); i++)
        if (memcmp(magic + signatures[i].offset, signatures[i].bytes, signatures[i].length) == 0)
            return &formats[signatures[i].format];
    /* Text can start with either pair of letters. A bitmap's header has a size below 256. */
    if (memcmp(magic, "BM", 2) == 0 && memcmp(magic + 15, "\0\0", 3) == 0)
        return &formats[BMP];
    return magic[0] == 'P' && magic[1] >= '1' && magic[1] <= '6' && magic[2] && strchr(" \t\r\n#", magic[2])
               ? &formats[PNM]
               : NULL;
}

void *skf__scratch_get(skf__scratch *scratch, size_t bytes)
{
    if (bytes + 64 > scratch->capacity) {
        skf__free(scratch->data);
        scratch->data = skf__malloc(bytes + 64);
        scratch->capacity = scratch->data ? bytes + 64 : 0;
    }
    return scratch->data;
}

static skf__box transposed(skf__box box, const skf__image_reader *reader)
{
    return skf__image_is_transposed(reader) ? (skf__box){box.top, box.left, box.height, box.width} : box;
}

/* Codecs can swell a file thousands of times, so the header alone is no reason to set much memory aside. */
static bool check_claim(skf__image_reader *reader)
{
    enum { FEW_PIXELS = 1 << 22, USUAL_PIXELS_PER_BYTE = 64, SMALLEST = 8 };
    const int64_t pixels = (int64_t)reader->width * reader->height;
    if ((!reader->is_jpeg && reader->format != &formats[PNG]) || pixels <= FEW_PIXELS ||
        pixels <= USUAL_PIXELS_PER_BYTE * (int64_t)reader->file_size)
        return true;
    const skf__box thumbnail = {0, 0, (int32_t)skf__ceil_div(reader->width, SMALLEST),
                                (int32_t)skf__ceil_div(reader->height, SMALLEST)};
    skf__box stored = transposed(thumbnail, reader);
    return reader->is_jpeg ? skf__jpeg_decode(reader, SMALLEST, &stored) : skf__png_check(reader);
}

static bool open_image(skf__image_reader *reader, const char *path, bool wants_labels, const char *who)
{
    SKF__INPUT skf__input_file file;
    uint8_t magic[SKF__IMAGE_MAGIC_BYTES] = {0};
    if (!skf__input_open(&file, path, who) ||
        !skf__input_read(&file, 0, magic, (size_t)skf__min(file.size, sizeof magic)))
        return false;
    reader->path = path;
    reader->who = who;
    reader->file_size = (size_t)file.size;
    reader->format = skf__image_format_of(magic);
    reader->is_jpeg = reader->format == &formats[JPEG];
    reader->wants_labels = wants_labels;
    reader->holds_labels = false;
    if (!reader->format)
        return skf__input_refuse(&file, "a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM image");
    if (reader->is_jpeg && wants_labels)
        return skf__image_unsupported(reader, "lossy compression, which does not keep labels");
    if (file.size > SKF__IMAGE_MAX_FILE)
        return skf__fail(SKF_ELIMIT, who, "%s has %lld bytes, and the limit for an image is %d", path,
                         (long long)file.size, SKF__IMAGE_MAX_FILE);
    return skf__scratch_get(&reader->file, reader->file_size) &&
           skf__input_read(&file, 0, reader->file.data, reader->file_size) && reader->format->decode(reader, NULL) &&
           check_claim(reader);
}

bool skf__image_open(skf__image_reader *reader, const char *path, const char *who)
{
    return open_image(reader, path, false, who);
}

void skf__image_origin(const skf__image_reader *reader, int32_t shrink, int32_t *left, int32_t *top)
{
    *left = turns[reader->orientation].mirror_x ? (shrink - reader->width % shrink) % shrink : 0;
    *top = turns[reader->orientation].mirror_y ? (shrink - reader->height % shrink) % shrink : 0;
}

static skf__box mirrored(skf__box box, const skf__image_reader *reader, int32_t shrink)
{
    if (turns[reader->orientation].mirror_x)
        box.left = (int32_t)skf__ceil_div(reader->width, shrink) - box.left - box.width;
    if (turns[reader->orientation].mirror_y)
        box.top = (int32_t)skf__ceil_div(reader->height, shrink) - box.top - box.height;
    return box;
}

/* `box` is upright, and `size` is that of a pixel. */
static inline uint8_t *turn_upright(skf__image_reader *reader, const skf__box *box, int64_t size)
{
    uint8_t *pixels = reader->pixels.data;
    if (reader->orientation == 1)
        return pixels;
    uint8_t *upright = skf__scratch_get(&reader->upright, (size_t)box->width * (size_t)box->height * (size_t)size);
    const bool across = skf__image_is_transposed(reader);
    const int64_t x_step = across ? size * box->height : size, y_step = across ? size : size * box->width;
    for (int64_t y = 0; upright && y < box->height; y++) {
        const uint8_t *line = pixels + (turns[reader->orientation].mirror_y ? box->height - 1 - y : y) * y_step;
        for (int64_t x = 0; x < box->width; x++)
            memcpy(upright + (y * box->width + x) * size,
                   line + (turns[reader->orientation].mirror_x ? box->width - 1 - x : x) * x_step, (size_t)size);
    }
    return upright;
}

const uint8_t *skf__image_decode(skf__image_reader *reader, int32_t shrink, skf__box *box)
{
    skf__box stored = transposed(mirrored(*box, reader, shrink), reader);
    if (!(reader->is_jpeg ? skf__jpeg_decode(reader, shrink, &stored) : reader->format->decode(reader, &stored)))
        return NULL;
    *box = mirrored(transposed(stored, reader), reader, shrink);
    return turn_upright(reader, box, 3);
}

/* Backwards, so that a label overwrites only colours that are done. */
static bool greys_to_labels(const skf__image_reader *reader, const skf__box *stored)
{
    for (int64_t i = (int64_t)stored->width * stored->height - 1; i >= 0; i--) {
        const uint8_t *color = (const uint8_t *)reader->pixels.data + 3 * i;
        if (color[0] != color[1] || color[0] != color[2])
            return skf__fail(SKF_EFORMAT, reader->who,
                             "%s cannot be read as a mask: it has the colour (%d, %d, %d) at x = %lld, y = %lld; save "
                             "labels as grey levels or with a palette",
                             reader->path, color[0], color[1], color[2], (long long)(i % stored->width),
                             (long long)(i / stored->width));
        ((int32_t *)reader->pixels.data)[i] = color[0];
    }
    return true;
}

int32_t *skf__image_read_labels(skf__image_reader *reader, const char *path, const char *who)
{
    skf__box stored = {0};
    if (!open_image(reader, path, true, who) || !reader->format->decode(reader, &stored) ||
        !(reader->holds_labels || greys_to_labels(reader, &stored)))
        return NULL;
    return (int32_t *)turn_upright(reader, &(skf__box){0, 0, reader->width, reader->height}, sizeof(int32_t));
}

void skf__image_reader_free(skf__image_reader *reader)
{
    skf__free(reader->file.data);
    skf__free(reader->pixels.data);
    skf__free(reader->upright.data);
    *reader = (skf__image_reader){0};
}

static skf__tensor *read_planes(skf__image_reader *reader, const char *path)
{
    if (!skf__image_open(reader, path, "image_read"))
        return NULL;
    skf__box box = {0, 0, reader->width, reader->height};
    const uint8_t *pixels = skf__image_decode(reader, 1, &box);
    skf__tensor *t =
        pixels ? skf__empty(&SKF_DIMS(3, box.height, box.width), SKF_F32, skf__cpu(), skf__row_major()) : NULL;
    if (!t)
        return NULL;
    float *planes = skf__access(t);
    const int64_t area = t->numel / 3;
    for (int64_t c = 0; c < 3; c++)
        for (int64_t i = 0; i < area; i++)
            planes[c * area + i] = (float)pixels[i * 3 + c] / 255;
    return t;
}

static skf__tensor *read_mask(skf__image_reader *reader, const char *path)
{
    const int32_t *labels = skf__image_read_labels(reader, path, "mask_read");
    skf__tensor *t =
        labels ? skf__empty(&SKF_DIMS(reader->height, reader->width), SKF_I64, skf__cpu(), skf__row_major()) : NULL;
    int64_t *cells = skf__access(t);
    for (int64_t i = 0; t && i < t->numel; i++)
        cells[i] = labels[i];
    return t;
}

static skf_tensor read_to_device(skf__tensor *(*read)(skf__image_reader *reader, const char *path), const char *path,
                                 const char *who)
{
    SKF__BLAME(who);
    skf__image_reader reader = {0};
    skf__device *device = skf__find_device(NULL, who);
    SKF__OWNED skf__tensor *t = device ? read(&reader, path) : NULL;
    skf__image_reader_free(&reader);
    if (!t)
        return SKF__POISON;
    return skf__handle(device->is_host ? skf__retain(t) : skf__convert(t, t->dtype, device, skf__row_major()));
}

skf_tensor skf_image_read(const char *path)
{
    return read_to_device(read_planes, path, "image_read");
}

skf_tensor skf_mask_read(const char *path)
{
    return read_to_device(read_mask, path, "mask_read");
}
