/* The dataset of a folder of images and a folder of their masks, which are paired by name. */
#include "core/blame.h"
#include "core/files/folders.h"
#include "core/memory.h"
#include "data/image/files.h"
#include "formats/by_name.h"

#include <stdlib.h>

static const char who[] = "dataset_masks";

typedef struct {
    skf__source base;
    skf__string_list images, masks;
} pair_source;

typedef struct {
    char *key; /* the path below the folder, without its suffix and extension */
    const char *path;
    bool is_used;
} keyed_file;

/* One of the two folders. */
typedef struct {
    const char *root, *suffix;
    skf__string_list paths;
    keyed_file *files; /* sorted by key */
    size_t count;
} side;

static void release_pairs(skf__source *base)
{
    skf__strings_free(&((pair_source *)base)->images);
    skf__strings_free(&((pair_source *)base)->masks);
}

static bool read_nothing(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)base, (void)index, (void)seed, (void)fields;
    return true;
}

static size_t stem_length(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? (size_t)(dot - path) : strlen(path);
}

static bool has_suffix(const char *path, const char *suffix)
{
    const size_t stem = stem_length(path), length = strlen(suffix);
    return stem >= length && memcmp(path + stem - length, suffix, length) == 0;
}

/* Where both kinds lie in one folder, a name is of the kind with the longer suffix that fits it. */
static bool list_side(side *own, const side *other)
{
    skf__walk w = {.who = who};
    if (!skf__format_path(w.path, who, "%s", own->root) || !skf__walk_images(&w, 0, &own->paths) ||
        !(own->files = skf__calloc(own->paths.count + 1, sizeof *own->files)))
        return false;
    skf__walk_warn_of_unread(&w);
    for (size_t i = 0; i < own->paths.count; i++) {
        const char *path = own->paths.items[i], *below = path + strlen(own->root);
        below += *below == '/';
        if (!has_suffix(below, own->suffix) ||
            (strlen(other->suffix) > strlen(own->suffix) && has_suffix(below, other->suffix)))
            continue;
        char *key = skf__strdup(below);
        if (!key)
            return false;
        key[stem_length(key) - strlen(own->suffix)] = '\0';
        own->files[own->count++] = (keyed_file){key, path, false};
    }
    const char *repeated = skf__sort_by_name(own->files, own->count, sizeof *own->files);
    if (repeated)
        return skf__fail(SKF_EFORMAT, who, "%s has two files called %s%s, which differ only in their extensions",
                         own->root, repeated, own->suffix);
    return own->count > 0 || skf__fail(SKF_EFORMAT, who, "%s has no images%s%s", own->root,
                                       *own->suffix ? " whose names end in " : "", own->suffix);
}

static void free_side(side *s)
{
    for (size_t i = 0; i < s->count; i++)
        skf__free(s->files[i].key);
    skf__free(s->files);
    skf__strings_free(&s->paths);
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const keyed_file *)a)->key, ((const keyed_file *)b)->key);
}

static void warn_of_unused(const side *masks, size_t used)
{
    const keyed_file *first = masks->files;
    if (used == masks->count)
        return;
    while (first->is_used)
        first++;
    skf__warn(who, "left out %zu masks that have no image, such as %s", masks->count - used, first->path);
}

static bool pair(pair_source *source, const side *images, side *masks, bool skip_unpaired)
{
    const keyed_file *unpaired = NULL;
    for (const keyed_file *image = images->files; image < images->files + images->count; image++) {
        keyed_file *mask = bsearch(image, masks->files, masks->count, sizeof *mask, by_key);
        unpaired = unpaired || mask ? unpaired : image;
        if (!mask)
            continue;
        if (strcmp(image->path, mask->path) == 0)
            return skf__fail(SKF_EINVAL, who, "%s would be its own mask; give another folder, or a mask_suffix",
                             image->path);
        mask->is_used = true;
        if (!skf__strings_append(&source->images, image->path) || !skf__strings_append(&source->masks, mask->path))
            return false;
    }
    const size_t paired = source->images.count;
    if (unpaired && paired == 0)
        return skf__fail(SKF_EFORMAT, who,
                         "no image has a mask of its name: they are called like %s and %s; image_suffix and "
                         "mask_suffix say how the names differ",
                         unpaired->path, masks->files[0].path);
    if (unpaired && !skip_unpaired)
        return skf__fail(SKF_EFORMAT, who,
                         "%zu of %zu images have no mask in %s, such as %s; skip_unpaired leaves them out",
                         images->count - paired, images->count, masks->root, unpaired->path);
    warn_of_unused(masks, paired);
    return true;
}

skf_dataset *skf_dataset_masks_with(const char *images, const char *masks, const skf_dataset_masks_options *options)
{
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__given(images, who, "the folder of images") ||
        !skf__given(masks, who, "the folder of masks"))
        return NULL;
    skf_dataset *dataset = skf__dataset_new(sizeof(pair_source), release_pairs);
    if (!dataset)
        return NULL;
    pair_source *source = (pair_source *)dataset->source;
    side image_side = {images, .suffix = options->image_suffix ? options->image_suffix : ""};
    side mask_side = {masks, .suffix = options->mask_suffix ? options->mask_suffix : ""};
    const bool ok = list_side(&image_side, &mask_side) && list_side(&mask_side, &image_side) &&
                    pair(source, &image_side, &mask_side, options->skip_unpaired) &&
                    skf__source_set_images(&source->base, &source->images, who) &&
                    skf__source_set_classes(&source->base, NULL, options->binary ? 2 : 0);
    free_side(&image_side);
    free_side(&mask_side);
    const skf_dims *x = &source->base.fields[0].shape;
    source->base.fields[1] = (skf_field){SKF_DIMS(x->dim[1], x->dim[2]), SKF_I64};
    source->base.masks = (skf__mask_files){source->masks.items, options->binary};
    source->base.read = read_nothing;
    return skf__dataset_finish(dataset, ok);
}
