/* Label masks that lie in files, and that move as their images do. */
#ifndef SKF_DATA_IMAGE_MASKS_H
#define SKF_DATA_IMAGE_MASKS_H

#include "data/image/picture.h"

typedef struct {
    char **paths; /* one for each image, or NULL */
    bool binary;
} skf__mask_files;

/* Writes the mask of the image that the workspace has just rendered, as that image's moves leave it. */
bool skf__load_mask(skf__picture_workspace *workspace, const skf__moves *moves, const skf__mask_files *masks,
                    int64_t index, double padding, int64_t *out);

#endif
