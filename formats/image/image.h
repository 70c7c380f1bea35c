/* Decoding JPEG and PNG files to upright 8-bit RGB. */
#ifndef SKF_FORMATS_IMAGE_IMAGE_H
#define SKF_FORMATS_IMAGE_IMAGE_H

#include "core/shape.h"

enum { SKF__IMAGE_MAX_PIXELS = 1 << 28, SKF__IMAGE_MAX_FILE = 1 << 30 };

/* Host memory that is used again and again. */
typedef struct {
    void *data;
    size_t capacity;
} skf__scratch;
/* At least this many bytes and 64 more, without the old contents. NULL after SKF_ENOMEM. */
void *skf__scratch_get(skf__scratch *scratch, size_t bytes);

typedef struct {
    int32_t left, top, width, height;
} skf__box;

/* One image after another; zeroed at first. */
typedef struct {
    const char *path, *who; /* borrowed, for messages */
    skf__scratch file, pixels, upright;
    size_t file_size;
    bool is_jpeg;
    int32_t orientation;   /* EXIF's, 1 to 8 */
    int32_t width, height; /* once upright */
} skf__image_reader;

/* Reads a file, and its size and orientation. A file that is tiny for so many pixels is also checked to hold them. */
bool skf__image_open(skf__image_reader *reader, const char *path, const char *who);
/* Decodes at least `*box` of the image at 1/shrink of its size, rounded up. A JPEG can shrink by 2, 4 or 8. Sets `*box`
 * to what the result holds, in dense rows. NULL after an error. */
const uint8_t *skf__image_decode(skf__image_reader *reader, int32_t shrink, skf__box *box);
/* Where the image starts in the shrunk one, in full-size pixels: mirroring moves the rounding to the near edge. */
void skf__image_origin(const skf__image_reader *reader, int32_t shrink, int32_t *left, int32_t *top);
void skf__image_reader_free(skf__image_reader *reader);

/* The codecs see the image as it is stored. With NULL `box` they only read its header, and call skf__image_accept().
 * Otherwise they fill reader->pixels. */
bool skf__jpeg_decode(skf__image_reader *reader, int32_t shrink, skf__box *box);
bool skf__png_decode(skf__image_reader *reader, skf__box *box);
/* Decodes every row, and keeps none. */
bool skf__png_check(skf__image_reader *reader);
/* `least_bytes` is the smallest file that could hold so many pixels. `exif` starts at its TIFF header, or is NULL. */
bool skf__image_accept(skf__image_reader *reader, int64_t width, int64_t height, int64_t least_bytes,
                       const uint8_t *exif, size_t exif_size);

#endif
