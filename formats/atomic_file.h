/* Writing files so that a failure, a full disk or a kill at any moment leaves the old file whole. */
#ifndef SKF_FORMATS_ATOMIC_FILE_H
#define SKF_FORMATS_ATOMIC_FILE_H

#include "core/tensor.h"

#include <limits.h>

typedef struct {
    const char *path, *who; /* borrowed, for messages */
    int descriptor;
    bool direct;              /* a device or a pipe, which cannot be replaced */
    char target[PATH_MAX];    /* `path`, with symbolic links followed */
    char temporary[PATH_MAX]; /* "" while the new file has no name */
} skf__atomic_file;

/* Starts a new file beside `path`. Refuses while an error is pending. After success, call skf__atomic_close(). */
bool skf__atomic_open(skf__atomic_file *file, const char *path, const char *who);
/* Unbuffered. */
bool skf__atomic_write(skf__atomic_file *file, const void *data, size_t bytes);
/* Writes t's elements in logical order, from any device. */
bool skf__atomic_write_tensor(skf__atomic_file *file, const skf__tensor *t);
/* With `keep` and no error pending: syncs the file, renames it over the old one and syncs the folder. Otherwise
 * discards it and returns false. */
bool skf__atomic_close(skf__atomic_file *file, bool keep);
/* The same for a file that refers to another: a failure replaces neither. A kill between the renames can part them. */
bool skf__atomic_close_pair(skf__atomic_file *file, skf__atomic_file *companion, bool keep);

/* All of the above for bytes in memory. */
bool skf__write_file(const char *path, const void *data, size_t bytes, const char *who);
/* Writes every byte to an open file, such as a log, or raises SKF_EIO. */
bool skf__write_all(int descriptor, const void *data, size_t bytes, const char *path, const char *who);

#endif
