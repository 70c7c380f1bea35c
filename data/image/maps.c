/* Repeats a picture's moves on the maps that belong to it. */
#include "data/image/maps.h"

#include "core/dtype.h"
#include "core/shape.h"

skf__map_shape skf__map_shape_of(const skf_field *field, const skf_field *x)
{
    const skf_dims *shape = &field->shape;
    if (x->shape.rank < 2 || shape->rank < 2)
        return (skf__map_shape){0};
    const int64_t height = x->shape.dim[x->shape.rank - 2], width = x->shape.dim[x->shape.rank - 1];
    for (int32_t axis = shape->rank - 2; axis >= (shape->rank == 3 ? 0 : shape->rank - 2); axis--)
        if (shape->dim[axis] == height && shape->dim[axis + 1] == width && skf__product(shape, 0, shape->rank) > 0)
            return (skf__map_shape){axis, skf__product(shape, 0, axis), height, width,
                                    skf__product(shape, axis + 2, shape->rank)};
    return (skf__map_shape){0};
}

/* Where a row or a column of the result was before the moves, or -1 if it is padding. */
static int64_t trace_back(const skf__moves *moves, bool vertical, int64_t position)
{
    for (int32_t i = moves->count - 1; i >= 0 && position >= 0; i--) {
        const skf__move *move = &moves->list[i];
        const int64_t before = vertical ? move->old_height : move->old_width;
        const int64_t after = vertical ? move->box.height : move->box.width;
        if (move->kind == SKF__RESIZE)
            position = (2 * position + 1) * before / (2 * after);
        else if (move->kind == SKF__CROP || move->kind == SKF__CROP_MIRRORED)
            position =
                skf__fold(position + (vertical ? move->box.top : move->box.left), before, move->kind != SKF__CROP);
        else if (vertical == (move->kind == SKF__FLIP_Y))
            position = before - 1 - position;
    }
    return position;
}

static inline void copy_cells(char *out, const char *row, const int32_t *columns, int64_t width, size_t bytes)
{
    for (int64_t x = 0; x < width; x++)
        memcpy(out + (size_t)x * bytes, row + (size_t)skf__max(columns[x], 0) * bytes, bytes);
}

static bool take_nearest(skf__picture_workspace *workspace, const skf__moves *moves, const skf__map_shape *shape,
                         skf_dtype dtype, double padding, const char *in, char *out)
{
    const skf__box size = moves->list[moves->count - 1].box;
    const size_t cell = (size_t)shape->depth * skf__dtype_size(dtype);
    int32_t *columns = skf__scratch_get(&workspace->rows, (size_t)size.width * sizeof *columns);
    if (!columns)
        return false;
    for (int64_t x = 0; x < size.width; x++)
        columns[x] = (int32_t)trace_back(moves, false, x);
    for (int64_t plane = 0; plane < shape->planes; plane++) {
        for (int64_t y = 0; y < size.height; y++, out += (size_t)size.width * cell) {
            const int64_t from = trace_back(moves, true, y);
            const char *row = in + (size_t)((plane * shape->height + skf__max(from, 0)) * shape->width) * cell;
            /* A size that the compiler knows makes a copy one instruction. */
            if (cell == 1)
                copy_cells(out, row, columns, size.width, 1);
            else if (cell == 4)
                copy_cells(out, row, columns, size.width, 4);
            else if (cell == 8)
                copy_cells(out, row, columns, size.width, 8);
            else
                copy_cells(out, row, columns, size.width, cell);
            for (int64_t x = 0; x < size.width; x++)
                for (int64_t k = 0; (from < 0 || columns[x] < 0) && k < shape->depth; k++)
                    skf__store_double(out, dtype, x * shape->depth + k, padding);
        }
    }
    return true;
}

static bool repeat(skf__picture *picture, const skf__moves *moves)
{
    bool ok = true;
    for (const skf__move *move = moves->list; ok && move < moves->list + moves->count; move++)
        if (move->kind == SKF__RESIZE)
            ok = skf__picture_resize(picture, move->box.height, move->box.width, false);
        else if (move->kind == SKF__CROP || move->kind == SKF__CROP_MIRRORED)
            ok = skf__picture_crop(picture, move->box, move->kind != SKF__CROP);
        else
            skf__picture_flip(picture, move->kind == SKF__FLIP_Y);
    return ok;
}

/* Never bicubic, which would take a target out of its range. Each layer of the map is a grey picture. */
static bool interpolate(skf__picture_workspace *workspace, const skf__moves *moves, const skf__map_shape *shape,
                        skf_dtype dtype, const void *in, void *out)
{
    const skf__box size = moves->list[moves->count - 1].box;
    const int64_t old_area = shape->height * shape->width, area = (int64_t)size.height * size.width;
    float *before = skf__scratch_get(&workspace->layer, (size_t)(old_area + area) * sizeof(float));
    if (!before)
        return false;
    float *after = before + old_area;
    const skf_field grey = {SKF_DIMS(shape->height, shape->width), SKF_F32};
    for (int64_t layer = 0; layer < shape->planes * shape->depth; layer++) {
        const int64_t plane = layer / shape->depth, k = layer % shape->depth;
        for (int64_t i = 0; i < old_area; i++) {
            const int64_t at = (plane * old_area + i) * shape->depth + k;
            before[i] = dtype == SKF_F32 ? ((const float *)in)[at] : (float)skf__load_double(in, dtype, at);
        }
        skf__picture picture;
        if (!skf__picture_wrap(&picture, workspace, before, &grey) || !repeat(&picture, moves) ||
            !SKF__BEST(picture_render)(&picture, after))
            return false;
        for (int64_t i = 0; i < area; i++) {
            const int64_t at = (plane * area + i) * shape->depth + k;
            if (dtype == SKF_F32)
                ((float *)out)[at] = after[i];
            else
                skf__store_double(out, dtype, at, after[i]);
        }
    }
    return true;
}

bool skf__move_map(skf__picture_workspace *workspace, const skf__moves *moves, const skf__map_shape *shape,
                   skf_dtype dtype, double padding, const void *in, void *out)
{
    for (int32_t i = 0; skf__is_float(dtype) && i < moves->count; i++)
        if (moves->list[i].kind == SKF__RESIZE)
            return interpolate(workspace, moves, shape, dtype, in, out);
    return take_nearest(workspace, moves, shape, dtype, padding, in, out);
}
