/** @file
 * Ops that warp images, trade channels for resolution, and work on boxes. */
#ifndef SKIFF_VISION_H
#define SKIFF_VISION_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** How skf_grid_sample() reads between cells. */
typedef enum {
    SKF_GRID_LINEAR,  /**< linear, bilinear or trilinear */
    SKF_GRID_NEAREST, /**< the nearest cell, and of two the even one */
    SKF_GRID_CUBIC    /**< Keys's cubic with a = -0.75, along each axis */
} skf_grid_mode;
/** What skf_grid_sample() finds outside the input. */
typedef enum {
    SKF_GRID_ZEROS,     /**< zeros */
    SKF_GRID_BORDER,    /**< the nearest cell of the edge */
    SKF_GRID_REFLECTION /**< mirror images about -1 and 1 */
} skf_grid_padding;
/** Options of skf_grid_sample(). */
typedef struct {
    SKF__HEADER;
    skf_grid_mode mode;       /**< SKF_GRID_LINEAR */
    skf_grid_padding padding; /**< SKF_GRID_ZEROS */
    bool align_corners;       /**< -1 and 1 are the centres of the corner cells, and not their outer edges */
} skf_grid_sample_options;
/** Reads x [N, C, H, W] at the points of `grid` [N, h, w, 2], which gives [N, C, h, w]; likewise with one or three
 * spatial axes. A point lists its coordinates from the last axis to the first, as (x, y), each from -1 to 1 across the
 * input. NaN counts as -1. Both are floating-point, and the result has x's dtype. */
skf_tensor skf_grid_sample_with(skf_tensor x, skf_tensor grid, const skf_grid_sample_options *options);
#define skf_grid_sample(...) SKF__CALL2(skf_grid_sample_with, skf_grid_sample_options, __VA_ARGS__, )

/** Moves channels into blocks of cells: [..., C * factor^2, H, W] to [..., C, H * factor, W * factor]. */
skf_tensor skf_pixel_shuffle(skf_tensor x, int64_t factor);
/** The inverse of skf_pixel_shuffle(). */
skf_tensor skf_pixel_unshuffle(skf_tensor x, int64_t factor);

/** Options of skf_nms(). */
typedef struct {
    SKF__HEADER;
    skf_tensor classes; /**< integers [K]: a box suppresses only those of its own class */
    int64_t limit;      /**< the most boxes to keep; all */
} skf_nms_options;
/** Non-maximum suppression of `boxes` [K, 4], each (x1, y1, x2, y2), with `scores` [K]. It goes by falling score, with
 * ties in order, and drops each box whose intersection over union with one that it has kept exceeds `threshold`. Gives
 * the SKF_I64 positions of the kept boxes, in that order. Waits for the device. */
skf_tensor skf_nms_with(skf_tensor boxes, skf_tensor scores, double threshold, const skf_nms_options *options);
#define skf_nms(...) SKF__CALL3(skf_nms_with, skf_nms_options, __VA_ARGS__, )

/** Options of skf_roi_align(). One of `size` and `sizes` is required. */
typedef struct {
    SKF__HEADER;
    int32_t size, sizes[2]; /**< the bins along both axes, or along the height and the width */
    double scale;           /**< cells of x for each unit of the boxes; 1 */
    int32_t samples;        /**< along each axis of a bin, up to 1,024; the bin's length in cells, rounded up */
    bool aligned;           /**< cell i spans i..i+1; otherwise i is its centre, and a box is at least a cell wide */
    bool max;               /**< a bin takes the largest of its samples' weighted cells, as ONNX's mode "max" does */
} skf_roi_align_options;
/** Cuts each of `boxes` [K, 5] out of x [N, C, H, W], which gives [K, C, height, width]: each bin is the mean of
 * bilinear samples. A box is (image, x1, y1, x2, y2). One whose image is not in the batch, or whose corners lie beyond
 * 2^30 cells, is SKF_EINVAL. The boxes get no gradient. */
skf_tensor skf_roi_align_with(skf_tensor x, skf_tensor boxes, const skf_roi_align_options *options);
#define skf_roi_align(...) SKF__CALL2(skf_roi_align_with, skf_roi_align_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
