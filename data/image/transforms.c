/* Each transform: what it does to a picture, and the call that checks its options and appends it. */
#include "data/image/transforms.h"

#include "data/dataset.h"
#include "data/image/color.h"
#include "data/image/maps.h"
#include "skiff/loss.h"

#include <math.h>

enum { MAX_SIDE = 1 << 14, MAX_CHANNELS = 1 << 16 };

bool skf__image_shape(const skf_dataset *dataset, skf_dims *shape, const char *who)
{
    if (!skf__given(dataset, who, "dataset"))
        return false;
    const skf_dims *x = &dataset->source->fields[0].shape;
    *shape = dataset->pipeline.count > 0 ? dataset->pipeline.shape
             : x->rank == 2              ? SKF_DIMS(1, x->dim[0], x->dim[1])
                                         : *x;
    if (shape->rank != 3 || skf__product(shape, 0, 3) == 0)
        return skf__fail(SKF_ESHAPE, who, "a sample's x is %s, not an image [C, H, W] or [H, W]", SKF__DIMS_TEXT(x));
    return (shape->dim[0] <= MAX_CHANNELS && skf__product(shape, 1, 3) <= SKF__IMAGE_MAX_PIXELS) ||
           skf__fail(SKF_ELIMIT, who, "an image of %s is past the limit of %d channels or %d pixels",
                     SKF__DIMS_TEXT(shape), MAX_CHANNELS, SKF__IMAGE_MAX_PIXELS);
}

/* `shape` is the step's result, unless the step has a size of its own. */
static skf_status append(skf_dataset *dataset, const skf__transform *step, skf_dims shape, const char *who)
{
    skf__pipeline *pipeline = &dataset->pipeline;
    if (pipeline->count == SKF__MAX_TRANSFORMS)
        return skf__status(skf__fail(SKF_ELIMIT, who, "a dataset takes at most %d transforms", SKF__MAX_TRANSFORMS));
    pipeline->steps[pipeline->count++] = *step;
    pipeline->shape = step->height > 0 ? SKF_DIMS(shape.dim[0], step->height, step->width) : shape;
    return SKF_OK;
}

static bool check_size(int32_t height, int32_t width, const char *who)
{
    return (height > 0 && width > 0 && height <= MAX_SIDE && width <= MAX_SIDE) ||
           skf__fail(SKF_EINVAL, who, "the size is %d x %d, but each side must be 1 to %d", height, width, MAX_SIDE);
}

static void scale_shorter_side(int64_t shorter, int64_t *height, int64_t *width)
{
    const int64_t old = skf__min(*height, *width);
    *height = *height * shorter / old;
    *width = *width * shorter / old;
}

static bool resize(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    (void)rng;
    int64_t height = picture->window.height, width = picture->window.width;
    if (step->height > 0)
        return skf__picture_resize(picture, step->height, step->width, step->resize.bicubic);
    scale_shorter_side(step->resize.shorter, &height, &width);
    return skf__picture_resize(picture, height, width, step->resize.bicubic);
}

skf_status skf_transform_resize_with(skf_dataset *dataset, const skf_resize_options *options)
{
    const char *who = "transform_resize";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who))
        return skf_error();
    if ((options->shorter != 0) == (options->height != 0 || options->width != 0))
        return skf__status(skf__fail(SKF_EINVAL, who, "give either .shorter, or .height and .width"));
    if (!check_size(options->shorter + options->height, options->shorter + options->width, who))
        return skf_error();
    if (options->shorter > 0)
        scale_shorter_side(options->shorter, &shape.dim[1], &shape.dim[2]);
    return append(dataset, &(skf__transform){resize, options->height, options->width, .resize = *options}, shape, who);
}

/* torchvision rounds a half to even, and pads less before than after. */
static int32_t centered(int32_t length, int32_t wanted)
{
    return wanted > length ? (length - wanted) / 2 : (int32_t)lrint((length - wanted) / 2.0);
}

