/** @file
 * Datasets, and the loader that turns one into batches on worker threads. Shapes are those of a batch of N samples. */
#ifndef SKIFF_DATA_H
#define SKIFF_DATA_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Numbered samples of up to eight fields: x, y and six extras. */
typedef struct skf_dataset skf_dataset;

/** MNIST-style IDX files, plain or gzip. x: f32 [N, 1, H, W] in 0..1; y: i64 [N], or none if `labels` is NULL. */
skf_dataset *skf_dataset_idx(const char *images, const char *labels);
/** One subfolder of images per class, numbered in the order of their names. x: f32 [N, 3, H, W] in 0..1;
 * y: i64 [N]. Unless a transform sets H and W, images that share one size of up to 1024 pixels a side keep it, and
 * others are scaled and cropped to 224 x 224. */
skf_dataset *skf_dataset_folder(const char *root);
/** A list of image files, read as in skf_dataset_folder(). With NULL `labels` there is no y. */
skf_dataset *skf_dataset_images(const char *const *paths, const int64_t *labels, size_t count);

/** Options of skf_dataset_masks_with(). */
typedef struct {
    SKF__HEADER;
    const char *image_suffix, *mask_suffix; /**< what ends each name before its extension, such as "_mask"; nothing */
    bool binary;                            /**< every label but 0 is 1, as for masks of 0 and 255 */
    bool skip_unpaired;                     /**< leave out the images that have no mask, which are otherwise an error */
} skf_dataset_masks_options;
/** Images, each with the mask that has its name in the other folder, whatever their extensions. x: as in
 * skf_dataset_folder(); y: i64 [N, H, W], as skf_mask_read() gives it, and moved by the transforms as x is. */
skf_dataset *skf_dataset_masks_with(const char *images, const char *masks, const skf_dataset_masks_options *options);
#define skf_dataset_masks(...) SKF__CALL2(skf_dataset_masks_with, skf_dataset_masks_options, __VA_ARGS__, )

/** Options of skf_dataset_cifar_with(). */
typedef struct {
    SKF__HEADER;
    bool test;   /**< a folder's test set, not its training set */
    bool coarse; /**< CIFAR-100's 20 superclasses */
} skf_dataset_cifar_options;
/** The binary version of CIFAR-10 or CIFAR-100: its folder, or one file. x: f32 [N, 3, 32, 32] in 0..1; y: i64 [N]. */
skf_dataset *skf_dataset_cifar_with(const char *path, const skf_dataset_cifar_options *options);
#define skf_dataset_cifar(...) SKF__CALL1(skf_dataset_cifar_with, skf_dataset_cifar_options, __VA_ARGS__, )

/** Options of skf_dataset_tensors_with(). */
typedef struct {
    SKF__HEADER;
    skf_tensor extra[6]; /**< further fields */
} skf_dataset_tensors_options;
/** The rows of tensors whose first axes agree, with their dtypes and their present values. y may be SKF_NONE. */
skf_dataset *skf_dataset_tensors_with(skf_tensor x, skf_tensor y, const skf_dataset_tensors_options *options);
#define skf_dataset_tensors(...) SKF__CALL2(skf_dataset_tensors_with, skf_dataset_tensors_options, __VA_ARGS__, )
/** The rows of `.npy` files, as skf_npy_read() gives them. `y` may be NULL. */
skf_dataset *skf_dataset_npy(const char *x, const char *y);

/** Options of skf_dataset_tokens_with(). */
typedef struct {
    SKF__HEADER;
    int64_t stride;       /**< tokens from one sample's start to the next one's; the context */
    int64_t header_bytes; /**< to skip at the start of the file */
    int32_t token_bytes; /**< 1 for text, 2 or 4. If left out it is 2, and a file that looks otherwise is SKF_EFORMAT */
} skf_dataset_tokens_options;
/** Windows on a memory-mapped file of unsigned little-endian tokens, which must not shrink while it is in use.
 * x: i64 [N, context]; y: the same, one token later. */
skf_dataset *skf_dataset_tokens_with(const char *path, int64_t context, const skf_dataset_tokens_options *options);
#define skf_dataset_tokens(...) SKF__CALL2(skf_dataset_tokens_with, skf_dataset_tokens_options, __VA_ARGS__, )

/** One sample for a callback to fill. The pointers are row-major host memory, or NULL for a field that is absent or of
 * SKF_ANY_LENGTH. */
typedef struct {
    int64_t index; /**< of the sample in its dataset */
    uint64_t seed; /**< for the callback's own randomness: fixed by the loader's seed, the epoch and the index */
    void *x, *y, *extra[6]; /**< the fields to fill */
} skf_sample;
/** As the first axis of a field's shape: each sample has a length of its own, which skf_sample_resize() sets. A batch
 * is padded to its longest sample: x with `.padding`, a y of signed integers with SKF_IGNORE, and the rest with 0. */
#define SKF_ANY_LENGTH (-1)
/** In a callback, gives a field of SKF_ANY_LENGTH its length, which is otherwise 0, and returns its zeroed memory to
 * fill. `field` is 0 for x, 1 for y, and 2 + i for `extra[i]`. NULL after an error. */
