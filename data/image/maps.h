/* Fields that are maps of x's height and width, such as masks and depths, and that move as x does. */
#ifndef SKF_DATA_IMAGE_MAPS_H
#define SKF_DATA_IMAGE_MAPS_H

#include "data/image/picture.h"

/* A map as [planes, height, width, depth]. */
typedef struct {
    int32_t axis; /* of the height, in the field's own shape */
    int64_t planes, height, width, depth;
} skf__map_shape;

/* A field is a map if it is [..., H, W] or [H, W, K], where x is [..., H, W]. Any other has no planes. */
skf__map_shape skf__map_shape_of(const skf_field *field, const skf_field *x);

/* Writes the map `in` as these moves, at least one, leave it. Floats are interpolated linearly, and their `padding`
 * must be 0. Integers take the nearest cell. It reuses the picture's memory. */
bool skf__move_map(skf__picture_workspace *workspace, const skf__moves *moves, const skf__map_shape *shape,
                   skf_dtype dtype, double padding, const void *in, void *out);

#endif
