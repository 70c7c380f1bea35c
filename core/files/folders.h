/* Folders, and logs that grow by whole records. */
#ifndef SKF_CORE_FILES_FOLDERS_H
#define SKF_CORE_FILES_FOLDERS_H

#include "core/error.h"

#include <limits.h>

/* Formats into PATH_MAX bytes, or raises SKF_ELIMIT. */
bool skf__format_path(char *path, const char *who, const char *format, ...) SKF__PRINTF(3);
/* Makes a folder and those above it. */
bool skf__make_folders(const char *folder, const char *who);

typedef struct {
    int descriptor; /* negative while closed */
    char path[PATH_MAX];
} skf__log_file;

/* Opens `path` for appending, and makes it if need be. */
bool skf__log_file_open(skf__log_file *file, const char *who);
/* Adds all of the bytes or none. Refuses while an error is pending. */
bool skf__log_file_append(const skf__log_file *file, const void *data, size_t bytes, const char *who);
void skf__log_file_close(skf__log_file *file);

#endif
