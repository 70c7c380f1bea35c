/* Growing hash tables off the hot path: uthash, on skiff's allocator. */
#ifndef SKF_CORE_TABLE_H
#define SKF_CORE_TABLE_H

#include "core/memory.h"

#define HASH_NONFATAL_OOM 1
#define uthash_malloc(bytes) skf__try_malloc(bytes)
#define uthash_free(block, bytes) skf__free(block)
#include <uthash.h>

/* Whether there was memory for an item's HASH_ADD. If not, the table is as it was, and no error is raised. */
#define SKF__WAS_ADDED(item) ((item)->hh.tbl != NULL)

#endif
