/* A dataset is a source of samples, a choice among them, and the transforms for their x. */
#ifndef SKF_DATA_DATASET_H
#define SKF_DATA_DATASET_H

#include "core/tensor.h"
#include "data/image/masks.h"
#include "data/image/transforms.h"

enum { SKF__FIELDS = 8, SKF__MAX_SPLITS = 16, SKF__MAX_CLASSES = 1 << 20 };

/* Each kind extends it. It is read-only once made, and datasets that were split apart share it. */
typedef struct skf__source {
    int32_t refs;
    int64_t length;
    skf_field fields[SKF__FIELDS]; /* of one sample; SKF_DEFAULT_DTYPE marks an absent one */
    bool is_sequence[SKF__FIELDS]; /* its first axis, 0 in `fields`, differs from sample to sample */
    double padding;                /* of an x that is a sequence */
    uint32_t checksum;             /* of the samples, or 0 if the kind has none */
    bool is_image;                 /* x comes out as f32 even with no transform */
    bool is_costly;                /* worth a worker on every core */
    int64_t classes;
    char **class_names; /* one block: the pointers, then the text */
    /* If not NULL, x comes from these files, and its field gives the size to deliver when no transform sets one. */
    char **image_paths;
    skf__mask_files masks; /* of those, which give y */

    /* Fills the other fields, on any thread. That of a sequence points to a skf__sequence. */
    bool (*read)(const struct skf__source *source, int64_t index, uint64_t seed, void *const *fields);
    /* Frees what the kind added. */
    void (*release)(struct skf__source *source);
} skf__source;

/* The part of a permutation of 0..length-1 that begins at `start`. */
typedef struct {
    uint64_t key;
    int64_t length, start;
} skf__split;

struct skf_dataset {
    skf__source *source;
    int64_t length;
    int32_t split_count;
    skf__split splits[SKF__MAX_SPLITS];
    skf__pipeline pipeline;
};

/* A dataset over a new, zeroed source of `bytes`, which skf_dataset_free() releases at any stage. */
skf_dataset *skf__dataset_new(size_t bytes, void (*release)(skf__source *source));
/* Takes the length from the source, if `ok`, and otherwise frees the dataset and returns NULL. */
skf_dataset *skf__dataset_finish(skf_dataset *dataset, bool ok);
/* The rows of SKF__FIELDS tensors that nobody will change, any of which but the first may be NULL. */
skf_dataset *skf__dataset_of_rows(skf__tensor *const *tensors, const char *who);
/* Copies the names, or numbers the classes if `names` is NULL. */
bool skf__source_set_classes(skf__source *source, const char *const *names, int64_t classes);
/* The source's index for one of the dataset's. */
int64_t skf__source_index(const skf_dataset *dataset, int64_t index);

static inline size_t skf__field_bytes(const skf_field *field)
{
    return (size_t)skf__product(&field->shape, 0, field->shape.rank) * skf__dtype_size(field->dtype);
}

#endif
