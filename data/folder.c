/* Datasets of image files: a list of them, or a folder with a subfolder per class. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/thread.h"
#include "data/dataset.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { USUAL_SIDE = 224, LARGEST_KEPT_SIDE = 1024, PROBES = 64, MAX_DEPTH = 64 };

typedef struct {
    char **items;
    size_t count, capacity;
} string_list;

typedef struct {
    skf__source base;
    string_list paths;
    int64_t *labels;
    size_t label_capacity;
} image_source;

static bool append(string_list *list, const char *text)
{
    if (!SKF__RESERVE(list->items, list->capacity, list->count + 1) || !(list->items[list->count] = skf__strdup(text)))
        return false;
    list->count++;
    return true;
}

static void free_list(string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        skf__free(list->items[i]);
    skf__free(list->items);
}

static bool read_label(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)seed;
    if (fields[1])
        *(int64_t *)fields[1] = ((const image_source *)base)->labels[index];
    return true;
}

static void release_images(skf__source *base)
{
    free_list(&((image_source *)base)->paths);
    skf__free(((image_source *)base)->labels);
}

static bool add_image(image_source *source, const char *path, int64_t label)
{
    if (!SKF__RESERVE(source->labels, source->label_capacity, source->paths.count + 1))
        return false;
    source->labels[source->paths.count] = label;
    return append(&source->paths, path);
}

/* Opens a file only to learn its size: if it is broken, that is for the loader to report. */
static skf_status probe(skf__image_reader *reader, const char *path, const char *who)
{
    skf__thread *self = skf__self();
    const bool was_quiet = self->quiet, was_clean = self->error == SKF_OK;
    self->quiet = true;
    const skf_status status = skf__status(skf__image_open(reader, path, who));
    self->quiet = was_quiet;
    if (was_clean)
        skf_error_clear();
    return status;
}

/* Gives x the size that a spread of the images share, if they are small and do. */
static bool choose_size(image_source *source, const char *who)
{
    skf__image_reader reader = {0};
    const size_t count = source->paths.count, probes = count < PROBES ? count : PROBES;
    int32_t height = 0, width = 0;
    skf_status status = SKF_OK;
    bool shared = true;
    for (size_t i = 0; shared && status != SKF_ENOMEM && i < probes; i++) {
        status = probe(&reader, source->paths.items[i * count / probes], who);
        if (status != SKF_OK)
            continue;
        shared = skf__max(reader.height, reader.width) <= LARGEST_KEPT_SIDE &&
                 (height == 0 || (height == reader.height && width == reader.width));
        height = reader.height;
        width = reader.width;
    }
    skf__image_reader_free(&reader);
    if (!shared || height == 0)
        height = width = USUAL_SIDE;
    source->base.fields[0] = (skf_field){SKF_DIMS(3, height, width), SKF_U8};
    return status != SKF_ENOMEM || skf__fail(SKF_ENOMEM, who, "out of memory for reading an image");
}

