/* Finding image files in folders, and what the datasets of such files share. */
#ifndef SKF_DATA_IMAGE_FILES_H
#define SKF_DATA_IMAGE_FILES_H

#include "data/dataset.h"

#include <limits.h>
#include <sys/stat.h>

enum { SKF__MAX_FOLDER_DEPTH = 64 };

typedef struct {
    char **items;
    size_t count, capacity;
} skf__string_list;

bool skf__strings_append(skf__string_list *list, const char *text);
void skf__strings_free(skf__string_list *list);

/* Zeroed at first but for `who`. */
typedef struct {
    const char *who;
    char path[PATH_MAX];                      /* of the folder or file at hand */
    struct stat above[SKF__MAX_FOLDER_DEPTH]; /* the folders that lead to it */
    int64_t unread;                           /* images in other formats */
    char first_unread[PATH_MAX];
} skf__walk;

/* Lists w->path, sorted and without clutter. A link back to a folder above it lists as empty. */
bool skf__walk_list(skf__walk *w, int depth, skf__string_list *folders, skf__string_list *files);
/* Makes w->path the entry `name` of the folder that its first `length` bytes spell. */
bool skf__walk_enter(skf__walk *w, size_t length, const char *name);
/* Appends the paths of the images in w->path and below it. */
bool skf__walk_images(skf__walk *w, int depth, skf__string_list *paths);
void skf__walk_warn_of_unread(const skf__walk *w);

/* Makes these files the source's x. It keeps the list's array, and does not own it. */
bool skf__source_set_images(skf__source *source, const skf__string_list *paths, const char *who);

#endif
