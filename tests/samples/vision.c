/* Samples of the ops that warp and resize images, and of those on boxes. */
#include "tests/samples/sample.h"

#define GRID(...)                                                     \
    {                                                                 \
        SHAPED(__VA_ARGS__), .low = -1.25, .high = 1.25, .wide = true \
    }

SAMPLE(grid_sample, skf_grid_sample(x[0], x[1]), REAL(IMAGE), GRID(2, 3, 4, 2));
SAMPLE(grid_sample, skf_grid_sample(x[0], x[1], .mode = SKF_GRID_CUBIC, .padding = SKF_GRID_REFLECTION),
       REAL(2, 3, 7, 5), GRID(2, 6, 4, 2));
SAMPLE(grid_sample, skf_grid_sample(x[0], x[1], .padding = SKF_GRID_BORDER, .align_corners = true), REAL(2, 9, 4, 6, 8),
       GRID(2, 2, 1, 5, 3));
SAMPLE(grid_sample, skf_grid_sample(x[0], x[1], .mode = SKF_GRID_NEAREST), REAL(2, 3, 7), GRID(2, 9, 1));

SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(9, 4), .mode = SKF_UPSAMPLE_CUBIC), REAL(2, 6, 7, 5));
SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(3, 8), .mode = SKF_UPSAMPLE_CUBIC, .antialias = true),
       REAL(2, 3, 13, 5));
SAMPLE(upsample, skf_upsample(x[0], .size = SKF_DIMS(4), .mode = SKF_UPSAMPLE_LINEAR, .antialias = true),
       REAL(2, 5, 13));

SAMPLE(pixel_shuffle, skf_pixel_shuffle(x[0], 2), REAL(IMAGE));
SAMPLE(pixel_unshuffle, skf_pixel_unshuffle(x[0], 3), REAL(2, 5, 6, 9));

/* Boxes of image 0 or 1. Some reach outside it, and some have their corners the wrong way round. */
static skf_tensor of_images(skf_tensor images, skf_tensor corners)
{
    return skf_cat((const skf_tensor[]){skf_to(images, .dtype = skf_dtype_of(corners)), corners}, 2, 1);
}

#define BOXES(count)                                                           \
    INDEX(2, count, 1),                                                        \
    {                                                                          \
        SHAPED(count, 4), .low = -2, .high = 8, .constant = true, .wide = true \
    }

SAMPLE(roi_align, skf_roi_align(x[0], of_images(x[1], x[2]), .sizes = {3, 2}), REAL(IMAGE), BOXES(6));
SAMPLE(roi_align, skf_roi_align(x[0], of_images(x[1], x[2]), .size = 2, .scale = 0.75, .samples = 2, .aligned = true),
       REAL(2, 3, 7, 5), BOXES(6));
SAMPLE(roi_align, skf_roi_align(x[0], of_images(x[1], x[2]), .size = 2, .samples = 1, .max = true), REAL(2, 3, 7, 5),
       BOXES(6));

static skf_tensor from_corner_and_size(skf_tensor corners, skf_tensor sizes)
{
    return skf_cat((const skf_tensor[]){corners, skf_add(corners, sizes)}, 2, 1);
}

SAMPLE(nms, skf_nms(from_corner_and_size(x[0], x[1]), x[2], 0.3, .classes = x[3]), STATISTIC(30, 2), STATISTIC(30, 2),
       CONSTANT(0, 1, 30), INDEX(3, 30));
