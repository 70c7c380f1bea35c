/* What the codecs share: the limits, the frame that they fill, and their errors. */
#include "formats/image/codec.h"

#include "core/error.h"

enum { LONGEST_SIDE = 1 << 20, FREE_PIXELS = 1 << 24, MOST_PIXELS_PER_BYTE = 4096 };

static uint32_t exif_number(const uint8_t *exif, size_t offset, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | exif[offset + (exif[0] == 'M' ? i : size - 1 - i)];
    return value;
}

int32_t skf__exif_orientation(const uint8_t *exif, size_t size)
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
                       int32_t orientation)
{
    if (width <= 0 || height <= 0)
        return skf__image_damaged(reader, "it has no pixels");
    if (width > SKF__IMAGE_MAX_PIXELS / height)
        return skf__fail(SKF_ELIMIT, reader->who, "%s claims %lld x %lld pixels, and the limit is %d", reader->path,
                         (long long)width, (long long)height, SKF__IMAGE_MAX_PIXELS);
    if (skf__max(width, height) > LONGEST_SIDE)
        return skf__fail(SKF_ELIMIT, reader->who, "%s claims %lld x %lld pixels, and the limit for a side is %d",
                         reader->path, (long long)width, (long long)height, LONGEST_SIDE);
    if (least_bytes > (int64_t)reader->file_size)
        return skf__fail(SKF_EFORMAT, reader->who, "%s is truncated: %zu bytes cannot hold %lld x %lld pixels",
                         reader->path, reader->file_size, (long long)width, (long long)height);
    if (least_bytes == SKF__ANY_BYTES &&
        width * height > skf__max(FREE_PIXELS, MOST_PIXELS_PER_BYTE * (int64_t)reader->file_size))
        return skf__fail(SKF_ELIMIT, reader->who,
                         "%s claims %lld x %lld pixels in %zu bytes, and the limit is %d for each byte", reader->path,
                         (long long)width, (long long)height, reader->file_size, MOST_PIXELS_PER_BYTE);
    reader->orientation = orientation;
    reader->width = (int32_t)(skf__image_is_transposed(reader) ? height : width);
    reader->height = (int32_t)(skf__image_is_transposed(reader) ? width : height);
    return true;
}

void *skf__image_frame(skf__image_reader *reader, skf__box *box, bool has_one_number)
{
    *box = skf__image_is_transposed(reader) ? (skf__box){0, 0, reader->height, reader->width}
                                            : (skf__box){0, 0, reader->width, reader->height};
    reader->holds_labels = reader->wants_labels && has_one_number;
    /* Colours turn into labels in place. */
    return skf__scratch_get(&reader->pixels,
                            (size_t)box->width * (size_t)box->height * (reader->wants_labels ? sizeof(int32_t) : 3));
}

void skf__image_put_indices(const skf__image_reader *reader, int64_t pixel, const uint8_t *indices, int64_t count,
                            const uint8_t *palette)
{
    void *frame = reader->pixels.data;
    if (reader->holds_labels)
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)frame)[pixel + i] = indices[i];
    else
        for (int64_t i = 0; i < count; i++)
            memcpy((uint8_t *)frame + 3 * (pixel + i), palette + (size_t)3 * indices[i], 3);
}

bool skf__image_damaged(const skf__image_reader *reader, const char *cause)
{
    return skf__fail(SKF_EFORMAT, reader->who, "%s is a damaged %s: %s", reader->path, reader->format->name, cause);
}

bool skf__image_unsupported(const skf__image_reader *reader, const char *feature)
{
    return skf__fail(SKF_EFORMAT, reader->who, "%s cannot be read as %s: it is a %s with %s", reader->path,
                     reader->wants_labels ? "a mask" : "an image", reader->format->name, feature);
}

bool skf__image_starved(const skf__image_reader *reader)
{
    return skf__fail(SKF_ENOMEM, reader->who, "out of memory for decoding %s", reader->path);
}

bool skf__image_lacks_library(const skf__image_reader *reader, const char *why)
{
    return skf__fail(SKF_EUNSUPPORTED, reader->who, "%s is a %s image, but %s", reader->path, reader->format->name,
                     why);
}
