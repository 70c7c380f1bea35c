/* Decoding image files to upright 8-bit RGB, or to labels. */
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

typedef struct skf__image_reader skf__image_reader;

typedef struct {
    const char *name;
    bool (*decode)(skf__image_reader *reader, skf__box *box); /* see codec.h */
} skf__image_format;

/* One image after another; zeroed at first. */
struct skf__image_reader {
    const char *path, *who;             /* borrowed, for messages */
    skf__scratch file, pixels, upright; /* a codec may use the last for itself */
    size_t file_size;
    const skf__image_format *format;
    bool is_jpeg;
    bool wants_labels, holds_labels; /* the second: `pixels` has int32_t labels, and not RGB */
    int32_t orientation;             /* EXIF's, 1 to 8 */
    int32_t width, height;           /* once upright */
};

static inline bool skf__image_is_transposed(const skf__image_reader *reader)
{
    return reader->orientation > 4;
}

/* The format of a file that starts with these bytes, padded with zeros, or NULL. */
enum { SKF__IMAGE_MAGIC_BYTES = 18 };
const skf__image_format *skf__image_format_of(const uint8_t magic[SKF__IMAGE_MAGIC_BYTES]);

/* Reads a file, and its size and orientation. A file that is tiny for so many pixels is also checked to hold them. */
bool skf__image_open(skf__image_reader *reader, const char *path, const char *who);
/* Decodes at least `*box` of the image at 1/shrink of its size, rounded up. A JPEG can shrink by 2, 4 or 8. Sets `*box`
 * to what the result holds, in dense rows. NULL after an error. */
const uint8_t *skf__image_decode(skf__image_reader *reader, int32_t shrink, skf__box *box);
/* Where the image starts in the shrunk one, in full-size pixels: mirroring moves the rounding to the near edge. */
void skf__image_origin(const skf__image_reader *reader, int32_t shrink, int32_t *left, int32_t *top);
/* Opens a file, and decodes all of it as upright labels, in the reader's memory. NULL after an error. */
int32_t *skf__image_read_labels(skf__image_reader *reader, const char *path, const char *who);
void skf__image_reader_free(skf__image_reader *reader);

#endif
