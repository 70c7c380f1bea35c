/* Fuzzes the .npy reader. */
#include "tests/fuzz/fuzz.h"

bool fuzz_seed(int index, const char *path)
{
    const skf_tensor t = fuzz_sample_tensor(index);
    return !skf_is_none(t) && skf_npy_write(path, t) == SKF_OK;
}

void fuzz_read(const char *path)
{
    if (skf_shape(skf_npy_read(path)).rank > 0)
        fuzz_load(skf_dataset_npy(path, path));
}
