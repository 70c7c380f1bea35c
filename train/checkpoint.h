/* What saving and loading share: the file's names, and a load that is staged in full before anything is written. */
#ifndef SKF_TRAIN_CHECKPOINT_H
#define SKF_TRAIN_CHECKPOINT_H

#include "formats/safetensors.h"
#include "nn/module.h"
#include "skiff/checkpoint.h"
#include "train/ema.h"
#include "train/optimizer.h"

enum { SKF__CHECKPOINT_VERSION = 1, SKF__MAX_SAVED_OPTIMIZERS = 64, SKF__SCHEDULE_NUMBERS = 7 };
#define SKF__VERSION_KEY "skiff.version"
/* Starts the name of every tensor that is not the module's. */
#define SKF__STATE_PREFIX "skiff/"

/* The options of one call, checked, with `optimizer` and `optimizers` in one list. */
typedef struct {
    skf_checkpoint_options options;
    skf_optimizer *optimizers[SKF__MAX_SAVED_OPTIMIZERS];
    size_t optimizer_count;
    skf__tensor_list model;
    const char *path, *who;
} skf__checkpoint;

/* Refuses while an error is pending. After success, free `model`. */
bool skf__checkpoint_begin(skf__checkpoint *checkpoint, const char *path, skf_module *m,
                           const skf_checkpoint_options *options, const char *who);
bool skf__checkpoint_has_random(const skf__checkpoint *checkpoint);
bool skf__is_state_name(const char *name);
/* Whether a parameter is saved as part of the module, and not with its optimizer. */
bool skf__in_model(const skf__checkpoint *checkpoint, const skf__tensor *t);

/* One part of the training state, such as "optimizer.0". */
typedef struct {
    char text[32];
} skf__part;
skf__part skf__optimizer_part(size_t index);
/* "skiff/PART/FIELD", and "/NAME" unless that is NULL. To be freed. */
char *skf__state_name(const char *part, const char *field, const char *name);
/* What the file calls one of a slot's arrays, or NULL for one that this optimizer never has. */
const char *skf__moment_name(const skf_optimizer *o, const skf__parameter_slot *slot, int index);

typedef struct {
    skf__tensor *target, *value; /* a NULL value is zeros */
} skf__staged_write;

typedef struct {
    skf__checkpoint checkpoint;
    skf__safetensors *file;
    skf__staged_write *writes;
    size_t write_count, write_capacity;
} skf__loading;

/* Notes a write for later. Takes over `value`, which has the target's number of elements; NULL passes through. */
bool skf__stage(skf__loading *loading, skf__tensor *target, skf__tensor *value);
bool skf__stage_zeros(skf__loading *loading, skf__tensor *target);
/* Makes every staged write, or none. */
bool skf__commit(skf__loading *loading);

/* Stages the module's tensors. */
bool skf__stage_model(skf__loading *loading, skf_module *m);
/* Stages the rest, commits, and sets what lies outside tensors. */
bool skf__load_state(skf__loading *loading);
bool skf__load(const char *path, skf_module *m, const skf_checkpoint_options *options, const char *who);

#endif
