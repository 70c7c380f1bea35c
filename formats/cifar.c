/* CIFAR: records of one label byte (two in CIFAR-100, coarse then fine) and three planes of 32 x 32 pixels. */
#include "formats/cifar.h"

#include "device/data.h"
#include "formats/input_file.h"

enum { PIXELS = 3 * 32 * 32 };

/* Sets `label_bytes` from the first file, and adds the file's records to `total`. */
static bool measure(const char *path, int64_t *label_bytes, int64_t *total, const char *who)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who))
        return false;
    if (*label_bytes == 0)
        *label_bytes = file.size % (PIXELS + 1) == 0 ? 1 : 2;
    if (file.size == 0 || file.size % (PIXELS + *label_bytes) != 0)
        return skf__input_refuse(&file, "a whole number of records of CIFAR's binary version");
    *total += file.size / (PIXELS + *label_bytes);
    return true;
}

static bool read_records(const char *path, int64_t label_bytes, bool coarse, const skf__cifar *cifar, int64_t *next,
                         const char *who)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who))
        return false;
    const int64_t size = PIXELS + label_bytes;
    for (int64_t i = 0; i < file.size / size && *next < cifar->labels->numel; i++, ++*next) {
        uint8_t record[PIXELS + 2];
        if (!skf__input_read(&file, i * size, record, (size_t)size))
            return false;
        const int64_t label = record[coarse ? 0 : label_bytes - 1];
        if (label >= cifar->classes)
            return skf__fail(SKF_EFORMAT, who, "%s: record %lld has label %lld, but there are %lld classes", path,
                             (long long)i, (long long)label, (long long)cifar->classes);
        ((int64_t *)skf__access(cifar->labels))[*next] = label;
        memcpy((uint8_t *)skf__access(cifar->images) + *next * PIXELS, record + label_bytes, PIXELS);
    }
    return true;
}

bool skf__cifar_read(const char *const *paths, size_t count, bool coarse, skf__cifar *cifar, const char *who)
{
    int64_t label_bytes = 0, total = 0, next = 0;
    for (size_t i = 0; i < count; i++)
        if (!measure(paths[i], &label_bytes, &total, who))
            return false;
    if (coarse && label_bytes == 1)
        return skf__fail(SKF_EINVAL, who, "%s is CIFAR-10, which has no coarse labels", paths[0]);
    SKF__OWNED skf__tensor *images = skf__empty(&SKF_DIMS(total, 3, 32, 32), SKF_U8, skf__cpu(), skf__row_major());
    SKF__OWNED skf__tensor *labels = skf__empty(&SKF_DIMS(total), SKF_I64, skf__cpu(), skf__row_major());
    const skf__cifar result = {images, labels, label_bytes == 1 ? 10 : coarse ? 20 : 100};
    if (!images || !labels)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_records(paths[i], label_bytes, coarse, &result, &next, who))
            return false;
    if (next != total)
        return skf__fail(SKF_EIO, who, "%s changed while it was being read", paths[0]);
    *cifar = (skf__cifar){skf__retain(images), skf__retain(labels), result.classes};
    return true;
}
