/* Composes the geometric steps of a picture, and carries them out where they do not compose. */
#include "data/image/picture.h"

#include "core/dtype.h"
#include "core/memory.h"

void skf__picture_workspace_free(skf__picture_workspace *workspace)
{
    skf__image_reader_free(&workspace->reader);
    skf__free(workspace->sample.data);
    skf__free(workspace->rows.data);
    skf__free(workspace->maps.data);
    skf__free(workspace->layer.data);
    for (int i = 0; i < 2; i++) {
        skf__free(workspace->frames[i].data);
        skf__free(workspace->filters[i].data);
    }
}

static void start(skf__picture *picture, const void *pixels, bool is_u8, int32_t height, int32_t width)
{
    const double divisor = is_u8 ? 255 : 1;
    *picture = (skf__picture){.workspace = picture->workspace,
                              .moves = picture->moves,
                              .pixels = pixels,
                              .is_u8 = is_u8,
                              .channels = picture->channels,
                              .source_width = width,
                              .clip = {0, 0, width, height},
                              .scaled_width = width,
                              .scaled_height = height,
                              .window = {0, 0, width, height},
                              .divisor = {divisor, divisor, divisor, divisor}};
}

/* A frame that the picture's pixels are not in. */
static void *spare_frame(const skf__picture *picture, int64_t height, int64_t width, size_t element_bytes)
{
    if (height * width > SKF__IMAGE_MAX_PIXELS) {
        skf__raise(SKF_ELIMIT, "loader_next", "a transform would make %lld x %lld pixels, and the limit is %d",
                   (long long)width, (long long)height, SKF__IMAGE_MAX_PIXELS);
        return NULL;
    }
    skf__scratch *frames = picture->workspace->frames;
    return skf__scratch_get(&frames[picture->pixels && picture->pixels == frames[0].data],
                            (size_t)(height * width) * (size_t)picture->channels * element_bytes);
}

bool skf__picture_open(skf__picture *picture, skf__picture_workspace *workspace, const char *path)
{
    *picture = (skf__picture){.workspace = workspace, .channels = 3};
    if (!skf__image_open(&workspace->reader, path, "loader_next"))
        return false;
    start(picture, NULL, true, workspace->reader.height, workspace->reader.width);
    return true;
}

bool skf__picture_wrap(skf__picture *picture, skf__picture_workspace *workspace, const void *sample,
                       const skf_field *field)
{
    const int32_t rank = field->shape.rank, channels = rank == 3 ? (int32_t)field->shape.dim[0] : 1;
    const int64_t height = field->shape.dim[rank - 2], width = field->shape.dim[rank - 1], area = height * width;
    const bool is_u8 = field->dtype == SKF_U8;
    *picture = (skf__picture){.workspace = workspace, .channels = channels};
    if (channels > 1 || (!is_u8 && field->dtype != SKF_F32)) {
        void *frame = spare_frame(picture, height, width, is_u8 ? 1 : sizeof(float));
        if (!frame)
            return false;
        for (int64_t c = 0; c < channels; c++)
            for (int64_t i = 0; i < area; i++)
                if (is_u8)
                    ((uint8_t *)frame)[i * channels + c] = ((const uint8_t *)sample)[c * area + i];
                else
                    ((float *)frame)[i * channels + c] =
                        field->dtype == SKF_F32 ? ((const float *)sample)[c * area + i]
                                                : (float)skf__load_double(sample, field->dtype, c * area + i);
        sample = frame;
    }
    start(picture, sample, is_u8, (int32_t)height, (int32_t)width);
    return true;
}

float *skf__picture_edit(skf__picture *picture)
{
    float *frame = spare_frame(picture, picture->window.height, picture->window.width, sizeof(float));
    if (!frame || !SKF__BEST(picture_render)(picture, frame))
        return NULL;
    start(picture, frame, false, picture->window.height, picture->window.width);
    return frame;
}

static void record(const skf__picture *picture, skf__move_kind kind, skf__box box)
{
    if (picture->moves)
        picture->moves->list[picture->moves->count++] =
            (skf__move){kind, picture->window.height, picture->window.width, box};
}

void skf__picture_flip(skf__picture *picture, bool vertical)
{
    record(picture, vertical ? SKF__FLIP_Y : SKF__FLIP_X, picture->window);
    *(vertical ? &picture->flip_y : &picture->flip_x) ^= true;
}

bool skf__picture_resize(skf__picture *picture, int64_t height, int64_t width, bool bicubic)
{
    if (height == picture->window.height && width == picture->window.width)
        return true;
    if (height > SKF__IMAGE_MAX_PIXELS || width > SKF__IMAGE_MAX_PIXELS)
        return skf__fail(SKF_ELIMIT, "loader_next", "resizing would make %lld x %lld pixels", (long long)width,
                         (long long)height);
    record(picture, SKF__RESIZE, (skf__box){0, 0, (int32_t)width, (int32_t)height});
    const bool scaled = picture->scaled_width != picture->clip.width || picture->scaled_height != picture->clip.height;
    if (scaled && !skf__picture_edit(picture))
        return false;
    picture->clip = (skf__box){picture->clip.left + picture->window.left, picture->clip.top + picture->window.top,
                               picture->window.width, picture->window.height};
    picture->scaled_width = (int32_t)width;
    picture->scaled_height = (int32_t)height;
    picture->window = (skf__box){0, 0, (int32_t)width, (int32_t)height};
    picture->bicubic = bicubic;
    return true;
}

int64_t skf__fold(int64_t position, int64_t length, bool reflect)
{
    if (position >= 0 && position < length)
        return position;
    if (!reflect)
        return -1;
    const int64_t period = skf__max(2 * (length - 1), 1), phase = (position % period + period) % period;
    return phase < length ? phase : period - phase;
}

static bool crop_with_padding(skf__picture *picture, skf__box box, bool reflect)
{
    const float *pixels = skf__picture_edit(picture);
    float *frame = pixels ? spare_frame(picture, box.height, box.width, sizeof(float)) : NULL;
    if (!frame)
        return false;
    const int64_t channels = picture->channels, width = picture->window.width;
    for (int64_t y = 0; y < box.height; y++) {
        const int64_t row = skf__fold(box.top + y, picture->window.height, reflect);
        for (int64_t x = 0, run; x < box.width; x += run) {
            const int64_t column = skf__fold(box.left + x, width, reflect);
            run = column >= 0 && column == box.left + x ? skf__min(width - column, box.width - x) : 1;
            float *out = frame + (y * box.width + x) * channels;
            if (row < 0 || column < 0)
                memset(out, 0, (size_t)(run * channels) * sizeof(float));
            else
                memcpy(out, pixels + (row * width + column) * channels, (size_t)(run * channels) * sizeof(float));
        }
    }
    start(picture, frame, false, box.height, box.width);
    return true;
}

bool skf__picture_crop(skf__picture *picture, skf__box box, bool reflect)
{
    record(picture, reflect ? SKF__CROP_MIRRORED : SKF__CROP, box);
    const skf__box old = picture->window;
    const int32_t right = old.width - box.left - box.width, bottom = old.height - box.top - box.height;
    if (box.left < 0 || box.top < 0 || right < 0 || bottom < 0)
        return crop_with_padding(picture, box, reflect);
    picture->window = (skf__box){old.left + (picture->flip_x ? right : box.left),
                                 old.top + (picture->flip_y ? bottom : box.top), box.width, box.height};
    return true;
}
