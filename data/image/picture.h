/* An image on its way through the transforms. Crops, flips, one resize and normalizing only change its description, so
 * that one pass computes just the pixels that are kept, from just the part of a file that they need. */
#ifndef SKF_DATA_IMAGE_PICTURE_H
#define SKF_DATA_IMAGE_PICTURE_H

#include "device/cpu/arch/isa.h"
#include "formats/image/image.h"
#include "skiff/data.h"

/* A worker's memory for one picture after another; zeroed at first. */
typedef struct {
    skf__image_reader reader;
    skf__scratch sample, frames[2], filters[2], rows, maps, layer;
} skf__picture_workspace;
void skf__picture_workspace_free(skf__picture_workspace *workspace);

enum { SKF__MAX_TRANSFORMS = 32 };

typedef enum { SKF__RESIZE, SKF__CROP, SKF__CROP_MIRRORED, SKF__FLIP_X, SKF__FLIP_Y } skf__move_kind;

/* One geometric step. */
typedef struct {
    skf__move_kind kind;
    int32_t old_height, old_width;
    skf__box box; /* its size is the result's */
} skf__move;

/* A transform makes at most two, and so does the last fit to the batch's size. */
typedef struct {
    int32_t count;
    skf__move list[2 * SKF__MAX_TRANSFORMS + 2];
} skf__moves;

/* Source pixels have their channels side by side. The steps apply in the order of the fields. */
typedef struct {
    skf__picture_workspace *workspace;
    skf__moves *moves;  /* unless NULL, it receives each step */
    const void *pixels; /* NULL: the file that workspace->reader has open */
    bool is_u8;         /* otherwise f32 */
    int32_t channels, source_width;
    skf__box clip;
    int32_t scaled_width, scaled_height;
    bool bicubic;
    skf__box window; /* of the scaled image; its size is the picture's */
    bool flip_x, flip_y;
    double divisor[4], offset[4]; /* value / divisor - offset; further channels follow the first */
} skf__picture;

bool skf__picture_open(skf__picture *picture, skf__picture_workspace *workspace, const char *path);
/* Over a row-major [C, H, W] or [H, W] sample, which must outlast the picture. */
bool skf__picture_wrap(skf__picture *picture, skf__picture_workspace *workspace, const void *sample,
                       const skf_field *field);

bool skf__picture_resize(skf__picture *picture, int64_t height, int64_t width, bool bicubic);
/* Whatever the box holds outside the picture is zero, or the picture mirrored at its edges. */
bool skf__picture_crop(skf__picture *picture, skf__box box, bool reflect);
void skf__picture_flip(skf__picture *picture, bool vertical);
/* Carries out the steps so far, and returns the [H, W, C] pixels for changing in place. NULL after an error. */
float *skf__picture_edit(skf__picture *picture);
/* Writes [H, W, C]. */
typedef bool skf__renderer(const skf__picture *picture, float *out);
skf__renderer SKF__COPIES(picture_render);

/* The position inside 0..length-1 that stands for `position`, or -1 for padding that does not `reflect`. */
int64_t skf__fold(int64_t position, int64_t length, bool reflect);

#endif
