/* Fuzzes the IDX reader, plain and gzip. */
#include "tests/fuzz/fuzz.h"

#include <zlib.h>

bool fuzz_seed(int index, const char *path)
{
    static const uint8_t types[][2] = {{0x08, 1}, {0x0b, 2}, {0x0e, 8}}; /* code and size */
    if (index == 6)
        return false;
    const uint8_t file[16 + 12 * 8] = {0, 0, types[index / 2][0], 3, 0, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0, 2, 1, 2, 3};
    gzFile stream = gzopen(path, index % 2 ? "wb" : "wbT");
    gzwrite(stream, file, 16 + 12 * types[index / 2][1]);
    return gzclose(stream) == Z_OK;
}

void fuzz_read(const char *path)
{
    fuzz_load(skf_dataset_idx(path, NULL));
}
