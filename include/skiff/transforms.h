/** @file
 * Image transforms, with torchvision's meanings. Each call appends one step to a dataset whose x is [C, H, W] or
 * [H, W]. With any step x comes out as f32 [N, C, H, W], and u8 is scaled to 0..1 first.
 * A sample's random choices depend on the loader's seed, the epoch and its index alone.
 *
 * A field of [..., H, W] or [H, W, K], with x's height and width, is a *map*. It keeps its dtype, and follows every
 * flip, crop and resize: integers by the nearest cell, and floats bilinearly. Other fields are untouched. */
#ifndef SKIFF_TRANSFORMS_H
#define SKIFF_TRANSFORMS_H

#include "data.h"

SKF__BEGIN_DECLS

/** Options of skf_transform_resize_with(): give `shorter`, or `height` and `width`. */
typedef struct {
    SKF__HEADER;
    int32_t shorter;       /**< the new length of the shorter side; the other keeps its proportion */
    int32_t height, width; /**< the new size, whatever the proportions */
    bool bicubic;          /**< not bilinear */
} skf_resize_options;
/** Resizes, with antialiasing. */
skf_status skf_transform_resize_with(skf_dataset *dataset, const skf_resize_options *options);
#define skf_transform_resize(...) SKF__CALL1(skf_transform_resize_with, skf_resize_options, __VA_ARGS__, )

/** Keeps the middle. A smaller image is padded with zeros. */
skf_status skf_transform_center_crop(skf_dataset *dataset, int32_t height, int32_t width);

/** Options of skf_transform_random_crop_with(). */
typedef struct {
    SKF__HEADER;
    int32_t padding; /**< added on every side first */
    bool reflect;    /**< pad with the mirrored image, not with zeros */
} skf_random_crop_options;
/** Keeps a random window. A smaller image is padded as far as it needs. */
skf_status skf_transform_random_crop_with(skf_dataset *dataset, int32_t height, int32_t width,
                                          const skf_random_crop_options *options);
#define skf_transform_random_crop(...) \
    SKF__CALL3(skf_transform_random_crop_with, skf_random_crop_options, __VA_ARGS__, )

/** Sets what a crop's padding puts in integer maps, all of which must hold it. Without this call it is SKF_IGNORE,
 * which the losses leave out, and 0 in u8. Float and bool maps always get 0. */
skf_status skf_transform_padding_label(skf_dataset *dataset, int32_t label);

/** Options of skf_transform_random_resized_crop_with(). */
typedef struct {
    SKF__HEADER;
    double scale[2]; /**< the range of the window's share of the area; {0.08, 1} */
    double ratio[2]; /**< the range of its width over its height; {3/4, 4/3} */
    bool bicubic;    /**< not bilinear */
} skf_random_resized_crop_options;
/** Keeps a window of random area and proportions, resized. */
skf_status skf_transform_random_resized_crop_with(skf_dataset *dataset, int32_t height, int32_t width,
                                                  const skf_random_resized_crop_options *options);
#define skf_transform_random_resized_crop(...) \
    SKF__CALL3(skf_transform_random_resized_crop_with, skf_random_resized_crop_options, __VA_ARGS__, )

/** Options of skf_transform_random_flip_with(). */
typedef struct {
    SKF__HEADER;
    double probability; /**< 0.5 */
    bool vertical;      /**< top to bottom, not left to right */
} skf_random_flip_options;
/** Mirrors some of the images. */
skf_status skf_transform_random_flip_with(skf_dataset *dataset, const skf_random_flip_options *options);
#define skf_transform_random_flip(...) \
    SKF__CALL1(skf_transform_random_flip_with, skf_random_flip_options, __VA_ARGS__, )

/** Options of skf_transform_color_jitter_with(). */
typedef struct {
    SKF__HEADER;
    double brightness, contrast, saturation; /**< each factor is drawn from 1 - this to 1 + this */
    double hue;                              /**< the largest turn either way, up to 0.5 */
} skf_color_jitter_options;
/** Changes the colours of a grey or RGB image in 0..1, in a random order. */
skf_status skf_transform_color_jitter_with(skf_dataset *dataset, const skf_color_jitter_options *options);
#define skf_transform_color_jitter(...) \
    SKF__CALL1(skf_transform_color_jitter_with, skf_color_jitter_options, __VA_ARGS__, )

/** Turns RGB into one channel of luminance. */
skf_status skf_transform_grayscale(skf_dataset *dataset);

/** Options of skf_transform_normalize_with(). A pair with only its first entries given serves every channel. */
typedef struct {
    SKF__HEADER;
    double mean[4], std[4]; /**< with neither, ImageNet's: {0.485, 0.456, 0.406} and {0.229, 0.224, 0.225} */
} skf_normalize_options;
/** Makes each channel `(x - mean) / std`. */
skf_status skf_transform_normalize_with(skf_dataset *dataset, const skf_normalize_options *options);
#define skf_transform_normalize(...) SKF__CALL1(skf_transform_normalize_with, skf_normalize_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
