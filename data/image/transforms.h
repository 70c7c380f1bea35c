/* A dataset's list of transforms, and running it. */
#ifndef SKF_DATA_IMAGE_TRANSFORMS_H
#define SKF_DATA_IMAGE_TRANSFORMS_H

#include "data/image/picture.h"
#include "data/keyed_random.h"
#include "skiff/transforms.h"

typedef struct skf__transform {
    bool (*apply)(const struct skf__transform *step, skf__picture *picture, skf__splitmix *rng);
    int32_t height, width; /* of its result, or 0 if that follows its input */
    union {
        skf_resize_options resize;
        skf_random_crop_options crop;
        skf_random_resized_crop_options resized_crop;
        skf_random_flip_options flip;
        skf_color_jitter_options jitter;
        skf_normalize_options normalize;
    };
} skf__transform;

typedef struct {
    int32_t count;
    skf__transform steps[SKF__MAX_TRANSFORMS];
    skf_dims shape; /* [C, H, W] after the last step */
    bool has_padding_label;
    int32_t padding_label;
} skf__pipeline;

/* The [C, H, W] of the dataset's x, which is an image, as the loader delivers it. */
bool skf__image_shape(const skf_dataset *dataset, skf_dims *shape, const char *who);
/* What padding puts in a map of this dtype. */
double skf__padding_of(const skf__pipeline *pipeline, skf_dtype dtype);
/* Runs the steps, scales and crops what they leave to `shape` if it has another, and writes it as [H, W, C]. */
bool skf__run_pipeline(const skf__pipeline *pipeline, skf__picture *picture, uint64_t seed, const skf_dims *shape,
                       float *out);

#endif
