/* Writing files so that a failure, a full disk or a kill at any moment leaves the old file whole. */
#ifndef SKF_CORE_FILES_ATOMIC_FILE_H
#define SKF_CORE_FILES_ATOMIC_FILE_H

#include "core/error.h"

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
/* With `keep` and no error pending: syncs the file, renames it over the old one and syncs the folder. Otherwise
 * discards it and returns false. */
bool skf__atomic_close(skf__atomic_file *file, bool keep);

/* A file, and a companion that it refers to by name. */
typedef struct {
    skf__atomic_file file, companion;
} skf__atomic_pair;

/* Whether an open pair's companion will replace one that the old file may refer to. */
bool skf__atomic_needs_bridge(const skf__atomic_pair *pair);
/* skf__atomic_close() for a pair. No rename replaces two files, so `bridge`, if one is needed, stands in meanwhile: it
 * is the same pair, but for an unused name of its companion. A failure leaves the old pair, and a kill leaves the old
 * pair, the bridge or the new pair. */
bool skf__atomic_close_pairs(skf__atomic_pair *pair, skf__atomic_pair *bridge, bool keep);

/* All of the above for bytes in memory. */
bool skf__write_file(const char *path, const void *data, size_t bytes, const char *who);
/* Writes every byte to an open file, such as a log, or raises SKF_EIO. */
bool skf__write_all(int descriptor, const void *data, size_t bytes, const char *path, const char *who);
/* fsync(), which counts as done where the file system cannot sync at all. False sets errno, and raises nothing. */
bool skf__sync_file(int descriptor);

#endif
