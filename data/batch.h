/* One batch in the making: which samples it holds, and filling it on any thread. */
#ifndef SKF_DATA_BATCH_H
#define SKF_DATA_BATCH_H

#include "core/thread.h"
#include "data/dataset.h"
#include "data/image/maps.h"
#include "data/loader.h"
#include "data/sequences.h"

/* What a loader's batches have in common. Workers only read it, but for `skipped`. */
typedef struct {
    skf_dataset *dataset;
    skf_loader_options options;       /* with the defaults filled in */
    uint64_t given_seed;              /* 0 if the program left it out */
    skf_field fields[SKF__FIELDS];    /* of a sample, after the transforms */
    skf__map_shape maps[SKF__FIELDS]; /* of the fields after x, before the transforms */
    bool is_image;                    /* x goes through the pipeline, and lies channels-last */
    int64_t capacity;                 /* rows of every batch's tensors, so that each allocation is like the last */
    uint8_t *skipped;                 /* with skip_broken, the SKF__SKIP bits of each sample; atomic */
} skf__batch_spec;
enum { SKF__SKIP_WARNED = 1, SKF__SKIP_COUNTED = 2 };

typedef struct {
    skf__loader_position position; /* before this batch */
    int64_t consumed_after;
    int64_t first, count; /* this rank's part of the epoch's order */
    int64_t kept;         /* rows that are left once it is finished */
    skf__tensor *tensors[SKF__FIELDS], *soft_labels, *mask;
    skf__sequence *sequences[SKF__FIELDS]; /* of each row, in the fields that are sequences */
    bool *broken;                          /* of each row */

    int64_t claimed, filled; /* rows; these and the rest belong to the queue's lock until `ready` */
    bool ready;
    skf_status status; /* the error of the first row that had one */
    int64_t failed_row;
    char message[SKF__MESSAGE_BYTES];
} skf__batch;

/* Whether the epoch has no batch left at this position. */
bool skf__epoch_over(const skf__batch_spec *spec, const skf__loader_position *position);
/* Sets up the batch at this position and allocates its tensors. After an error it holds nothing. */
bool skf__batch_start(skf__batch *batch, const skf__batch_spec *spec, const skf__loader_position *position);
/* The dataset's index of the sample in a row. */
int64_t skf__batch_sample(const skf__batch *batch, const skf__batch_spec *spec, int64_t row);
/* Makes one row, or marks it as broken if the spec allows. The thread is quiet and has no error pending. */
bool skf__batch_fill(const skf__batch *batch, const skf__batch_spec *spec, int64_t row,
                     skf__picture_workspace *workspace);
/* After the last row: closes the gaps that broken rows left, pads sequences, and mixes. */
bool skf__batch_finish(skf__batch *batch, const skf__batch_spec *spec);
void skf__batch_release(skf__batch *batch);
/* A message without the name of the loader's call, if it starts with that. */
const char *skf__loader_cause(const char *message);

static inline bool skf__mixes(const skf__batch_spec *spec)
{
    return spec->options.mixup > 0 || spec->options.cutmix > 0;
}

/* Applies mixup to the kept rows of x, or cutmix to them and their maps, and fills `soft_labels` unless y is a map. */
bool skf__batch_mix(const skf__batch *batch, const skf__batch_spec *spec, skf__splitmix *rng);

#endif
