/* Lays tensors out as pictures, and encodes them with libpng. */
#include "formats/image/png_write.h"

#include "core/blame.h"
#include "core/files/atomic_file.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/tracer.h"
#include "device/data.h"
#include "formats/image/image.h"
#include "formats/image/libpng.h"
#include "skiff/files.h"

#include <math.h>

enum { GAP = 2, MAX_SIDE = 1000000 /* libpng's */ };

typedef struct {
    int64_t count, channels, height, width, columns;
} grid;

static bool lay_out(const skf__tensor *image, grid *g, skf__png *png, const char *who)
{
    const int32_t rank = image->shape.rank;
    const int64_t *dim = image->shape.dim;
    if (rank < 2 || rank > 4 || image->numel == 0 || (rank > 2 && dim[rank - 3] > 4))
        return skf__fail(SKF_ESHAPE, who, "an image is [H, W], [C, H, W] or [N, C, H, W] with 1 to 4 channels, not %s",
                         SKF__DIMS_TEXT(&image->shape));
    if (!skf__is_float(image->dtype) && image->dtype != SKF_U8 && image->dtype != SKF_BOOL)
        return skf__fail(SKF_EDTYPE, who, "an image is floats in 0..1, u8 or bool, not %s",
                         skf__dtype_name(image->dtype));
    *g = (grid){rank == 4 ? dim[0] : 1, rank > 2 ? dim[rank - 3] : 1, dim[rank - 2], dim[rank - 1], 0};
    g->columns = (int64_t)ceil(sqrt((double)g->count));
    const int64_t width = g->columns * (g->width + GAP) - GAP;
    const int64_t height = skf__ceil_div(g->count, g->columns) * (g->height + GAP) - GAP;
    if (width > MAX_SIDE || height > MAX_SIDE || width * height > SKF__IMAGE_MAX_PIXELS)
        return skf__fail(SKF_ELIMIT, who, "%lld x %lld pixels is past the limit of %d, or of %d a side",
                         (long long)width, (long long)height, SKF__IMAGE_MAX_PIXELS, MAX_SIDE);
    png->width = (int32_t)width;
    png->height = (int32_t)height;
    png->channels = (int32_t)g->channels;
    return true;
}

static void paint(uint8_t *canvas, const skf__png *png, const grid *g, const float *values, float scale)
{
    for (int64_t n = 0; n < g->count; n++) {
        const int64_t top = n / g->columns * (g->height + GAP), left = n % g->columns * (g->width + GAP);
        for (int64_t c = 0; c < g->channels; c++)
            for (int64_t y = top; y < top + g->height; y++)
                for (int64_t x = left; x < left + g->width; x++) {
                    const float level = *values++ * scale;
                    canvas[(y * png->width + x) * g->channels + c] = level > 0 ? (uint8_t)lrintf(fminf(level, 255)) : 0;
                }
    }
}

static bool compress(const uint8_t *canvas, skf__png *png, const char *who)
{
    static const png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
    const char *missing = skf__load_libpng();
    if (missing)
        return skf__fail(SKF_EUNSUPPORTED, who, "cannot encode a PNG: %s", missing);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)png->width,
                       .height = (png_uint_32)png->height,
                       .format = formats[png->channels - 1]};
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    uint8_t *data = skf__malloc(bytes);
    if (!data || !skf__libpng.png_image_write_to_memory(&image, data, &bytes, 0, canvas, 0, NULL)) {
        skf__free(data);
        return skf__fail(SKF_ENOMEM, who, "cannot encode a PNG: %s", image.message);
    }
    png->data = data;
    png->bytes = bytes;
    return true;
}

bool skf__png_encode(const skf__tensor *image, skf__png *png, const char *who)
{
    grid g;
    *png = (skf__png){0};
    if (!lay_out(image, &g, png, who))
        return false;
    SKF__OWNED skf__tensor *values = skf__convert(image, SKF_F32, skf__cpu(), skf__row_major());
    uint8_t *canvas = values ? skf__calloc((size_t)png->width * (size_t)png->height, (size_t)png->channels) : NULL;
    if (!canvas)
        return false;
    paint(canvas, png, &g, skf__access(values), image->dtype == SKF_U8 ? 1 : 255);
    const bool ok = compress(canvas, png, who);
    skf__free(canvas);
    return ok;
}

skf_status skf_png_write(const char *path, skf_tensor image)
{
    SKF__BLAME("png_write");
    const skf__tensor *t = skf__resolve(image, "png_write");
    skf__png png = {0};
    const bool ok = t && skf__note_host_read(t, "png_write") && skf__png_encode(t, &png, "png_write") &&
                    skf__write_file(path, png.data, png.bytes, "png_write");
    skf__free(png.data);
    return skf__status(ok);
}