static bool crop_center(skf__picture *picture, int32_t height, int32_t width)
{
    const skf__box box = {centered(picture->window.width, width), centered(picture->window.height, height), width,
                          height};
    return skf__picture_crop(picture, box, false);
}

static bool center_crop(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    (void)rng;
    return crop_center(picture, step->height, step->width);
}

skf_status skf_transform_center_crop(skf_dataset *dataset, int32_t height, int32_t width)
{
    const char *who = "transform_center_crop";
    skf_dims shape;
    if (!skf__image_shape(dataset, &shape, who) || !check_size(height, width, who))
        return skf_error();
    return append(dataset, &(skf__transform){.apply = center_crop, .height = height, .width = width}, shape, who);
}

static int32_t random_start(skf__splitmix *rng, int32_t length, int32_t wanted, int32_t padding)
{
    padding += (int32_t)skf__max(wanted - length - 2 * padding, 0);
    return (int32_t)skf__splitmix_below(rng, length + 2 * padding - wanted + 1) - padding;
}

static bool random_crop(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    const int32_t top = random_start(rng, picture->window.height, step->height, step->crop.padding);
    const int32_t left = random_start(rng, picture->window.width, step->width, step->crop.padding);
    return skf__picture_crop(picture, (skf__box){left, top, step->width, step->height}, step->crop.reflect);
}

skf_status skf_transform_random_crop_with(skf_dataset *dataset, int32_t height, int32_t width,
                                          const skf_random_crop_options *options)
{
    const char *who = "transform_random_crop";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who) ||
        !check_size(height, width, who))
        return skf_error();
    if (options->padding < 0 || options->padding > MAX_SIDE)
        return skf__status(skf__fail(SKF_EINVAL, who, "padding is %d, not 0 to %d", options->padding, MAX_SIDE));
    return append(dataset, &(skf__transform){random_crop, height, width, .crop = *options}, shape, who);
}

static skf__box random_window(const skf_random_resized_crop_options *options, int32_t height, int32_t width,
                              skf__splitmix *rng)
{
    enum { ATTEMPTS = 10 };
    for (int i = 0; i < ATTEMPTS; i++) {
        const double area = (double)height * width * skf__splitmix_uniform(rng, options->scale[0], options->scale[1]);
        const double ratio = exp(skf__splitmix_uniform(rng, log(options->ratio[0]), log(options->ratio[1])));
        const double w = rint(sqrt(area * ratio)), h = rint(sqrt(area / ratio));
        if (w >= 1 && w <= width && h >= 1 && h <= height) {
            const int32_t top = random_start(rng, height, (int32_t)h, 0);
            return (skf__box){random_start(rng, width, (int32_t)w, 0), top, (int32_t)w, (int32_t)h};
        }
    }
    const int32_t h = (int32_t)fmax(fmin(rint(width / options->ratio[0]), height), 1);
    const int32_t w = (int32_t)fmax(fmin(rint(height * options->ratio[1]), width), 1);
    return (skf__box){(width - w) / 2, (height - h) / 2, w, h};
}

static bool random_resized_crop(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    const skf__box box = random_window(&step->resized_crop, picture->window.height, picture->window.width, rng);
    return skf__picture_crop(picture, box, false) &&
           skf__picture_resize(picture, step->height, step->width, step->resized_crop.bicubic);
}

static bool complete_range(double range[2], double low, double high, const char *name, const char *who)
{
    range[0] = range[0] != 0 ? range[0] : low;
    range[1] = range[1] != 0 ? range[1] : high;
    return (range[0] > 0 && range[0] <= range[1] && isfinite(range[1])) ||
           skf__fail(SKF_EINVAL, who, "%s must be two positive numbers, the smaller first", name);
}

skf_status skf_transform_random_resized_crop_with(skf_dataset *dataset, int32_t height, int32_t width,
                                                  const skf_random_resized_crop_options *options)
{
    const char *who = "transform_random_resized_crop";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who))
        return skf_error();
    skf__transform step = {random_resized_crop, height, width, .resized_crop = *options};
    if (!check_size(height, width, who) || !complete_range(step.resized_crop.scale, 0.08, 1, "scale", who) ||
        !complete_range(step.resized_crop.ratio, 3.0 / 4, 4.0 / 3, "ratio", who))
        return skf_error();
    return append(dataset, &step, shape, who);
}