void *skf_sample_resize(const skf_sample *sample, int32_t field, int64_t length);
/** The shape of one sample's field, without the batch axis, and its dtype. A field with neither is absent. */
typedef struct {
    skf_dims shape;  /**< no axes */
    skf_dtype dtype; /**< SKF_F32 */
} skf_field;
/** Options of skf_dataset_callback_with(). */
typedef struct {
    SKF__HEADER;
    skf_field x, y, extra[6];    /**< what the callback fills; x is required */
    void *user;                  /**< passed to the callbacks */
    void (*release)(void *user); /**< called once, when the samples are no longer needed or creation fails */
    double padding;              /**< what fills an x of SKF_ANY_LENGTH after a sample's end; 0 */
} skf_dataset_callback_options;
/** `count` samples that `fetch` makes, on several threads at once. It may call skiff, in a scope of its own. A status
 * other than SKF_OK, or an error that it leaves pending, becomes the loader's. */
skf_dataset *skf_dataset_callback_with(int64_t count, skf_status (*fetch)(const skf_sample *sample, void *user),
                                       const skf_dataset_callback_options *options);
#define skf_dataset_callback(...) SKF__CALL2(skf_dataset_callback_with, skf_dataset_callback_options, __VA_ARGS__, )

/** Moves a random `fraction` of the samples, rounded to the nearest count, into a new dataset, which starts with the
 * same transforms. The choice depends on the seed and the length alone. */
skf_dataset *skf_dataset_split(skf_dataset *dataset, double fraction, uint64_t seed);
/** The number of samples. */
int64_t skf_dataset_length(const skf_dataset *dataset);
/** The number of named classes, or else one more than the largest label, or 0 if the labels are not known. */
int64_t skf_dataset_classes(const skf_dataset *dataset);
/** A class's folder or CIFAR name, or else its number as text. Valid for the dataset's life. */
const char *skf_dataset_class_name(const skf_dataset *dataset, int64_t label);
/** Frees a dataset that no loader owns. Accepts NULL. */
void skf_dataset_free(skf_dataset *dataset);

/** Makes batches ahead of their use. They depend on the seed and the epoch, never on the number of workers. */
typedef struct skf_loader skf_loader;
/** A batch, borrowed until the loader's next call. Data that anything still refers to is never overwritten. */
typedef struct {
    skf_tensor x, y, extra[6]; /**< the dataset's fields, or SKF_NONE for an absent one */
    skf_tensor mask;           /**< if the samples' x differ in length, SKF_BOOL [N, longest], false at the padding */
} skf_batch;

/** As `workers`, like a 0 that is written out: make each batch on the calling thread, when it is asked for. */
#define SKF_NO_WORKERS (-1)
/** Options of skf_loader_new_with(). */
typedef struct {
    SKF__HEADER;
    int64_t batch_size; /**< 1; on each rank */
    bool shuffle;       /**< a new order in every epoch */
    bool drop_last;     /**< leave out an epoch's last batch if it is short */
    uint64_t seed; /**< of the order and the augmentation: one of its own that follows skf_seed(), and on several ranks
                      rank 0's */
    double mixup;  /**< alpha of the Beta distribution that blends pairs of samples; y becomes f32 [N, classes] */
    double cutmix; /**< the same for pasting a box, in maps too; with both, each batch gets one of the two */
    int64_t classes;  /**< for those two; skf_dataset_classes() */
    int32_t workers;  /**< threads: one for small samples in memory, and otherwise one per core, up to 32 */
    int32_t prefetch; /**< batches made ahead; 3 */
    /** This process's share of each batch of `batch_size * world_size` samples. Every rank gets the same number of
     * batches. With `shuffle`, a short last batch repeats up to `world_size - 1` samples, so that shares are equal.
     * Without it every sample comes exactly once, and a last share can be empty. */
    int32_t rank;
    int32_t world_size; /**< 1: the number of ranks that share the dataset */
    bool skip_broken;   /**< leave a damaged or unreadable sample out of its batch, with one warning */
} skf_loader_options;
/** A loader that owns the dataset, even if this call fails. It belongs to the process that made it. */
skf_loader *skf_loader_new_with(skf_dataset *owned, const skf_loader_options *options);
#define skf_loader_new(...) SKF__CALL1(skf_loader_new_with, skf_loader_options, __VA_ARGS__, )
/** The next batch, on the thread's device. False at an epoch's end (the next call starts the next epoch) and while an
 * error is pending. A batch that failed is tried again after SKF_ENOMEM, and passed over after any other error. */
bool skf_loader_next(skf_loader *loader, skf_batch *batch);
/** Abandons this epoch, if it has begun. Without it, a loop left early resumes. */
void skf_loader_reset(skf_loader *loader);
/** Stops the workers and frees the dataset. Accepts NULL. */
void skf_loader_free(skf_loader *loader);

/** This rank's batches in a whole epoch. */
int64_t skf_loader_batches(const skf_loader *loader);
/** The samples in a whole epoch, over all ranks. */
int64_t skf_loader_samples(const skf_loader *loader);
/** The epochs that have ended, counting those of a loaded checkpoint. While an error is pending it is INT32_MAX, so
 * that a loop that waits for an epoch ends. */
int64_t skf_loader_epoch(const skf_loader *loader);
/** The batches that this epoch has given so far. INT32_MAX too while an error is pending. */
int64_t skf_loader_position(const skf_loader *loader);
/** How many different samples `skip_broken` has left out. */
int64_t skf_loader_skipped(const skf_loader *loader);
/** The loader's dataset, borrowed. */
const skf_dataset *skf_loader_dataset(const skf_loader *loader);

SKF__END_DECLS

#endif
