/* Warping, resizing and boxes. */
#include "op.h"

OP(grid_sample, skf_grid_sample(x[0], x[1]));
OP(grid_sample_cubic, skf_grid_sample(x[0], x[1], .mode = SKF_GRID_CUBIC, .padding = SKF_GRID_REFLECTION));
OP(upsample_cubic, skf_upsample(x[0], .scale = 2, .mode = SKF_UPSAMPLE_CUBIC));
OP(upsample_antialias, skf_upsample(x[0], .size = SKF_DIMS(224, 224), .mode = SKF_UPSAMPLE_LINEAR, .antialias = true));
OP(pixel_shuffle, skf_pixel_shuffle(x[0], 2));
OP(pixel_unshuffle, skf_pixel_unshuffle(x[0], 2));
OP(nms, skf_nms(x[0], x[1], 0.5));
OP(nms_classes, skf_nms(x[0], x[1], 0.5, .classes = x[2]));
OP(roi_align, skf_roi_align(x[0], x[1], .size = 7, .scale = 0.125, .samples = 2));
