/* Datasets of image files: a list of them, or a folder with a subfolder per class. */
#include "core/blame.h"
#include "core/memory.h"
#include "data/image/files.h"

#include <stdio.h>

typedef struct {
    skf__source base;
    skf__string_list paths;
    int64_t *labels;
    size_t label_capacity;
} image_source;

static bool read_label(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)seed;
    if (fields[1])
        *(int64_t *)fields[1] = ((const image_source *)base)->labels[index];
    return true;
}

static void release_images(skf__source *base)
{
    skf__strings_free(&((image_source *)base)->paths);
    skf__free(((image_source *)base)->labels);
}

static bool add_image(image_source *source, const char *path, int64_t label)
{
    if (!SKF__RESERVE(source->labels, source->label_capacity, source->paths.count + 1))
        return false;
    source->labels[source->paths.count] = label;
    return skf__strings_append(&source->paths, path);
}

static bool complete(image_source *source, bool labelled, const char *who)
{
    source->base.fields[1].dtype = labelled ? SKF_I64 : SKF_DEFAULT_DTYPE;
    source->base.read = read_label;
    return skf__source_set_images(&source->base, &source->paths, who);
}

skf_dataset *skf_dataset_images(const char *const *paths, const int64_t *labels, size_t count)
{
    const char *who = "dataset_images";
    SKF__BLAME(who);
    skf_dataset *dataset =
        count == 0 || skf__given(paths, who, "paths") ? skf__dataset_new(sizeof(image_source), release_images) : NULL;
    if (!dataset)
        return NULL;
    image_source *source = (image_source *)dataset->source;
    int64_t largest = -1;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = skf__given(paths[i], who, "one of the paths") && add_image(source, paths[i], labels ? labels[i] : 0);
        largest = labels ? skf__min(skf__max(largest, labels[i]), SKF__MAX_CLASSES) : -1;
    }
    return skf__dataset_finish(dataset, ok && skf__source_set_classes(&source->base, NULL, largest + 1) &&
                                            complete(source, labels != NULL, who));
}

static bool add_class(image_source *source, skf__walk *w, int64_t label)
{
    const size_t first = source->paths.count;
    if (!skf__walk_images(w, 1, &source->paths) ||
        !SKF__RESERVE(source->labels, source->label_capacity, source->paths.count))
        return false;
    for (size_t i = first; i < source->paths.count; i++)
        source->labels[i] = label;
    return true;
}

/* An empty class keeps its number, so that labels agree between folders with the same subfolders. */
static void warn_of_empty_classes(const image_source *source, const skf__string_list *classes, const char *root,
                                  const char *who)
{
    for (size_t label = 0, i = 0; label < classes->count; label++) {
        const size_t first = i;
        while (i < source->paths.count && source->labels[i] == (int64_t)label)
            i++;
        if (i == first)
            skf__warn(who, "class \"%s\" in %s has no images", classes->items[label], root);
    }
}

static bool add_classes(image_source *source, const char *root, const char *who)
{
    skf__walk w = {.who = who};
    skf__string_list classes = {0}, files = {0};
    snprintf(w.path, sizeof w.path, "%s", root);
    const size_t length = strlen(w.path);
    bool ok = skf__walk_list(&w, 0, &classes, &files);
    for (size_t i = 0; ok && i < classes.count; i++)
        ok = skf__walk_enter(&w, length, classes.items[i]) && add_class(source, &w, (int64_t)i);
    if (ok && source->paths.count == 0)
        ok = skf__fail(SKF_EFORMAT, who, "%s has no %s; the layout is ROOT/CLASS/IMAGE.jpg", root,
                       classes.count == 0 ? "subfolders" : "images in its subfolders");
    if (ok)
        warn_of_empty_classes(source, &classes, root, who);
    skf__walk_warn_of_unread(&w);
    ok = ok && skf__source_set_classes(&source->base, (const char *const *)classes.items, (int64_t)classes.count);
    skf__strings_free(&classes);
    skf__strings_free(&files);
    return ok;
}

skf_dataset *skf_dataset_folder(const char *root)
{
    const char *who = "dataset_folder";
    SKF__BLAME(who);
    skf_dataset *dataset =
        skf__given(root, who, "root") ? skf__dataset_new(sizeof(image_source), release_images) : NULL;
    if (!dataset)
        return NULL;
    image_source *source = (image_source *)dataset->source;
    return skf__dataset_finish(dataset, add_classes(source, root, who) && complete(source, true, who));
}
