/* An image on its way through the transforms. Crops, flips, one resize and normalizing only change its description, so
 * that one pass computes just the pixels that are kept, from just the part of a file that they need. */
#ifndef SKF_DATA_PICTURE_H
#define SKF_DATA_PICTURE_H

#include "formats/image.h"
#include "skiff/data.h"

/* A worker's memory for one picture after another; zeroed at first. */
typedef struct {
    skf__image_reader reader;
    skf__scratch sample, frames[2], filters[2], rows;
} skf__studio;
void skf__studio_free(skf__studio *studio);

/* Source pixels have their channels side by side. The steps apply in the order of the fields. */
typedef struct {
    skf__studio *studio;
    const void *pixels; /* NULL: the file that studio->reader has open */
    bool is_u8;         /* otherwise f32 */
    int32_t channels, source_width;
    skf__box clip;
    int32_t scaled_width, scaled_height;
    bool bicubic;
    skf__box window; /* of the scaled image; its size is the picture's */
    bool flip_x, flip_y;
    double divisor[4], offset[4]; /* value / divisor - offset; further channels follow the first */
} skf__picture;

bool skf__picture_open(skf__picture *picture, skf__studio *studio, const char *path);
/* Over a row-major [C, H, W] or [H, W] sample, which must outlast the picture. */
bool skf__picture_wrap(skf__picture *picture, skf__studio *studio, const void *sample, const skf_field *field);

bool skf__picture_resize(skf__picture *picture, int64_t height, int64_t width, bool bicubic);
/* Whatever the box holds outside the picture is zero, or the picture mirrored at its edges. */
bool skf__picture_crop(skf__picture *picture, skf__box box, bool reflect);
/* Carries out the steps so far, and returns the [H, W, C] pixels for changing in place. NULL after an error. */
float *skf__picture_edit(skf__picture *picture);
/* Writes [H, W, C]. */
bool skf__picture_render(const skf__picture *picture, float *out);

#endif