static bool random_flip(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    if (skf__splitmix_uniform(rng, 0, 1) < skf__or_default(step->flip.probability, 0.5))
        skf__picture_flip(picture, step->flip.vertical);
    return true;
}

skf_status skf_transform_random_flip_with(skf_dataset *dataset, const skf_random_flip_options *options)
{
    const char *who = "transform_random_flip";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who))
        return skf_error();
    if (!(options->probability >= 0 && options->probability <= 1))
        return skf__status(skf__fail(SKF_EINVAL, who, "the probability must lie between 0 and 1"));
    return append(dataset, &(skf__transform){.apply = random_flip, .flip = *options}, shape, who);
}

static bool color_jitter(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    const struct {
        void (*adjust)(float *pixels, int64_t count, int32_t channels, float amount);
        double middle, reach;
    } changes[] = {{SKF__BEST(color_loops)->brightness, 1, step->jitter.brightness},
                   {SKF__BEST(color_loops)->contrast, 1, step->jitter.contrast},
                   {SKF__BEST(color_loops)->saturation, 1, step->jitter.saturation},
                   {SKF__BEST(color_loops)->hue, 0, step->jitter.hue}};
    float *pixels = skf__picture_edit(picture);
    const uint64_t order = skf__derive_key(rng->state, 0);
    for (int64_t turn = 0; pixels && turn < 4; turn++) {
        const int64_t i = skf__permuted(order, 4, turn);
        const double middle = changes[i].middle, reach = changes[i].reach;
        const double amount = skf__splitmix_uniform(rng, middle > 0 ? fmax(middle - reach, 0) : -reach, middle + reach);
        if (reach > 0)
            changes[i].adjust(pixels, (int64_t)picture->window.height * picture->window.width, picture->channels,
                              (float)amount);
    }
    return pixels != NULL;
}

static bool check_colors(const skf_dims *shape, const char *who)
{
    return shape->dim[0] == 1 || shape->dim[0] == 3 ||
           skf__fail(SKF_ESHAPE, who, "the image %s has %lld channels, not 1 or 3", SKF__DIMS_TEXT(shape),
                     (long long)shape->dim[0]);
}

static bool normalize(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    (void)rng;
    for (int c = 0; c < 4; c++) {
        picture->divisor[c] *= step->normalize.std[c];
        picture->offset[c] = (picture->offset[c] + step->normalize.mean[c]) / step->normalize.std[c];
    }
    return true;
}

skf_status skf_transform_color_jitter_with(skf_dataset *dataset, const skf_color_jitter_options *options)
{
    const char *who = "transform_color_jitter";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who) ||
        !check_colors(&shape, who))
        return skf_error();
    if (!(options->brightness >= 0 && options->contrast >= 0 && options->saturation >= 0 && options->hue >= 0 &&
          options->hue <= 0.5 && isfinite(options->brightness + options->contrast + options->saturation)))
        return skf__status(skf__fail(SKF_EINVAL, who, "amounts must be finite and not negative, and hue at most 0.5"));
    for (int32_t i = 0; i < dataset->pipeline.count; i++)
        if (dataset->pipeline.steps[i].apply == normalize)
            return skf__status(skf__fail(SKF_EINVAL, who, "it clamps to 0..1, so it must come before normalize"));
    return append(dataset, &(skf__transform){.apply = color_jitter, .jitter = *options}, shape, who);
}

static bool grayscale(const skf__transform *step, skf__picture *picture, skf__splitmix *rng)
{
    (void)step, (void)rng;
    float *pixels = skf__picture_edit(picture);
    if (pixels && picture->channels == 3)
        SKF__BEST(color_loops)->to_luminance(pixels, (int64_t)picture->window.height * picture->window.width);
    picture->channels = 1;
    return pixels != NULL;
}

