/* Every allocation of every reader and writer may fail. */
#include "core/handle.h"
#include "formats/dlpack_one.h"
#include "formats/idx.h"
#include "formats/safetensors.h"
#include "tests/sample_files.h"
#include "tests/scarce.h"

static skf_tensor through_safetensors(const char *path, skf_tensor t)
{
    const skf__safetensors_entry entry = {"t", skf__resolve(t, "save")};
    skf__safetensors *file =
        skf__safetensors_write(path, &entry, 1, NULL, 0, "save") ? skf__safetensors_open(path, "load") : NULL;
    t = skf__handle(file ? skf__safetensors_read(file, file->tensors) : NULL);
    skf__safetensors_close(file);
    return t;
}

static skf_tensor through(int format, const char *path, skf_tensor t)
{
    if (format == 0)
        return through_safetensors(path, t);
    if (format == 1)
        return skf_npy_write(path, t) == SKF_OK ? skf_npy_read(path) : SKF_NONE;
    if (format == 2)
        return skf_png_write(path, t) == SKF_OK ? skf_image_read(path) : SKF_NONE;
    return format == 3 ? skf_dlpack_import(skf_dlpack_export(t)) : skf__handle(skf__idx_read(path, "test"));
}

TEST_LOOP(a_failed_allocation_is_enomem_or_does_no_harm, 5)
{
    const char *path = sample_idx("file.gz", SKF_DIMS(3, 2, 2), (const uint8_t *)"\1\1\1\1\1\1\1\1\1\1\1\1");
    const skf_tensor t = skf_transpose(skf_ones(SKF_DIMS(3, 2, 2)), 1, 2);
    int failures = 0;
    bool reached = true;
    for (int64_t allowed = 0; reached; allowed++) {
        SKF_SCOPED;
        fail_allocation_after(allowed);
        const skf_tensor back = through(index, path, t);
        reached = allocation_failed();
        if (skf_error() == SKF_OK) {
            ASSERT_CLOSE(back, t, 0);
        } else {
            ASSERT_ERROR(SKF_ENOMEM, "");
            failures++;
        }
    }
    ck_assert_int_gt(failures, 0);
}
