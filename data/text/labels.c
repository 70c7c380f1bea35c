/* Names get numbers as they come, and are put in byte order at the end. */
#include "data/text/labels.h"

#include "core/memory.h"
#include "formats/by_name.h"

#include <math.h>

#define REFUSE(labels, record, format, ...) \
    skf__fail(SKF_EFORMAT, (labels)->who, "%s, line %zu: " format, (labels)->path, (record)->line, __VA_ARGS__)

static bool add_name(skf__text_labels *labels, const char *name)
{
    if (labels->classes == SKF__MAX_CLASSES)
        return skf__fail(SKF_ELIMIT, labels->who, "%s has more than %d classes", labels->path, SKF__MAX_CLASSES);
    if (!labels->numbers)
        labels->numbers = json_object();
    return json_object_set_new_nocheck(labels->numbers, name, json_integer(labels->classes++)) == 0 ||
           skf__fail(SKF_ENOMEM, labels->who, "out of memory for the labels of %s", labels->path);
}

bool skf__labels_start(skf__text_labels *labels)
{
    const skf_dataset_text_options *options = labels->options;
    for (size_t i = 0; i < options->class_count; i++) {
        if (!skf__given(options->classes, labels->who, "classes") ||
            !skf__given(options->classes[i], labels->who, "a class's name"))
            return false;
        if (json_object_get(labels->numbers, options->classes[i]))
            return skf__fail(SKF_EINVAL, labels->who, "classes has \"%s\" twice", options->classes[i]);
        if (!add_name(labels, options->classes[i]))
            return false;
    }
    return true;
}

bool skf__labels_add(skf__text_labels *labels, const skf__text_record *record, int32_t *number)
{
    const json_t *label = record->label;
    const char *name = json_string_value(label);
    const size_t given = labels->options->class_count;
    if (!name && !json_is_number(label) && !json_is_boolean(label))
        return REFUSE(labels, record, "%s", "the label is neither one number nor one name");
    *(name ? &labels->has_names : &labels->has_numbers) = true;
    if (labels->has_names && labels->has_numbers)
        return REFUSE(labels, record, "the label is a %s, unlike those before it", name ? "string" : "number");
    if (name && !json_object_get(labels->numbers, name)) {
        if (given > 0 || !*name)
            return REFUSE(labels, record, "the label \"%.80s\" is not one of the classes", name);
        if (!add_name(labels, name))
            return false;
    }
    const double value =
        json_is_true(label) ? 1 : json_number_value(name ? json_object_get(labels->numbers, name) : label);
    const int64_t limit = given > 0 ? (int64_t)given : SKF__MAX_CLASSES;
    if (!(value >= 0 && value < (double)limit && value == floor(value)))
        return REFUSE(labels, record, "the label %.10g is not a whole number from 0 to %lld", value,
                      (long long)limit - 1);
    *number = (int32_t)value;
    labels->classes = skf__max(labels->classes, *number + 1);
    return true;
}

bool skf__labels_finish(skf__text_labels *labels, skf__source *source)
{
    const skf_dataset_text_options *options = labels->options;
    if (options->class_count > 0 || !labels->has_names)
        return skf__source_set_classes(source, options->class_count > 0 ? options->classes : NULL, labels->classes);
    const size_t count = (size_t)labels->classes;
    const char **names = skf__calloc(count, sizeof *names);
    labels->order = names ? skf__calloc(count, sizeof *labels->order) : NULL;
    if (labels->order) {
        void *item = json_object_iter(labels->numbers);
        for (size_t i = 0; i < count; i++, item = json_object_iter_next(labels->numbers, item))
            names[i] = json_object_iter_key(item);
        skf__sort_by_name(names, count, sizeof *names);
        for (size_t i = 0; i < count; i++)
            labels->order[json_integer_value(json_object_get(labels->numbers, names[i]))] = (int32_t)i;
    }
    const bool ok = labels->order && skf__source_set_classes(source, names, labels->classes);
    skf__free(names);
    return ok;
}

void skf__labels_free(skf__text_labels *labels)
{
    json_decref(labels->numbers);
    skf__free(labels->order);
}
