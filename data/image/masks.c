/* Reads an image's mask, and repeats the image's moves on it. */
#include "data/image/masks.h"

#include "data/image/maps.h"

bool skf__load_mask(skf__picture_workspace *workspace, const skf__moves *moves, const skf__mask_files *masks,
                    int64_t index, double padding, int64_t *out)
{
    skf__image_reader *reader = &workspace->reader;
    const char *image = reader->path, *path = masks->paths[index], *who = reader->who;
    const int32_t height = reader->height, width = reader->width;
    int32_t *labels = skf__image_read_labels(reader, path, who);
    if (!labels)
        return false;
    if (reader->height != height || reader->width != width)
        return skf__fail(SKF_EFORMAT, who, "the mask %s has %d x %d pixels, but its image %s has %d x %d%s", path,
                         reader->width, reader->height, image, width, height,
                         reader->height == width && reader->width == height ? "; their EXIF orientations may differ"
                                                                            : "");
    for (int64_t i = 0; masks->binary && i < (int64_t)height * width; i++)
        labels[i] = labels[i] != 0;
    const skf__box size = moves->list[moves->count - 1].box;
    const int64_t area = (int64_t)size.height * size.width;
    int32_t *moved = skf__scratch_get(&workspace->layer, (size_t)area * sizeof *moved);
    if (!moved ||
        !skf__move_map(workspace, moves, &(skf__map_shape){0, 1, height, width, 1}, SKF_I32, padding, labels, moved))
        return false;
    for (int64_t i = 0; i < area; i++)
        out[i] = moved[i];
    return true;
}
