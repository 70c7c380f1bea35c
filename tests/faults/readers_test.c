/* Every reader, with each allocation and each read failing in turn: an error, or the values of an undisturbed read. */
#include "core/error.h"
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/letters.h"
#include "tests/sample_files.h"

#include <string.h>
#include <zlib.h>

enum { NPY, PNG, JPEG, DLPACK, IDX, IDX_GZIP, CIFAR, NPY_ROWS, TOKENS, PAIRS, LABELS, FOLDER, FOLDER_WORKERS, READERS };
enum { MOST_BATCHES = 2, CIFAR_RECORD = 3073 };

static const char *path;
static skf_tensor lent, results[MOST_BATCHES];
static skf_loader *loader;
static skf_tokenizer *tokenizer;
static uint64_t expected;
static bool skips_broken;

/* libpng regards the chunk with the orientation as one that it can do without. */
static const char *turned_png(const char *name)
{
    uint8_t chunk[] = "\0\0\0\x1a"
                      "eXIfMM\0*\0\0\0\10\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0CRC";
    enum { HEADER_END = 33, CHUNK_BYTES = sizeof chunk };
    memcpy(chunk + CHUNK_BYTES - 4, &(uint32_t){__builtin_bswap32((uint32_t)crc32(0, chunk + 4, CHUNK_BYTES - 8))}, 4);
    size_t bytes;
    uint8_t *file = file_contents(sample_png(name, sample_picture(9, 12)), &bytes);
    memmove(file + HEADER_END + CHUNK_BYTES, file + HEADER_END, bytes - HEADER_END);
    memcpy(file + HEADER_END, chunk, CHUNK_BYTES);
    ASSERT_SHAPE(skf_image_read(sample_bytes(name, file, bytes + CHUNK_BYTES)), 3, 12, 9);
    return temp_path(name);
}

static const char *make_file(int reader)
{
    uint8_t bytes[2 * CIFAR_RECORD];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i * i % 7);
    lent = skf_transpose(sample_picture(3, 4), 1, 2);
    switch (reader) {
    case PNG:
        return turned_png("a.png");
    case JPEG:
        return sample_jpeg("a.jpg", 20, 30, (jpeg_form){.progressive = true, .orientation = 6});
    case IDX:
    case IDX_GZIP:
        return sample_idx(reader == IDX ? "x" : "x.gz", SKF_DIMS(2, 50, 50), bytes);
    case CIFAR:
        sample_bytes("cifar/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n", 20);
        sample_bytes("cifar/train.bin", bytes, sizeof bytes);
        return temp_path("cifar");
    case TOKENS:
        return sample_bytes("tokens", bytes, 18);
    case PAIRS:
    case LABELS: {
        static const char records[] = "{\"prompt\": \"a\", \"completion\": \"bc\", \"text\": \"d\", \"label\": \"y\"}\n"
                                      "{\"text\": \"efg\", \"label\": \"n\"}";
        tokenizer = letters(false);
        return sample_bytes("text.jsonl", records, sizeof records - 1);
    }
    case FOLDER:
    case FOLDER_WORKERS:
        sample_jpeg("photos/a/1.jpg", 20, 30, (jpeg_form){.orientation = 6});
        turned_png("photos/b/deeper/2.png");
        return temp_path("photos");
    default:
        skf_npy_write(temp_path("a.npy"), skf_narrow(lent, 0, 0, 2));
        return temp_path("a.npy");
    }
}

static skf_loader *new_loader(int reader)
{
    skf_dataset *dataset = reader <= IDX_GZIP   ? skf_dataset_idx(path, NULL)
                           : reader == CIFAR    ? skf_dataset_cifar(path)
                           : reader == NPY_ROWS ? skf_dataset_npy(path, path)
                           : reader == TOKENS   ? skf_dataset_tokens(path, 4)
                           : reader < FOLDER    ? skf_dataset_text(path, tokenizer, .classify = reader == LABELS)
                                                : skf_dataset_folder(path);
    if (reader >= FOLDER) {
        skf_transform_resize(dataset, .shorter = 10);
        skf_transform_random_crop(dataset, 8, 8, .padding = 3);
        skf_transform_color_jitter(dataset, .hue = 0.1);
    }
    return skf_loader_new(dataset, .shuffle = true, .seed = 1, .mixup = reader >= FOLDER, .prefetch = 1,
                          .skip_broken = skips_broken, .workers = reader == FOLDER_WORKERS ? 2 : SKF_NO_WORKERS);
}

/* Goes on from the batch that the loader is at. */
static void take_batches(void)
{
    for (skf_batch batch; skf_loader_next(loader, &batch);)
        results[skf_loader_position(loader) - 1] = skf_keep(batch.x);
}

static void attempt(int reader)
{
    memset(results, 0, sizeof results);
    loader = reader >= IDX ? new_loader(reader) : NULL;
    if (loader)
        take_batches();
    else if (reader < IDX)
        results[0] = skf_keep(reader == NPY      ? skf_npy_read(path)
                              : reader == DLPACK ? skf_dlpack_import(skf_dlpack_export(lent))
                                                 : skf_image_read(path));
}

static uint64_t take_results(void)
{
    uint64_t hash = 0;
    for (int i = 0; i < MOST_BATCHES; i++) {
        if (!skf_is_none(results[i]))
            hash = hash_tensor(hash, results[i]);
        skf_drop(results[i]);
    }
    skf_loader_free(loader);
    return hash;
}

static void check(int reader, bool failed)
{
    const uint64_t hash = take_results();
    skf_error_clear(); /* a failed read's result is poison */
    ck_assert_msg(failed || hash == expected, "reader %d gave other values", reader);
}

/* A batch that had no memory is made again, so no sample is lost. */
static void retry_and_check(int reader, bool failed)
{
    if (failed && loader)
        take_batches();
    ASSERT_OK();
    check(reader, failed && !loader);
}

static void set_up(int reader)
{
    path = make_file(reader);
    attempt(reader);
    ASSERT_OK();
    ck_assert(!skf_is_none(results[reader >= IDX]));
    expected = take_results();
}

TEST_LOOP(a_reader_without_memory_gives_an_error_or_the_right_values, READERS)
{
    skips_broken = true; /* which a lack of memory must not be taken for */
    set_up(index);
    ck_assert_int_gt(sweep_allocations(&(scenario){NULL, attempt, retry_and_check}, index), 2);
    skf_tokenizer_free(tokenizer);
}

TEST_LOOP(a_failing_disk_gives_an_error_or_the_right_values, FOLDER + 1)
{
    set_up(index);
    const scenario reading = {NULL, attempt, check};
    ck_assert_int_ge(sweep_disk(&reading, index, DISK_FLAKY), index != DLPACK);
    ck_assert_int_eq(sweep_disk(&reading, index, DISK_INTERRUPTED), 0);
    skf_tokenizer_free(tokenizer);
}
