/* What all datasets share: their life, splits and class names. */
#include "data/dataset.h"

#include "core/blame.h"
#include "core/memory.h"
#include "data/keyed_random.h"

#include <math.h>
#include <stdio.h>

skf_dataset *skf__dataset_new(size_t bytes, void (*release)(skf__source *source))
{
    skf_dataset *dataset = skf__calloc(1, sizeof *dataset);
    skf__source *source = dataset ? skf__calloc(1, bytes) : NULL;
    if (!source) {
        skf__free(dataset);
        return NULL;
    }
    source->refs = 1;
    source->release = release;
    dataset->source = source;
    return dataset;
}

skf_dataset *skf__dataset_finish(skf_dataset *dataset, bool ok)
{
    if (!ok) {
        skf_dataset_free(dataset);
        return NULL;
    }
    dataset->length = dataset->source->length;
    return dataset;
}

void skf_dataset_free(skf_dataset *dataset)
{
    if (dataset && skf__unref(&dataset->source->refs)) {
        dataset->source->release(dataset->source);
        skf__free(dataset->source->class_names);
        skf__free(dataset->source);
    }
    skf__free(dataset);
}

bool skf__source_set_classes(skf__source *source, const char *const *names, int64_t classes)
{
    enum { NUMBER_BYTES = 8 };
    if (!names && classes > SKF__MAX_CLASSES)
        classes = 0; /* such numbers are something other than labels */
    size_t bytes = (size_t)classes * sizeof(char *) + 1;
    for (int64_t i = 0; i < classes; i++)
        bytes += names ? strlen(names[i]) + 1 : NUMBER_BYTES;
    char **table = skf__malloc(bytes);
    if (!table)
        return false;
    char *text = (char *)(table + classes);
    for (int64_t i = 0; i < classes; i++) {
        table[i] = text;
        text += (names ? sprintf(text, "%s", names[i]) : sprintf(text, "%lld", (long long)i)) + 1;
    }
    skf__free(source->class_names);
    source->class_names = table;
    source->classes = classes;
    return true;
}

int64_t skf__source_index(const skf_dataset *dataset, int64_t index)
{
    for (int32_t i = dataset->split_count - 1; i >= 0; i--)
        index = skf__permuted(dataset->splits[i].key, dataset->splits[i].length, dataset->splits[i].start + index);
    return index;
}

static bool check_split(const skf_dataset *dataset, double fraction, const char *who)
{
    if (!skf__given(dataset, who, "dataset"))
        return false;
    if (!(fraction >= 0 && fraction <= 1))
        return skf__fail(SKF_EINVAL, who, "the fraction must lie between 0 and 1");
    return dataset->split_count < SKF__MAX_SPLITS ||
           skf__fail(SKF_ELIMIT, who, "a dataset can be split at most %d times", SKF__MAX_SPLITS);
}

skf_dataset *skf_dataset_split(skf_dataset *dataset, double fraction, uint64_t seed)
{
    SKF__BLAME("dataset_split");
    skf_dataset *part = check_split(dataset, fraction, "dataset_split") ? skf__malloc(sizeof *part) : NULL;
    if (!part)
        return NULL;
    const int64_t moved = skf__min(llround(fraction * (double)dataset->length), dataset->length);
    skf__split *split = &dataset->splits[dataset->split_count++];
    *split = (skf__split){.key = skf__derive_key(seed, UINT64_MAX), .length = dataset->length};
    *part = *dataset;
    part->length = moved;
    skf__ref(&part->source->refs);
    split->start = moved;
    dataset->length -= moved;
    return part;
}

int64_t skf_dataset_length(const skf_dataset *dataset)
{
    return skf__given(dataset, "dataset_length", "dataset") ? dataset->length : INT64_MIN;
}

int64_t skf_dataset_classes(const skf_dataset *dataset)
{
    SKF__BLAME("dataset_classes");
    return skf__given(dataset, "dataset_classes", "dataset") ? dataset->source->classes : INT64_MIN;
}

const char *skf_dataset_class_name(const skf_dataset *dataset, int64_t label)
{
    SKF__BLAME("dataset_class_name");
    if (!skf__given(dataset, "dataset_class_name", "dataset"))
        return NULL;
    if (label >= 0 && label < dataset->source->classes)
        return dataset->source->class_names[label];
    skf__raise(SKF_EINVAL, "dataset_class_name", "there is no label %lld among %lld classes", (long long)label,
               (long long)dataset->source->classes);
    return NULL;
}
