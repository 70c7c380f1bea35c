/* Datasets that lie in memory: tensors, and the .npy, IDX and CIFAR files that are read into tensors. */
#include "core/blame.h"
#include "core/files/text_file.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/tracer.h"
#include "data/dataset.h"
#include "device/data.h"
#include "formats/cifar.h"
#include "formats/idx.h"
#include "formats/input_file.h"
#include "formats/npy.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    skf__source base;
    skf__tensor *arrays[SKF__FIELDS]; /* row-major, on the CPU, and out of everyone's reach */
} array_source;

static bool read_rows(const skf__source *base, int64_t index, uint64_t seed, void *const *fields)
{
    (void)seed;
    const array_source *source = (const array_source *)base;
    for (int i = 0; i < SKF__FIELDS; i++)
        if (fields[i]) {
            const size_t bytes = skf__field_bytes(&base->fields[i]);
            memcpy(fields[i], (const char *)skf__access(source->arrays[i]) + (size_t)index * bytes, bytes);
        }
    return true;
}

static void release_arrays(skf__source *base)
{
    for (int i = 0; i < SKF__FIELDS; i++)
        skf__release(((array_source *)base)->arrays[i]);
}

static int64_t count_classes(const skf__tensor *y)
{
    double largest = -1;
    if (!y || y->shape.rank != 1 || skf__is_float(y->dtype))
        return 0;
    for (int64_t i = 0; i < y->numel; i++) {
        const double label = skf__load_double(skf__access(y), y->dtype, i);
        largest = label > largest ? label : largest;
    }
    return largest < SKF__MAX_CLASSES ? (int64_t)largest + 1 : 0;
}

static bool add_field(array_source *source, int i, skf__tensor *t, const char *who)
{
    static const char *const names[SKF__FIELDS] = {"x",        "y",        "extra[0]", "extra[1]",
                                                   "extra[2]", "extra[3]", "extra[4]", "extra[5]"};
    if (t->shape.rank == 0)
        return skf__fail(SKF_ESHAPE, who, "%s has no axis of samples", names[i]);
    if (i == 0)
        source->base.length = t->shape.dim[0];
    if (t->shape.dim[0] != source->base.length)
        return skf__fail(SKF_ESHAPE, who, "x has %lld samples, but %s is %s", (long long)source->base.length, names[i],
                         SKF__DIMS_TEXT(&t->shape));
    skf_field *field = &source->base.fields[i];
    *field = (skf_field){.shape.rank = t->shape.rank - 1, .dtype = t->dtype};
    memcpy(field->shape.dim, t->shape.dim + 1, (size_t)field->shape.rank * sizeof(int64_t));
    source->arrays[i] =
        t->device->is_host && t->row_major ? skf__retain(t) : skf__convert(t, t->dtype, skf__cpu(), skf__row_major());
    return source->arrays[i] && skf__force(source->arrays[i]);
}

skf_dataset *skf__dataset_of_rows(skf__tensor *const *tensors, const char *who)
{
    skf_dataset *dataset = skf__dataset_new(sizeof(array_source), release_arrays);
    if (!dataset)
        return NULL;
    array_source *source = (array_source *)dataset->source;
    source->base.read = read_rows;
    bool ok = true;
    for (int i = 0; ok && i < SKF__FIELDS; i++)
        ok = !tensors[i] || add_field(source, i, tensors[i], who);
    return skf__dataset_finish(dataset,
                               ok && skf__source_set_classes(&source->base, NULL, count_classes(source->arrays[1])));
}

skf_dataset *skf_dataset_tensors_with(skf_tensor x, skf_tensor y, const skf_dataset_tensors_options *options)
{
    const char *who = "dataset_tensors";
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)))
        return NULL;
    skf__tensor *snapshots[SKF__FIELDS] = {0};
    bool ok = true;
    for (int i = 0; ok && i < SKF__FIELDS; i++) {
        const skf_tensor handle = i == 0 ? x : i == 1 ? y : options->extra[i - 2];
        if (i > 0 && skf_is_none(handle))
            continue;
        const skf__tensor *t = skf__resolve(handle, who);
        ok = t && skf__note_host_read(t, who) && (snapshots[i] = skf__snapshot(t));
    }
    skf_dataset *dataset = ok ? skf__dataset_of_rows(snapshots, who) : NULL;
    for (int i = 0; i < SKF__FIELDS; i++)
        skf__release(snapshots[i]);
    return dataset;
}

skf_dataset *skf_dataset_npy(const char *x, const char *y)
{
    SKF__BLAME("dataset_npy");
    SKF__OWNED skf__tensor *inputs = skf__npy_read(x, "dataset_npy");
    SKF__OWNED skf__tensor *targets = inputs && y ? skf__npy_read(y, "dataset_npy") : NULL;
    if (!inputs || (y && !targets))
        return NULL;
    return skf__dataset_of_rows((skf__tensor *[SKF__FIELDS]){inputs, targets}, "dataset_npy");
}

