/* The keys of library plans, and their cache on disk. Nothing here calls CUDA or raises an error. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_PLANS_H
#define SKF_DEVICE_CUDA_RUNTIME_PLANS_H

#include "core/cache.h"
#include "device/kernels/conv.h"

enum { SKF__MAX_KNOBS = 31, SKF__MAX_SAVED_PLANS = 4096 };

enum { SKF__KEY_CONV = 1, SKF__KEY_MATMUL, SKF__KEY_ATTENTION, SKF__KEY_ROUTE, SKF__KEY_PROGRAM }; /* a key's word 0 */

/* `alignments` are those of x, w, y and the bias, in bytes. The last word is left for the caller. */
skf__cache_key skf__conv_key(const skf__conv_args *args, const int64_t alignments[4], int64_t workspace_limit);

/* What it takes to build a cuDNN plan again. */
typedef struct {
    int32_t engine, knob_count;
    struct {
        int32_t type, value;
    } knobs[SKF__MAX_KNOBS];
} skf__engine_choice;

/* The path of `name` in the folder of saved plans. False if there is no such folder. */
bool skf__cache_path(char *path, size_t size, const char *name);
/* Makes the folders above a file, if it can. */
void skf__make_cache_folders(const char *path);

/* The file for one model of GPU and one version of cuDNN. False if there is no folder for it. */
bool skf__plan_file_path(char *path, size_t size, const char *model, int32_t processors, size_t version);
/* The last choice saved for this key. A damaged record counts as none. */
bool skf__plan_file_find(const char *path, const skf__cache_key *key, skf__engine_choice *choice);
/* Appends one, if it can. A file that is full or cut short starts afresh. */
void skf__plan_file_add(const char *path, const skf__cache_key *key, const skf__engine_choice *choice);

#endif
