/* Fuzzes PyTorch's files and .npz archives. A zip's checksum would stop most changes, so each input is also tried as
 * the pickle or the array of a sound one. */
#include "formats/archive/archive.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sample_archives.h"

#include <sys/mman.h>

bool fuzz_seed(int index, const char *path)
{
    return index < SAMPLE_ARCHIVES && write_sample_archive(path, index);
}

static void read_all(const char *path)
{
    skf__safetensors *file = skf__weights_open(path, "load");
    for (size_t i = 0; file && i < file->count && i < 8; i++)
        skf__release(skf__safetensors_read(file, &file->tensors[i]));
    skf__safetensors_close(file);
}

/* Takes what follows a signature, wherever that stands, as a member. */
static void read_inside(const char *bytes, size_t size, const char *signature, const char *name)
{
    static char path[64];
    if (!*path)
        snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("archive", 0));
    const char *start = memmem(bytes, size, signature, strlen(signature));
    if (!start || !write_torch(path, (sample_member){name, start, size - (size_t)(start - bytes)}))
        return;
    read_all(path);
    if (skf_error() != SKF_ENOMEM)
        skf_error_clear();
}

void fuzz_read(const char *path)
{
    static char bytes[1 << 13];
    FILE *file = fopen(path, "rb");
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    read_inside(bytes, size, "\x80\2", "net/data.pkl");
    read_inside(bytes, size, "\x93NUMPY", "array.npy");
    read_all(path);
}
