/* Walks folders for images, and chooses the size at which a dataset of files delivers them. */
#include "data/image/files.h"

#include "core/memory.h"
#include "core/thread.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { USUAL_SIDE = 224, LARGEST_KEPT_SIDE = 1024, PROBES = 64 };

bool skf__strings_append(skf__string_list *list, const char *text)
{
    if (!SKF__RESERVE(list->items, list->capacity, list->count + 1) || !(list->items[list->count] = skf__strdup(text)))
        return false;
    list->count++;
    return true;
}

void skf__strings_free(skf__string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        skf__free(list->items[i]);
    skf__free(list->items);
}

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

static bool cannot_list(const skf__walk *w)
{
    return skf__fail(errno == ENOMEM ? SKF_ENOMEM : SKF_EIO, w->who, "cannot list %s: %m", w->path);
}

bool skf__walk_list(skf__walk *w, int depth, skf__string_list *folders, skf__string_list *files)
{
    if (depth == SKF__MAX_FOLDER_DEPTH)
        return skf__fail(SKF_ELIMIT, w->who, "%s is deeper than the limit of %d folders", w->path,
                         SKF__MAX_FOLDER_DEPTH);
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
        ok =
            is_clutter(entry->d_name) || skf__strings_append(is_folder(folder, entry) ? folders : files, entry->d_name);
    }
    closedir(folder);
    if (folders->count > 0)
        qsort(folders->items, folders->count, sizeof(char *), by_text);
    if (files->count > 0)
        qsort(files->items, files->count, sizeof(char *), by_text);
    return ok;
}

bool skf__walk_enter(skf__walk *w, size_t length, const char *name)
{
    const char *separator = w->path[length - 1] == '/' ? "" : "/";
    return (size_t)snprintf(w->path + length, PATH_MAX - length, "%s%s", separator, name) < PATH_MAX - length ||
           skf__fail(SKF_ELIMIT, w->who, "a path is longer than %d bytes: %.200s...", PATH_MAX, w->path);
}

/* Only a name without an extension is worth a look inside, and a failing disk is left for the loader to report. */
static bool is_image(const char *path, const char *name)
{
    if (strchr(name, '.'))
        return has_extension(name, ".jpg .jpeg .jpe .jfif .png .webp .bmp .dib .gif .tif .tiff .pbm .pgm .ppm .pnm ");
    uint8_t magic[SKF__IMAGE_MAGIC_BYTES] = {0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block */
    if (descriptor < 0)
        return errno == EIO;
    const bool has_failed = pread(descriptor, magic, sizeof magic, 0) < 0 && errno == EIO;
    close(descriptor);
    return has_failed || skf__image_format_of(magic);
}

bool skf__walk_images(skf__walk *w, int depth, skf__string_list *paths)
{
    skf__string_list folders = {0}, files = {0};
    const size_t length = strlen(w->path);
    bool ok = skf__walk_list(w, depth, &folders, &files);
    for (size_t i = 0; ok && i < files.count; i++) {
        ok = skf__walk_enter(w, length, files.items[i]);
        if (ok && is_image(w->path, files.items[i]))
            ok = skf__strings_append(paths, w->path);
        else if (has_extension(files.items[i], ".heic .heif .avif .jxl .jp2 ") && w->unread++ == 0)
            memcpy(w->first_unread, w->path, PATH_MAX);
    }
    for (size_t i = 0; ok && i < folders.count; i++)
        ok = skf__walk_enter(w, length, folders.items[i]) && skf__walk_images(w, depth + 1, paths);
    w->path[length] = '\0';
    skf__strings_free(&folders);
    skf__strings_free(&files);
    return ok;
}

void skf__walk_warn_of_unread(const skf__walk *w)
{
    if (w->unread > 0)
        skf__warn(w->who, "left out %lld images in formats that skiff does not read, such as %s", (long long)w->unread,
                  w->first_unread);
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
static bool choose_size(skf__source *source, const char *who)
{
    skf__image_reader reader = {0};
    const size_t count = (size_t)source->length, probes = count < PROBES ? count : PROBES;
    int32_t height = 0, width = 0;
    skf_status status = SKF_OK;
    bool shared = true;
    for (size_t i = 0; shared && status != SKF_ENOMEM && i < probes; i++) {
        status = probe(&reader, source->image_paths[i * count / probes], who);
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
    source->fields[0] = (skf_field){SKF_DIMS(3, height, width), SKF_U8};
    return status != SKF_ENOMEM || skf__fail(SKF_ENOMEM, who, "out of memory for reading an image");
}

bool skf__source_set_images(skf__source *source, const skf__string_list *paths, const char *who)
{
    source->length = (int64_t)paths->count;
    source->image_paths = paths->items;
    source->is_image = source->is_costly = true;
    return choose_size(source, who);
}
