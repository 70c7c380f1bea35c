/** @file
 * Ops that join, cut, repeat, pad and resize tensors. */
#ifndef SKIFF_SHAPE_H
#define SKIFF_SHAPE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Joins one or more tensors that differ only in their length along an axis. Dtypes promote. */
skf_tensor skf_cat(const skf_tensor *parts, size_t count, int axis);
/** Joins tensors of one shape along a new axis at this position of the result. */
skf_tensor skf_stack(const skf_tensor *parts, size_t count, int axis);
/** Cuts an axis into `count` views, of the given `lengths`, or of equal ones if that is NULL. On failure every part is
 * poison. */
skf_status skf_split(skf_tensor x, int axis, const int64_t *lengths, skf_tensor *parts, size_t count);
/** A view of each position along an axis, without that axis. `count` is the axis's length. */
skf_status skf_unbind(skf_tensor x, int axis, skf_tensor *parts, size_t count);

/** Repeats x along each axis. `repeats` lines up with the last axes, and a longer list adds axes in front. */
skf_tensor skf_tile(skf_tensor x, skf_dims repeats);
/** A copy with these axes reversed. */
skf_tensor skf_flip(skf_tensor x, skf_dims axes);
/** Zeroes what lies above a diagonal of the last two axes. 0 is the main diagonal, and positive ones are above it. */
skf_tensor skf_tril(skf_tensor x, int64_t diagonal);
/** Zeroes what lies below a diagonal of the last two axes. */
skf_tensor skf_triu(skf_tensor x, int64_t diagonal);

/** What skf_pad() puts around `a b c`. */
typedef enum {
    SKF_BORDER_CONSTANT,  /**< `v v | a b c | v v` */
    SKF_BORDER_REFLECT,   /**< `c b | a b c | b a`; less than the axis's length */
    SKF_BORDER_REPLICATE, /**< `a a | a b c | c c` */
    SKF_BORDER_CIRCULAR   /**< `b c | a b c | a b`; at most the axis's length */
} skf_border;
/** Options of skf_pad(). */
typedef struct {
    SKF__HEADER;
    skf_border border; /**< SKF_BORDER_CONSTANT */
    double value;      /**< of a constant border; 0 */
} skf_pad_options;
/** Adds cells before and after each of the last axes, in the order of the axes: `SKF_DIMS(top, left)` and
 * `SKF_DIMS(bottom, right)` for images. A negative amount crops. */
skf_tensor skf_pad_with(skf_tensor x, skf_dims before, skf_dims after, const skf_pad_options *options);
#define skf_pad(...) SKF__CALL3(skf_pad_with, skf_pad_options, __VA_ARGS__, )

/** How skf_upsample() reads between cells. */
typedef enum {
    SKF_UPSAMPLE_NEAREST,       /**< the cell under the output cell's start */
    SKF_UPSAMPLE_LINEAR,        /**< linear, bilinear or trilinear */
    SKF_UPSAMPLE_NEAREST_EXACT, /**< the cell under the output cell's centre */
    SKF_UPSAMPLE_CUBIC          /**< Keys's cubic along each axis, with a = -0.75, or -0.5 if antialiased */
} skf_upsample_mode;
/** Options of skf_upsample(). Exactly one of `size`, `scale` and `scales` is required. */
typedef struct {
    SKF__HEADER;
    skf_dims size;               /**< the output's length along each spatial axis */
    double scale, scales[3];     /**< for every spatial axis, or for each; lengths round down */
    skf_upsample_mode mode;      /**< SKF_UPSAMPLE_NEAREST */
    bool align_corners;          /**< linear and cubic: the centres of the corner cells coincide */
    skf_data_format data_format; /**< SKF_NCHW */
    bool antialias;              /**< linear and cubic: widen the filter as much as an axis shrinks, as Pillow does */
} skf_upsample_options;
/** Resizes the one to three spatial axes of [N, C, ...], up or down: PyTorch's `interpolate`. */
skf_tensor skf_upsample_with(skf_tensor x, const skf_upsample_options *options);
#define skf_upsample(...) SKF__CALL1(skf_upsample_with, skf_upsample_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