static bool complete(image_source *source, bool labelled, const char *who)
{
    source->base.length = (int64_t)source->paths.count;
    source->base.image_paths = source->paths.items;
    source->base.fields[1].dtype = labelled ? SKF_I64 : SKF_DEFAULT_DTYPE;
    source->base.is_image = source->base.is_costly = true;
    source->base.read = read_label;
    return choose_size(source, who);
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

typedef struct {
    image_source *source;
    char path[PATH_MAX];          /* of the folder or file at hand */
    struct stat above[MAX_DEPTH]; /* the folders that lead to it */
    int64_t unread;               /* images in other formats */
    char first_unread[PATH_MAX];
} walk;

/* `extensions` is lower case, with a space after each. */
static bool has_extension(const char *name, const char *extensions)
{
    const char *dot = strrchr(name, '.');
    char wanted[8] = {0};
    const size_t length = dot ? strlen(dot) : sizeof wanted;
    if (length > sizeof wanted - 2)
        return false;
    for (size_t i = 0; i < length; i++)
        wanted[i] = (char)(dot[i] >= 'A' && dot[i] <= 'Z' ? dot[i] - 'A' + 'a' : dot[i]);
    wanted[length] = ' ';
    return strstr(extensions, wanted) != NULL;
}

/* What operating systems, archivers and file servers leave behind. */
static bool is_clutter(const char *name)
{
    static const char *const names[] = {
        "__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information", "__pycache__", "#recycle"};
    for (size_t i = 0; i < SKF__COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return name[0] == '.';
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool is_folder(DIR *folder, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

static bool cannot_list(const walk *w)
{
    return skf__fail(errno == ENOMEM ? SKF_ENOMEM : SKF_EIO, "dataset_folder", "cannot list %s: %m", w->path);
}

/* Lists w->path, sorted. A link back to a folder above it lists as empty. */
static bool list_folder(walk *w, int depth, string_list *folders, string_list *files)
{
    if (depth == MAX_DEPTH)
        return skf__fail(SKF_ELIMIT, "dataset_folder", "%s is deeper than the limit of %d folders", w->path, MAX_DEPTH);
    if (stat(w->path, &w->above[depth]) != 0)
        return cannot_list(w);
    for (int i = 0; i < depth; i++)
        if (w->above[i].st_dev == w->above[depth].st_dev && w->above[i].st_ino == w->above[depth].st_ino)
            return true;
    DIR *folder = opendir(w->path);
    if (!folder)
        return cannot_list(w);
    bool ok = true;
    while (ok) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            ok = errno == 0 || cannot_list(w);
            break;
        }
        ok = is_clutter(entry->d_name) || append(is_folder(folder, entry) ? folders : files, entry->d_name);
    }
    closedir(folder);
    if (folders->count > 0)
        qsort(folders->items, folders->count, sizeof(char *), by_text);
    if (files->count > 0)
        qsort(files->items, files->count, sizeof(char *), by_text);
    return ok;
}

/* Makes w->path the entry `name` of the folder that its first `length` bytes spell. */
static bool enter(walk *w, size_t length, const char *name)
{
    const char *separator = w->path[length - 1] == '/' ? "" : "/";
    return (size_t)snprintf(w->path + length, PATH_MAX - length, "%s%s", separator, name) < PATH_MAX - length ||
           skf__fail(SKF_ELIMIT, "dataset_folder", "a path is longer than %d bytes: %.200s...", PATH_MAX, w->path);
}

static bool add_class(walk *w, int depth, int64_t label)
{
    string_list folders = {0}, files = {0};
    const size_t length = strlen(w->path);
    bool ok = list_folder(w, depth, &folders, &files);
    for (size_t i = 0; ok && i < files.count; i++) {
        ok = enter(w, length, files.items[i]);
        if (ok && has_extension(files.items[i], ".jpg .jpeg .jpe .jfif .png "))
            ok = add_image(w->source, w->path, label);
        else if (has_extension(files.items[i], ".webp .bmp .gif .tif .tiff .heic .heif .avif .ppm .pgm .jxl ") &&
                 w->unread++ == 0)
            memcpy(w->first_unread, w->path, PATH_MAX);
    }
    for (size_t i = 0; ok && i < folders.count; i++)
        ok = enter(w, length, folders.items[i]) && add_class(w, depth + 1, label);
    w->path[length] = '\0';
    free_list(&folders);
    free_list(&files);
    return ok;
}

/* An empty class keeps its number, so that labels agree between folders with the same subfolders. */
static void warn_of_omissions(const walk *w, const string_list *classes, const char *root, const char *who)
{
    const image_source *source = w->source;
    for (size_t label = 0, i = 0; label < classes->count; label++) {
        const size_t first = i;
        while (i < source->paths.count && source->labels[i] == (int64_t)label)
            i++;
        if (i == first)
            skf__warn(who, "class \"%s\" in %s has no images", classes->items[label], root);
    }
    if (w->unread > 0)
        skf__warn(who, "left out %lld images that are not JPEG or PNG, such as %s", (long long)w->unread,
                  w->first_unread);
}

static bool add_classes(image_source *source, const char *root, const char *who)
{
    walk w = {.source = source};
    string_list classes = {0}, files = {0};
    snprintf(w.path, sizeof w.path, "%s", root);
    const size_t length = strlen(w.path);
    bool ok = list_folder(&w, 0, &classes, &files);
    for (size_t i = 0; ok && i < classes.count; i++)
        ok = enter(&w, length, classes.items[i]) && add_class(&w, 1, (int64_t)i);
    if (ok && source->paths.count == 0)
        ok = skf__fail(SKF_EFORMAT, who, "%s has no %s; the layout is ROOT/CLASS/IMAGE.jpg", root,
                       classes.count == 0 ? "subfolders" : "JPEG or PNG files in its subfolders");
    if (ok)
        warn_of_omissions(&w, &classes, root, who);
    ok = ok && skf__source_set_classes(&source->base, (const char *const *)classes.items, (int64_t)classes.count);
    free_list(&classes);
    free_list(&files);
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
