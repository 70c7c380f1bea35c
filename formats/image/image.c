/* What JPEG and PNG share: telling them apart, the limits, and EXIF orientation. */
#include "formats/image/image.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "device/data.h"
#include "formats/input_file.h"
#include "skiff/files.h"

/* How the upright image's axes run through the stored one, by orientation. */
static const struct {
    bool transposed, mirror_x, mirror_y;
} turns[9] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true}, [5] = {true, false, false},
    [6] = {true, true, false},  [7] = {true, true, true},  [8] = {true, false, true},
};

void *skf__scratch_get(skf__scratch *scratch, size_t bytes)
{
    if (bytes + 64 > scratch->capacity) {
        skf__free(scratch->data);
        scratch->data = skf__malloc(bytes + 64);
        scratch->capacity = scratch->data ? bytes + 64 : 0;
    }
    return scratch->data;
}

static uint32_t exif_number(const uint8_t *exif, size_t offset, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | exif[offset + (exif[0] == 'M' ? i : size - 1 - i)];
    return value;
}

static int32_t exif_orientation(const uint8_t *exif, size_t size)
{
    enum { ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, SHORT_TYPE = 3 };
    if (!exif || size < 8 || (memcmp(exif, "II", 2) != 0 && memcmp(exif, "MM", 2) != 0))
        return 1;
    const size_t directory = exif_number(exif, 4, 4);
    const size_t count = directory + 2 <= size ? exif_number(exif, directory, 2) : 0;
    for (size_t i = 0, entry = directory + 2; i < count && entry + ENTRY_BYTES <= size; i++, entry += ENTRY_BYTES)
        if (exif_number(exif, entry, 2) == ORIENTATION_TAG) {
            const uint32_t value = exif_number(exif, entry + 8, exif_number(exif, entry + 2, 2) == SHORT_TYPE ? 2 : 4);
            return value >= 1 && value <= 8 ? (int32_t)value : 1;
        }
    return 1;
}

bool skf__image_accept(skf__image_reader *reader, int64_t width, int64_t height, int64_t least_bytes,
                       const uint8_t *exif, size_t exif_size)
{
    if (width * height > SKF__IMAGE_MAX_PIXELS)
        return skf__fail(SKF_ELIMIT, reader->who, "%s claims %lld x %lld pixels, and the limit is %d", reader->path,
                         (long long)width, (long long)height, SKF__IMAGE_MAX_PIXELS);
    if (least_bytes > (int64_t)reader->file_size)
        return skf__fail(SKF_EFORMAT, reader->who, "%s is truncated: %zu bytes cannot hold %lld x %lld pixels",
                         reader->path, reader->file_size, (long long)width, (long long)height);
    reader->orientation = exif_orientation(exif, exif_size);
    reader->width = (int32_t)(turns[reader->orientation].transposed ? height : width);
    reader->height = (int32_t)(turns[reader->orientation].transposed ? width : height);
    return true;
}

static skf__box transposed(skf__box box, const skf__image_reader *reader)
{
    return turns[reader->orientation].transposed ? (skf__box){box.top, box.left, box.height, box.width} : box;
}

/* Codecs can swell a file thousands of times, so the header alone is no reason to set much memory aside. */
static bool check_claim(skf__image_reader *reader)
{
    enum { FEW_PIXELS = 1 << 22, USUAL_PIXELS_PER_BYTE = 64, SMALLEST = 8 };
    const int64_t pixels = (int64_t)reader->width * reader->height;
    if (pixels <= FEW_PIXELS || pixels <= USUAL_PIXELS_PER_BYTE * (int64_t)reader->file_size)
        return true;
    const skf__box thumbnail = {0, 0, (int32_t)skf__ceil_div(reader->width, SMALLEST),
                                (int32_t)skf__ceil_div(reader->height, SMALLEST)};
    skf__box stored = transposed(thumbnail, reader);
    return reader->is_jpeg ? skf__jpeg_decode(reader, SMALLEST, &stored) : skf__png_check(reader);
}

bool skf__image_open(skf__image_reader *reader, const char *path, const char *who)
{
    SKF__INPUT skf__input_file file;
    uint8_t magic[4] = {0};
    if (!skf__input_open(&file, path, who) || !skf__input_read(&file, 0, magic, (size_t)skf__min(file.size, 4)))
        return false;
    reader->path = path;
    reader->who = who;
    reader->file_size = (size_t)file.size;
    reader->is_jpeg = memcmp(magic, "\xff\xd8\xff", 3) == 0;
    if (!reader->is_jpeg && memcmp(magic, "\x89PNG", 4) != 0)
        return skf__input_refuse(&file, "a JPEG or PNG image");
    if (file.size > SKF__IMAGE_MAX_FILE)
        return skf__fail(SKF_ELIMIT, who, "%s has %lld bytes, and the limit for an image is %d", path,
                         (long long)file.size, SKF__IMAGE_MAX_FILE);
    return skf__scratch_get(&reader->file, reader->file_size) &&
           skf__input_read(&file, 0, reader->file.data, reader->file_size) &&
           (reader->is_jpeg ? skf__jpeg_decode(reader, 1, NULL) : skf__png_decode(reader, NULL)) && check_claim(reader);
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

const uint8_t *skf__image_decode(skf__image_reader *reader, int32_t shrink, skf__box *box)
{
    skf__box stored = transposed(mirrored(*box, reader, shrink), reader);
    if (!(reader->is_jpeg ? skf__jpeg_decode(reader, shrink, &stored) : skf__png_decode(reader, &stored)))
        return NULL;
    *box = mirrored(transposed(stored, reader), reader, shrink);
    const uint8_t *pixels = reader->pixels.data;
    if (reader->orientation == 1)
        return pixels;

    uint8_t *upright = skf__scratch_get(&reader->upright, (size_t)box->width * (size_t)box->height * 3);
    const bool across = turns[reader->orientation].transposed;
    const int64_t x_step = across ? 3 * (int64_t)stored.width : 3, y_step = across ? 3 : 3 * (int64_t)stored.width;
    for (int64_t y = 0; upright && y < box->height; y++) {
        const uint8_t *line = pixels + (turns[reader->orientation].mirror_y ? box->height - 1 - y : y) * y_step;
        for (int64_t x = 0; x < box->width; x++)
            memcpy(upright + (y * box->width + x) * 3,
                   line + (turns[reader->orientation].mirror_x ? box->width - 1 - x : x) * x_step, 3);
    }
    return upright;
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

skf_tensor skf_image_read(const char *path)
{
    SKF__BLAME("image_read");
    skf__image_reader reader = {0};
    skf__device *device = skf__find_device(NULL, "image_read");
    SKF__OWNED skf__tensor *t = device ? read_planes(&reader, path) : NULL;
    skf__image_reader_free(&reader);
    if (!t)
        return SKF__POISON;
    return skf__handle(device->is_host ? skf__retain(t) : skf__convert(t, SKF_F32, device, skf__row_major()));
}
