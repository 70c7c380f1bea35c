/* Fuzzes the reader of the CUDA backend's saved plans. */
#include "device/cuda/runtime/plans.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static const skf__cache_key key = {{SKF__KEY_CONV}};

bool fuzz_seed(int index, const char *path)
{
    if (index == 3)
        return false;
    skf__plan_file_add(path, &key, &(skf__engine_choice){.engine = index, .knob_count = index});
    return true;
}

void fuzz_read(const char *path)
{
    skf__engine_choice choice;
    if (skf__plan_file_find(path, &key, &choice) && (choice.knob_count < 0 || choice.knob_count > SKF__MAX_KNOBS))
        abort();
}
