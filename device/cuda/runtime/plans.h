/* The caches of library plans, in memory and on disk. Nothing here calls CUDA or raises an error. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_PLANS_H
#define SKF_DEVICE_CUDA_RUNTIME_PLANS_H

#include "device/kernels/conv.h"

enum { SKF__KEY_WORDS = 40, SKF__MAX_PLANS = 1024, SKF__MAX_KNOBS = 31, SKF__MAX_SAVED_PLANS = 4096 };

/* Everything that a plan depends on, in any order that is fixed for its kind. Unused words are zero. */
typedef struct {
    int64_t word[SKF__KEY_WORDS];
} skf__plan_key;
enum { SKF__KEY_CONV = 1, SKF__KEY_MATMUL, SKF__KEY_ATTENTION, SKF__KEY_ROUTE }; /* word 0 */

/* `alignments` are those of x, w, y and the bias, in bytes. The last word is left for the caller. */
skf__plan_key skf__conv_key(const skf__conv_args *args, const int64_t alignments[4], int64_t workspace_limit);

typedef struct {
    skf__plan_key key;
    void *plan;                  /* NULL: the library has none for this key */
    void (*destroy)(void *plan); /* or NULL */
    uint64_t last_use;
    bool pinned; /* a graph may hold its kernels */
} skf__plan_entry;

/* All zeros is empty. */
typedef struct {
    int32_t count;
    uint64_t clock;
    uint64_t hashes[SKF__MAX_PLANS];
    skf__plan_entry entries[SKF__MAX_PLANS];
} skf__plan_cache;

skf__plan_entry *skf__plans_find(skf__plan_cache *cache, const skf__plan_key *key);
/* A new entry with no plan. In a full cache it takes the place of the unpinned one that was used longest ago, whose
 * plan it destroys. NULL if all are pinned. */
skf__plan_entry *skf__plans_add(skf__plan_cache *cache, const skf__plan_key *key);
void skf__plans_unpin(skf__plan_cache *cache);

/* What it takes to build a cuDNN plan again. */
typedef struct {
    int32_t engine, knob_count;
    struct {
        int32_t type, value;
    } knobs[SKF__MAX_KNOBS];
} skf__engine_choice;

/* The file for one model of GPU and one version of cuDNN. False if there is no folder for it. */
bool skf__plan_file_path(char *path, size_t size, const char *model, int32_t processors, size_t version);
/* The last choice saved for this key. A damaged record counts as none. */
bool skf__plan_file_find(const char *path, const skf__plan_key *key, skf__engine_choice *choice);
/* Appends one, if it can. A file that is full or cut short starts afresh. */
void skf__plan_file_add(const char *path, const skf__plan_key *key, const skf__engine_choice *choice);

#endif
