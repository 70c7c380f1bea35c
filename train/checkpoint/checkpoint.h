/* What saving and loading share: the file's names, and a load that is staged in full before anything is written. */
#ifndef SKF_TRAIN_CHECKPOINT_CHECKPOINT_H
#define SKF_TRAIN_CHECKPOINT_CHECKPOINT_H

#include "data/loader.h"
#include "formats/safetensors.h"
#include "nn/module.h"
#include "skiff/checkpoint.h"
#include "train/optim/ema.h"
#include "train/optim/optimizer.h"

enum { SKF__CHECKPOINT_VERSION = 2, SKF__MAX_SAVED_OPTIMIZERS = 64, SKF__SCHEDULE_NUMBERS = 7 };
#define SKF__VERSION_KEY "skiff.version"
#define SKF__CLASSES_KEY "skiff.classes"
/* Starts the name of every tensor that is not the module's. */
#define SKF__STATE_PREFIX "skiff/"
/* RMSprop's moments. */
#define SKF__MEAN_SQUARE "square_avg"
#define SKF__VARIANCE "grad_var"
#define SKF__MEAN_GRADIENT "grad_avg"
#define SKF__SCALAR ((skf_dims){.rank = 0})
#define SKF__SPLITS_SHAPE SKF_DIMS(SKF__MAX_SPLITS, sizeof(skf__split) / sizeof(int64_t))

/* The options of one call, checked, with `optimizer` and `optimizers` in one list. */
typedef struct {
    skf_checkpoint_options options;
    skf_optimizer *optimizers[SKF__MAX_SAVED_OPTIMIZERS];
    size_t optimizer_count;
    skf__tensor_list model;
    uintptr_t *addresses; /* of the model's tensors, sorted */
    const char *path, *who;
} skf__checkpoint;

/* Refuses while an error is pending. After success, call skf__checkpoint_end(). */
bool skf__checkpoint_begin(skf__checkpoint *checkpoint, const char *path, skf_module *m,
                           const skf_checkpoint_options *options, const char *who);
void skf__checkpoint_end(skf__checkpoint *checkpoint);
bool skf__checkpoint_has_random(const skf__checkpoint *checkpoint);
bool skf__is_state_name(const char *name);
/* Whether a parameter is saved as part of the module, and not with its optimizer. */
bool skf__in_model(const skf__checkpoint *checkpoint, const skf__tensor *t);

/* Checks the options `only` and `rename`. */
bool skf__check_selection(const skf__checkpoint *checkpoint);
/* Whether `skip` and `only` leave a name in; whether they and `skip_frozen` leave a tensor of the module in. */
bool skf__takes_name(const skf__checkpoint *checkpoint, const char *name);
bool skf__takes_tensor(const skf__checkpoint *checkpoint, const skf__named_tensor *item);
/* A name after the first of the rules that fits it. To be freed. */
char *skf__renamed(const char *rules, const char *name);

/* One part of the training state, such as "optimizer.0". */
typedef struct {
    char text[32];
} skf__part;
skf__part skf__optimizer_part(size_t index);
/* "skiff/PART/FIELD", and "/NAME" unless that is NULL. To be freed. */
char *skf__state_name(const char *part, const char *field, const char *name);
/* What the file calls one of a slot's arrays, or NULL for one that this optimizer never has. */
const char *skf__moment_name(const skf_optimizer *o, const skf__parameter_slot *slot, int index);

/* What the optimizer's run began with, or would if it began now. */
const skf__optimizer_args *skf__initial_settings(const skf_optimizer *o);
skf__initial_group skf__initial_group_of(const skf_optimizer *o, size_t group);
/* The program's classes as the metadata holds them, or "" if it names none. To be freed. */
char *skf__classes_text(const skf__checkpoint *checkpoint);

typedef struct {
    skf__tensor *target, *value; /* a NULL value is zeros */
} skf__staged_write;

typedef struct {
    skf__checkpoint checkpoint;
    skf__safetensors *file;
    int64_t version; /* 0 for somebody else's file */
    skf__staged_write *writes;
    size_t write_count, write_capacity;
} skf__loading;

/* Notes a write for later. Takes over `value`, which has the target's number of elements; NULL passes through. */
bool skf__stage(skf__loading *loading, skf__tensor *target, skf__tensor *value);
bool skf__stage_zeros(skf__loading *loading, skf__tensor *target);
/* Makes every staged write, or none. */
bool skf__commit(skf__loading *loading);
/* Frees the staged writes, and closes the file. */
void skf__loading_end(skf__loading *loading);

/* Refuses a value from the file that would be another number, and not merely a rounded one, in `dtype`. */
bool skf__check_fit(const skf__loading *loading, const char *name, const skf__tensor *value, skf_dtype dtype);

/* The three parts of a name in the file, of which `name` may be NULL. */
typedef struct {
    const char *part, *field, *name;
} skf__state_key;

/* NULL, with no error raised, for a tensor that is not `required` and not there. */
skf__tensor *skf__read_state(const skf__loading *loading, skf__state_key at, const skf_dims *shape, bool required);
/* Derives a mean square from a variance, or the reverse. NULL, with no error raised, for any other field, or if the
 * file has neither. */
skf__tensor *skf__read_other_second_moment(const skf__loading *loading, skf__state_key at, const skf_dims *shape);
bool skf__read_numbers(const skf__loading *loading, skf__state_key at, void *numbers, skf_dtype dtype, skf_dims shape);
bool skf__within(const double *numbers, int64_t count, double low, double high);
/* Raises SKF_EFORMAT, and returns false. */
bool skf__state_damaged(const skf__loading *loading, skf__state_key at);

typedef struct {
    skf__optimizer_args settings;
    skf__tensor *groups; /* on the host; the caller releases it, also after a failure */
} skf__chosen_settings;

/* These three choose between the file's settings and the program's. The last two adjust the state that was read. */
bool skf__choose_settings(const skf__loading *loading, const char *part, const skf_optimizer *o,
                          skf__chosen_settings *chosen);
bool skf__choose_scale(const skf__loading *loading, const skf_scaler *scaler, skf__loss_scale *state);
bool skf__choose_order(const skf__loading *loading, const skf_loader *loader, skf__loader_position *position);
void skf__apply_settings(skf_optimizer *o, const skf__chosen_settings *chosen);

/* Refuses a file whose classes are not the program's, if both name them. */
bool skf__check_classes(const skf__loading *loading);
/* Narrows the file to the module's dict, and takes the prefixes of PyTorch's wrappers off its names. */
bool skf__strip_prefix(skf__loading *loading);
/* Stages the module's tensors. */
bool skf__stage_model(skf__loading *loading, skf_module *m);
/* Stages the rest, commits, and sets what lies outside tensors. */
bool skf__load_state(skf__loading *loading);

#endif
