/* Misuse of datasets, transforms and loaders. */
#include "tests/letters.h"
#include "tests/misuse/misuse.h"
#include "tests/sample_files.h"

MISUSE_CALL(dataset_idx, input_path(IDX_IMAGES), MAYBE(input_path(IDX_LABELS)))
MISUSE_CALL(dataset_folder, input_path(FOLDER))
MISUSE_CALL(dataset_cifar_with, input_path(CIFAR), OPTIONS(skf_dataset_cifar_options, .test = wild(), .coarse = wild()))
MISUSE_CALL(dataset_npy, input_path(NPY), MAYBE(input_path(NPY)))
MISUSE_CALL(dataset_tensors_with, tensor(), optional(SKF_DIMS(length(0))),
            OPTIONS(skf_dataset_tensors_options, .extra = {[5] = optional(now.shape)}))
MISUSE_CALL(dataset_tokens_with, input_path(CIFAR), number(4),
            OPTIONS(skf_dataset_tokens_options, .stride = number(0), .header_bytes = number(MAYBE(2)),
                    .token_bytes = small(below(3))))

MISUSE(dataset_text_with)
{
    static const char records[] = "{\"text\": \"some words\", \"label\": \"b\"}";
    const char *path = sample_bytes("records.jsonl", records, sizeof records - 1), *classes[] = {"a", OR_NULL("b")};
    skf_tokenizer *tokenizer = letters(flag());
    const bool classify = flag();
    TRY(dataset_text_with, wild() ? input_path(NPY) : OR_NULL(path), OR_NULL(tokenizer),
        OPTIONS(skf_dataset_text_options, .max_length = number(16), .pack = classify ? wild() : flag(),
                .no_eos = flag(), .classify = classify, .too_long = choice(3), .format = wild() ? choice(4) : 0,
                .text_key = wild() ? "label" : NULL, .prompt_key = wild() ? "" : NULL, .classes = OR_NULL(classes),
                .class_count = classify ? up_to(2) : wild()));
    skf_tokenizer_free(tokenizer);
}

MISUSE(dataset_images)
{
    const char *paths[] = {input_path(PNG), NULL};
    paths[1] = input_path(JPEG);
    const int64_t labels[] = {0, number(1)};
    TRY(dataset_images, OR_NULL(paths), MAYBE(labels), up_to(2));
}

/* It leaves the sample as it finds it, since any size may have been claimed for it. */
static skf_status fetch(const skf_sample *sample, void *fails)
{
    (void)sample;
    return fails ? SKF_EIO : SKF_OK;
}

MISUSE_CALL(dataset_callback_with, number(3), OR_NULL(fetch),
            OPTIONS(skf_dataset_callback_options, .x = {dims(now.shape), dtype(now.dtype)},
                    .y = {dims((skf_dims){.rank = 0}), dtype(MAYBE(SKF_I64))}, .extra[2].dtype = dtype(0),
                    .user = wild() ? &now : NULL, .padding = real(0)))

static skf_status try_resizing(const skf_sample *sample, void *user)
{
    (void)user;
    TRY(sample_resize, OR_NULL(wild() ? &(skf_sample){0} : sample), small(0), number(3));
    return SKF_OK;
}

MISUSE(sample_resize)
{
    skf_loader *made = skf_loader_new(
        skf_dataset_callback(1, try_resizing, .x = {SKF_DIMS(SKF_ANY_LENGTH, 2), SKF_F32}), .workers = 0);
    enter_callback();
    skf_loader_next(made, &(skf_batch){0});
    leave_callback();
    skf_loader_free(made);
    skf_error_clear();
}

MISUSE_CALL(dataset_split, dataset(), real(0.4), (uint64_t)number(1))
MISUSE_CALL(dataset_length, dataset())
MISUSE_CALL(dataset_classes, dataset())
MISUSE_CALL(dataset_class_name, dataset(), number(0))
MISUSE_VOID(dataset_free, disown(dataset()))

/* RGB images, which may have a transform already. */
static skf_dataset *images(void)
{
    skf_dataset *made = rarely(3) ? dataset() : skf_dataset_tensors(skf_rand(SKF_DIMS(3, 3, 5, 4)), SKF_NONE);
    own(DATASET, made);
    if (rarely(4))
        skf_transform_grayscale(made);
    if (rarely(4))
        skf_transform_random_crop(made, small(2), small(7));
    return made;
}

MISUSE(transform_resize_with)
{
    const bool by_shorter = flag();
    TRY(transform_resize_with, images(),
        OPTIONS(skf_resize_options, .shorter = small(by_shorter ? 3 : 0), .height = small(by_shorter ? 0 : 2),
                .width = small(by_shorter ? 0 : 6), .bicubic = flag()));
}

MISUSE_CALL(transform_center_crop, images(), small(2), small(6))
MISUSE_CALL(transform_random_crop_with, images(), small(2), small(6),
            OPTIONS(skf_random_crop_options, .padding = small(below(3)), .reflect = flag()))
MISUSE_CALL(transform_random_resized_crop_with, images(), small(2), small(6),
            OPTIONS(skf_random_resized_crop_options, .scale = {real(0.5), real(1)}, .ratio = {real(0.5), real(2)},
                    .bicubic = flag()))
MISUSE_CALL(transform_random_flip_with, images(),
            OPTIONS(skf_random_flip_options, .probability = real(0), .vertical = flag()))
MISUSE_CALL(transform_color_jitter_with, images(),
            OPTIONS(skf_color_jitter_options, .brightness = real(0.5), .contrast = real(0.5), .saturation = real(0.5),
                    .hue = real(0.1)))
MISUSE_CALL(transform_padding_label, images(), small(255))
MISUSE_CALL(transform_grayscale, images())
MISUSE_CALL(transform_normalize_with, images(),
            OPTIONS(skf_normalize_options, .mean = {real(0.5), real(0)}, .std = {real(0.5), 0, 0, real(0)}))

MISUSE_CALL(loader_new_with, disown(dataset()),
            OPTIONS(skf_loader_options, .batch_size = number(2), .shuffle = flag(), .drop_last = flag(),
                    .seed = (uint64_t)number(0), .mixup = real(MAYBE(1)), .cutmix = real(MAYBE(1)),
                    .classes = number(2), .workers = small(one_in(4) ? below(3) : SKF_NO_WORKERS), .prefetch = small(0),
                    .rank = small(0), .world_size = small(below(3)), .skip_broken = flag()))

MISUSE(loader_next)
{
    skf_batch batch = {0};
    if (TRY(loader_next, loader(), OR_NULL(&batch)))
        follow(batch.x);
}

MISUSE_VOID(loader_reset, loader())
MISUSE_VOID(loader_free, disown(loader()))
MISUSE_CALL(loader_batches, loader())
MISUSE_CALL(loader_samples, loader())
MISUSE_CALL(loader_epoch, loader())
MISUSE_CALL(loader_position, loader())
MISUSE_CALL(loader_skipped, loader())
MISUSE_CALL(loader_dataset, loader())
