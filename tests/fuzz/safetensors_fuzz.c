/* Fuzzes the safetensors reader. */
#include "core/handle.h"
#include "formats/safetensors.h"
#include "tests/fuzz/fuzz.h"

bool fuzz_seed(int index, const char *path)
{
    if (skf_is_none(fuzz_sample_tensor(index)))
        return false;
    const skf__safetensors_entry entries[] = {{"weight", skf__resolve(fuzz_sample_tensor(index), "seed")},
                                              {"0.bias", skf__resolve(fuzz_sample_tensor(2), "seed")}};
    return skf__safetensors_write(path, entries, 2 - index % 2, &(skf__metadata){"format", "pt"}, index % 3 == 0,
                                  "seed");
}

void fuzz_read(const char *path)
{
    skf__safetensors *file = skf__safetensors_open(path, "load");
    for (size_t i = 0; file && i < file->count; i++)
        skf__release(skf__safetensors_read(file, skf__safetensors_find(file, file->tensors[i].name)));
    skf__safetensors_close(file);
}
