/* Mixup and cutmix. Row i is paired with the row that is as far from the batch's end, so both work in place. */
#include "data/batch.h"
#include "device/data.h"

#include <math.h>

static void blend(float *restrict a, float *restrict b, int64_t count, float own)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const float first = a[i], second = b[i];
        a[i] = own * first + (1 - own) * second;
        b[i] = own * second + (1 - own) * first;
    }
}

/* A box that covers about 1 - `*own` of the image. Sets `*own` to what it really leaves, once it is clipped. */
static skf__box choose_box(int64_t height, int64_t width, double *own, skf__splitmix *rng)
{
    const double reach = sqrt(1 - *own) / 2;
    const int64_t y = skf__splitmix_below(rng, height), x = skf__splitmix_below(rng, width);
    const int64_t half_height = (int64_t)(reach * (double)height), half_width = (int64_t)(reach * (double)width);
    const int64_t top = skf__max(y - half_height, 0), left = skf__max(x - half_width, 0);
    const skf__box box = {(int32_t)left, (int32_t)top, (int32_t)(skf__min(x + half_width, width) - left),
                          (int32_t)(skf__min(y + half_height, height) - top)};
    *own = 1 - (double)box.width * box.height / (double)(height * width);
    return box;
}

/* Between two rows of an [N, C, H, W] tensor. */
static void swap_box(float *a, float *b, const skf__tensor *x, skf__box box)
{
    for (int64_t c = 0; c < x->shape.dim[1]; c++)
        for (int64_t y = box.top; y < box.top + box.height; y++)
            for (int64_t column = box.left; column < box.left + box.width; column++) {
                const int64_t i = c * x->strides[1] + y * x->strides[2] + column * x->strides[3];
                const float kept = a[i];
                a[i] = b[i];
                b[i] = kept;
            }
}

/* Between two rows of a batch of maps, whose size is now x's. */
static void swap_map_box(const skf__batch *batch, const skf__batch_spec *spec, int field, int64_t row, skf__box box)
{
    skf__map_shape map = spec->maps[field];
    map.height = spec->fields[0].shape.dim[1];
    map.width = spec->fields[0].shape.dim[2];
    const size_t bytes = skf__field_bytes(&spec->fields[field]);
    const size_t cell = (size_t)map.depth * skf__dtype_size(spec->fields[field].dtype);
    char *rows = skf__access(batch->tensors[field]);
    char *a = rows + (size_t)row * bytes, *b = rows + (size_t)(batch->kept - 1 - row) * bytes;
    for (int64_t plane = 0; plane < map.planes; plane++)
        for (int64_t y = box.top; y < box.top + box.height; y++) {
            const size_t start = (size_t)((plane * map.height + y) * map.width + box.left) * cell;
#pragma omp simd
            for (size_t i = start; i < start + (size_t)box.width * cell; i++) {
                const char kept = a[i];
                a[i] = b[i];
                b[i] = kept;
            }
        }
}

static bool mix_labels(const skf__batch *batch, int64_t classes, double own)
{
    const skf__tensor *labels = batch->tensors[1];
    float *soft = skf__access(batch->soft_labels);
    memset(soft, 0, (size_t)(batch->kept * classes) * sizeof(float));
    for (int64_t row = 0; row < batch->kept; row++) {
        const double label = skf__load_double(skf__access(labels), labels->dtype, row);
        if (label < 0 || label >= (double)classes)
            return skf__fail(SKF_EINVAL, "loader_next", "cannot mix label %lld, since there are %lld classes",
                             (long long)skf__to_integer(label), (long long)classes);
        soft[row * classes + (int64_t)label] += (float)own;
        soft[(batch->kept - 1 - row) * classes + (int64_t)label] += (float)(1 - own);
    }
    return true;
}

bool skf__batch_mix(const skf__batch *batch, const skf__batch_spec *spec, skf__splitmix *rng)
{
    const skf_loader_options *options = &spec->options;
    const skf__tensor *x = batch->tensors[0];
    const int64_t size = x->numel / spec->capacity;
    const bool cut = options->mixup == 0 || (options->cutmix > 0 && skf__splitmix_below(rng, 2) == 0);
    double own = skf__splitmix_beta(rng, cut ? options->cutmix : options->mixup);
    const skf__box box = cut ? choose_box(x->shape.dim[2], x->shape.dim[3], &own, rng) : (skf__box){0};
    for (int64_t row = 0; row < batch->kept / 2; row++) {
        float *a = (float *)skf__access(x) + row * size, *b = (float *)skf__access(x) + (batch->kept - 1 - row) * size;
        if (cut)
            swap_box(a, b, x, box);
        else
            blend(a, b, size, (float)own);
        for (int i = 1; cut && i < SKF__FIELDS; i++)
            if (spec->maps[i].planes > 0)
                swap_map_box(batch, spec, i, row, box);
    }
    return !batch->soft_labels || mix_labels(batch, options->classes, own);
}
