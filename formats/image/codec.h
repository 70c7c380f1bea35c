/* What a decoder of one image format does, and what it may call. */
#ifndef SKF_FORMATS_IMAGE_CODEC_H
#define SKF_FORMATS_IMAGE_CODEC_H

#include "formats/image/image.h"

#include <string.h>

/* A codec sees the image as it is stored. With NULL `box` it only reads the header, and calls skf__image_accept().
 * Otherwise it fills reader->pixels with at least that box, and sets the box to what it gave. */
typedef bool skf__codec(skf__image_reader *reader, skf__box *box);
skf__codec skf__png_decode, skf__webp_decode, skf__gif_decode, skf__tiff_decode, skf__bmp_decode, skf__pnm_decode;
bool skf__jpeg_decode(skf__image_reader *reader, int32_t shrink, skf__box *box);
/* Decodes every row, and keeps none. */
bool skf__png_check(skf__image_reader *reader);

/* `least_bytes` is the smallest file that could hold so many pixels, or SKF__ANY_BYTES if the format has no such bound.
 */
bool skf__image_accept(skf__image_reader *reader, int64_t width, int64_t height, int64_t least_bytes,
                       int32_t orientation);
enum { SKF__ANY_BYTES = -1 };
/* `exif` starts at its TIFF header, or is NULL. */
int32_t skf__exif_orientation(const uint8_t *exif, size_t size);

/* Room for the whole image, to which it sets `box`. An image of one number for each pixel gives those as int32_t labels
 * if the reader wants labels, which sets `holds_labels`. Any other gives RGB. NULL after an error. */
void *skf__image_frame(skf__image_reader *reader, skf__box *box, bool has_one_number);

/* Puts a row of indices at a pixel of the frame: as labels, or as their colours among the 256 of `palette`. */
void skf__image_put_indices(const skf__image_reader *reader, int64_t pixel, const uint8_t *indices, int64_t count,
                            const uint8_t *palette);

/* These raise an error that names the file and its format, and return false. */
bool skf__image_damaged(const skf__image_reader *reader, const char *cause);
bool skf__image_unsupported(const skf__image_reader *reader, const char *feature);
bool skf__image_starved(const skf__image_reader *reader);
bool skf__image_lacks_library(const skf__image_reader *reader, const char *why);

#endif
