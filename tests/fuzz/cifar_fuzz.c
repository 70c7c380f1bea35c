/* Fuzzes the CIFAR reader. */
#include "core/files/atomic_file.h"
#include "tests/fuzz/fuzz.h"

bool fuzz_seed(int index, const char *path)
{
    static const uint8_t records[2 * 3074] = {3, 5, 7};
    return index < 4 && skf__write_file(path, records, (size_t)(1 + index / 2) * (3073 + index % 2), "seed");
}

void fuzz_read(const char *path)
{
    skf_dataset *dataset = skf_dataset_cifar(path);
    const bool has_coarse = dataset && skf_dataset_classes(dataset) == 100;
    fuzz_load(dataset);
    if (has_coarse)
        fuzz_load(skf_dataset_cifar(path, .coarse = true));
}