skf_status skf_transform_grayscale(skf_dataset *dataset)
{
    const char *who = "transform_grayscale";
    skf_dims shape;
    if (!skf__image_shape(dataset, &shape, who) || !check_colors(&shape, who))
        return skf_error();
    shape.dim[0] = 1;
    return append(dataset, &(skf__transform){.apply = grayscale}, shape, who);
}

skf_status skf_transform_normalize_with(skf_dataset *dataset, const skf_normalize_options *options)
{
    static const skf_normalize_options imagenet = {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};
    const char *who = "transform_normalize";
    skf_dims shape;
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__image_shape(dataset, &shape, who))
        return skf_error();
    int given = 0;
    for (int c = 0; c < 4; c++)
        given = options->mean[c] != 0 || options->std[c] != 0 ? c + 1 : given;
    const skf_normalize_options *chosen = given > 0 ? options : &imagenet;
    const int count = given > 0 ? given : 3;
    if (count != 1 && count != shape.dim[0])
        return skf__status(skf__fail(SKF_ESHAPE, who, "%s mean and std are for %d channels, but the image is %s",
                                     given > 0 ? "the" : "ImageNet's", count, SKF__DIMS_TEXT(&shape)));
    skf__transform step = {.apply = normalize};
    for (int c = 0; c < 4; c++) {
        step.normalize.mean[c] = chosen->mean[c < count ? c : 0];
        step.normalize.std[c] = chosen->std[c < count ? c : 0];
        if (!(step.normalize.std[c] > 0) || !isfinite(step.normalize.mean[c] + step.normalize.std[c]))
            return skf__status(skf__fail(SKF_EINVAL, who, "channel %d needs a finite mean and a positive std", c));
    }
    return append(dataset, &step, shape, who);
}

static bool holds(skf_dtype dtype, int32_t label)
{
    int64_t cell;
    skf__store_double(&cell, dtype, 0, (double)label);
    return skf__load_double(&cell, dtype, 0) == (double)label;
}

static bool is_label(skf_dtype dtype)
{
    return !skf__is_float(dtype) && dtype != SKF_BOOL;
}

skf_status skf_transform_padding_label(skf_dataset *dataset, int32_t label)
{
    const char *who = "transform_padding_label";
    skf_dims shape;
    if (!skf__image_shape(dataset, &shape, who))
        return skf_error();
    const skf_field *fields = dataset->source->fields;
    for (int i = 1; i < SKF__FIELDS; i++)
        if (skf__map_shape_of(&fields[i], &fields[0]).planes > 0 && is_label(fields[i].dtype) &&
            !holds(fields[i].dtype, label))
            return skf__status(
                skf__fail(SKF_EINVAL, who, "a map of %s cannot hold %d", skf__dtype_name(fields[i].dtype), label));
    dataset->pipeline.has_padding_label = true;
    dataset->pipeline.padding_label = label;
    return SKF_OK;
}

double skf__padding_of(const skf__pipeline *pipeline, skf_dtype dtype)
{
    if (!is_label(dtype))
        return 0;
    return pipeline->has_padding_label ? pipeline->padding_label : dtype == SKF_U8 ? 0 : SKF_IGNORE;
}

/* Scales the picture until it just covers the size, and keeps the middle. */
static bool fit(skf__picture *picture, int64_t height, int64_t width)
{
    const int64_t old_height = picture->window.height, old_width = picture->window.width;
    return skf__picture_resize(picture, skf__max(height, old_height * width / old_width),
                               skf__max(width, old_width * height / old_height), false) &&
           crop_center(picture, (int32_t)height, (int32_t)width);
}

bool skf__run_pipeline(const skf__pipeline *pipeline, skf__picture *picture, uint64_t seed, const skf_dims *shape,
                       float *out)
{
    skf__splitmix rng = {seed};
    for (int32_t i = 0; i < pipeline->count; i++)
        if (!pipeline->steps[i].apply(&pipeline->steps[i], picture, &rng))
            return false;
    return fit(picture, shape->dim[1], shape->dim[2]) && SKF__BEST(picture_render)(picture, out);
}