static skf__tensor *read_idx_labels(const char *path, const skf__tensor *images, const char *who)
{
    SKF__OWNED skf__tensor *t = skf__idx_read(path, who);
    if (!t)
        return NULL;
    if (t->shape.rank == 1 && !skf__is_float(t->dtype) && t->numel == images->shape.dim[0])
        return skf__convert(t, SKF_I64, skf__cpu(), skf__row_major());
    skf__raise(SKF_EFORMAT, who, "%s holds %s %s, not a label for each of the %lld images", path,
               skf__dtype_name(t->dtype), SKF__DIMS_TEXT(&t->shape), (long long)images->shape.dim[0]);
    return NULL;
}

skf_dataset *skf_dataset_idx(const char *images, const char *labels)
{
    const char *who = "dataset_idx";
    SKF__BLAME(who);
    SKF__OWNED skf__tensor *x = skf__idx_read(images, who);
    if (!x)
        return NULL;
    if (x->shape.rank != 3 || skf__product(&x->shape, 1, 3) == 0) {
        skf__raise(SKF_EFORMAT, who, "%s holds %s, not images [N, H, W]%s", images, SKF__DIMS_TEXT(&x->shape),
                   x->shape.rank == 1 ? "; the labels are the second argument" : "");
        return NULL;
    }
    SKF__OWNED skf__tensor *y = labels ? read_idx_labels(labels, x, who) : NULL;
    skf_dataset *dataset = y || !labels ? skf__dataset_of_rows((skf__tensor *[SKF__FIELDS]){x, y}, who) : NULL;
    if (dataset)
        dataset->source->is_image = true;
    return dataset;
}

enum { CIFAR_PARTS = 5, CIFAR_MOST_CLASSES = 100, CIFAR_NAMES_BYTES = 8192 };

/* A folder without its list of names keeps the numbers. */
static bool read_cifar_names(skf__source *source, const char *folder, const char *who)
{
    char path[PATH_MAX], text[CIFAR_NAMES_BYTES] = {0}, *rest = NULL;
    snprintf(path, sizeof path, "%s/%s", folder,
             source->classes == 10   ? "batches.meta.txt"
             : source->classes == 20 ? "coarse_label_names.txt"
                                     : "fine_label_names.txt");
    if (access(path, F_OK) != 0)
        return true;
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who) ||
        !skf__input_read(&file, 0, text, (size_t)skf__min(file.size, sizeof text - 1)))
        return false;
    const char *names[CIFAR_MOST_CLASSES];
    int64_t count = 0;
    for (char *line = strtok_r(skf__after_byte_order_mark(text), "\r\n", &rest); line && count < source->classes;
         line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        for (char *end = line + strlen(line); end > line && strchr(" \t", end[-1]);)
            *--end = '\0';
        if (*line)
            names[count++] = line;
    }
    if (count < source->classes)
        return skf__fail(SKF_EFORMAT, who, "%s names %lld classes, not %lld; it needs UTF-8 text, a name to a line",
                         path, (long long)count, (long long)source->classes);
    return skf__source_set_classes(source, names, source->classes);
}

/* Returns how many files make up the wanted set, or 0 after an error. */
static size_t find_cifar_files(const char *folder, bool test, char paths[CIFAR_PARTS][PATH_MAX], const char *who)
{
    snprintf(paths[0], PATH_MAX, "%s/%s.bin", folder, test ? "test" : "train");
    if (access(paths[0], F_OK) == 0)
        return 1;
    for (int i = 0; i < CIFAR_PARTS; i++)
        snprintf(paths[i], PATH_MAX, "%s/data_batch_%d.bin", folder, i + 1);
    if (test)
        snprintf(paths[0], PATH_MAX, "%s/test_batch.bin", folder);
    if (access(paths[0], F_OK) == 0)
        return test ? 1 : CIFAR_PARTS;
    skf__raise(SKF_EIO, who, "%s has no %s; it must hold CIFAR's binary version, not its Python one", folder,
               test ? "test_batch.bin or test.bin" : "data_batch_1.bin or train.bin");
    return 0;
}

skf_dataset *skf_dataset_cifar_with(const char *path, const skf_dataset_cifar_options *options)
{
    const char *who = "dataset_cifar";
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)) || !skf__given(path, who, "path"))
        return NULL;
    struct stat status;
    const bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    char found[CIFAR_PARTS][PATH_MAX];
    const char *paths[CIFAR_PARTS] = {is_folder ? found[0] : path, found[1], found[2], found[3], found[4]};
    const size_t count = is_folder ? find_cifar_files(path, options->test, found, who) : 1;
    skf__cifar cifar;
    if (count == 0 || !skf__cifar_read(paths, count, options->coarse, &cifar, who))
        return NULL;
    skf_dataset *dataset = skf__dataset_of_rows((skf__tensor *[SKF__FIELDS]){cifar.images, cifar.labels}, who);
    skf__release(cifar.images);
    skf__release(cifar.labels);
    if (!dataset)
        return NULL;
    dataset->source->is_image = true;
    return skf__dataset_finish(dataset, skf__source_set_classes(dataset->source, NULL, cifar.classes) &&
                                            (!is_folder || read_cifar_names(dataset->source, path, who)));
}
