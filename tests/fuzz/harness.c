/* Hands libFuzzer's inputs to a target as files, and seeds the corpus folder, which is the last argument. */
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int descriptor;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "fuzz: %s. %s\n", what, skf_error_message());
        abort();
    }
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *corpus = (*argv)[*argc - 1];
    struct stat status;
    skf_on_error(NULL, NULL);
    descriptor = memfd_create("input", 0);
    const bool is_folder = stat(corpus, &status) == 0 && S_ISDIR(status.st_mode);
    for (int index = 0; is_folder; index++) {
        SKF_SCOPED;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/seed-%d", corpus, index);
        if (!fuzz_seed(index, path))
            break;
        fuzz_read(path);
        require(skf_error() == SKF_OK, "a seed is not valid");
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    require(ftruncate(descriptor, (off_t)size) == 0 && pwrite(descriptor, data, size, 0) == (ssize_t)size,
            "cannot store the input");
    const skf_scope scope = skf_scope_begin();
    fuzz_read(path);
    skf_scope_end(scope);
    require(skf_error() != SKF_ENOMEM, "a small file exhausted memory");
    require(skf_counter(SKF_LIVE_TENSORS) == 0, "a tensor leaked");
    skf_error_clear();
    return 0;
}

skf_tensor fuzz_sample_tensor(int index)
{
    const skf_dims shapes[] = {
        SKF_DIMS(2, 3), {{0}, 0}, SKF_DIMS(4), SKF_DIMS(2, 0, 3), SKF_DIMS(1, 2, 1, 2, 1, 2, 1, 2)};
    return index < SKF_BOOL ? skf_ones(shapes[index % 5], .dtype = (skf_dtype)(index + 1)) : SKF_NONE;
}

void fuzz_load(skf_dataset *dataset)
{
    skf_loader *loader = dataset ? skf_loader_new(dataset, .batch_size = 2, .workers = SKF_NO_WORKERS) : NULL;
    skf_batch batch;
    for (int i = 0; loader && i < 3 && skf_loader_next(loader, &batch); i++)
        continue;
    skf_loader_free(loader);
}
