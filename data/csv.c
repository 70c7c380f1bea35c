/* The dataset of a CSV table's rows, and the numbering of its labels. */
#include "core/blame.h"
#include "core/memory.h"
#include "data/dataset.h"
#include "device/data.h"
#include "formats/table/number.h"
#include "formats/table/table.h"

#include <math.h>
#include <stdlib.h>

static const char who[] = "dataset_csv";

typedef struct {
    const char **names; /* sorted, or NULL if the labels are numbers */
    size_t count;
} class_list;

static const char *label_of(const skf__csv_table *table, int64_t row)
{
    return skf__csv_cell(&table->cells, &table->rows[row], table->chosen[1].places[0]);
}

static bool refuse_label(const skf__csv_table *table, int64_t row, const char *cause)
{
    return skf__csv_refuse(table, &table->rows[row], table->chosen[1].places[0], SKF_EFORMAT, cause);
}

/* NaN for a name. A whole number reads alike with either decimal mark, unless it has thousands. */
static double value_of(const skf__csv_table *table, int64_t row)
{
    skf__spelling spelling;
    const char *label = label_of(table, row), decimal = table->options.decimal;
    const bool is_number = skf__respell_number(label, decimal, &spelling) ||
                           skf__respell_number(label, decimal == '.' ? ',' : '.', &spelling);
    return is_number ? skf__spelled_value(&spelling) : NAN;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool number_names(const skf__csv_table *table, int64_t *labels, class_list *classes)
{
    const char **names = classes->names = skf__calloc((size_t)table->row_count, sizeof *names);
    if (!names)
        return false;
    for (int64_t row = 0; row < table->row_count; row++)
        names[row] = label_of(table, row);
    qsort((void *)names, (size_t)table->row_count, sizeof *names, by_text);
    for (int64_t i = 0; i < table->row_count; i++)
        if (i == 0 || strcmp(names[i], names[classes->count - 1]) != 0)
            names[classes->count++] = names[i];
    for (int64_t row = 0; row < table->row_count; row++) {
        const char *name = label_of(table, row);
        labels[row] =
            (const char **)bsearch((const void *)&name, (const void *)names, classes->count, sizeof *names, by_text) -
            names;
    }
    return true;
}

/* For pointers into the list of given classes. */
static int by_text_at(const void *a, const void *b)
{
    return by_text(*(const void *const *)a, *(const void *const *)b);
}

static bool look_up_names(const skf__csv_table *table, int64_t *labels)
{
    const char *const *given = table->options.classes;
    const size_t count = table->options.class_count;
    const char *const **sorted = skf__calloc(count, sizeof *sorted);
    bool ok = sorted != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = skf__given(*(sorted[i] = given + i), who, "a class's name");
    if (ok)
        qsort((void *)sorted, count, sizeof *sorted, by_text_at);
    for (size_t i = 1; ok && i < count; i++)
        ok = by_text_at((const void *)&sorted[i - 1], (const void *)&sorted[i]) != 0 ||
             skf__fail(SKF_EINVAL, who, "classes has \"%.80s\" twice", *sorted[i]);
    for (int64_t row = 0; ok && row < table->row_count; row++) {
        const char *const name = label_of(table, row), *const *const key = &name;
        const char *const *const *found =
            bsearch((const void *)&key, (const void *)sorted, count, sizeof *sorted, by_text_at);
        labels[row] = found ? *found - given : 0;
        ok = found || refuse_label(table, row, "is not among the classes");
    }
    skf__free((void *)sorted);
    return ok;
}

/* "None" or "NA" can name a class, but among numbers it is a gap. */
static bool fill_labels(const skf__csv_table *table, int64_t *labels, class_list *classes)
{
    bool has_names = false;
    for (int64_t row = 0; row < table->row_count; row++) {
        if (!*label_of(table, row))
            return refuse_label(table, row, "is empty, and a row needs a label");
        has_names = has_names || (isnan(value_of(table, row)) && !skf__is_missing(label_of(table, row)));
    }
    if (has_names)
        return number_names(table, labels, classes);
    for (int64_t row = 0; row < table->row_count; row++) {
        const double value = value_of(table, row);
        if (!(value >= 0 && value < SKF__MAX_CLASSES && value == floor(value)))
            return refuse_label(table, row, "is not a label: those are names, or whole numbers from 0 to 1048575");
        labels[row] = (int64_t)value;
    }
    return true;
}

static skf__tensor *read_labels(const skf__csv_table *table, class_list *classes)
{
    SKF__OWNED skf__tensor *t = skf__empty(&SKF_DIMS(table->row_count), SKF_I64, skf__cpu(), skf__row_major());
    const bool ok = t && (table->options.classes ? look_up_names(table, skf__access(t))
                                                 : t->numel == 0 || fill_labels(table, skf__access(t), classes));
    return ok ? skf__retain(t) : NULL;
}

static skf_dataset *dataset_of(const skf__csv_table *table)
{
    const skf_csv_options *options = &table->options;
    const skf__csv_columns *targets = &table->chosen[1];
    if (options->classify && targets->count != 1) {
        skf__raise(SKF_EINVAL, who, "classify needs one column as y, not %d", targets->count);
        return NULL;
    }
    if ((options->classes || options->class_count) &&
        !(options->classify && options->classes && options->class_count - 1 < SKF__MAX_CLASSES)) {
        skf__raise(SKF_EINVAL, who, "classes needs classify, and a class_count from 1 to %d", SKF__MAX_CLASSES);
        return NULL;
    }
    class_list classes = {0};
    SKF__OWNED skf__tensor *x = skf__csv_numbers(table, &table->chosen[0], options->dtype);
    SKF__OWNED skf__tensor *y = !x || targets->count == 0 ? NULL
                                : options->classify       ? read_labels(table, &classes)
                                                          : skf__csv_numbers(table, targets, options->dtype);
    skf_dataset *dataset =
        x && (y || targets->count == 0) ? skf__dataset_of_rows((skf__tensor *[SKF__FIELDS]){x, y}, who) : NULL;
    const char *const *names = options->classes ? options->classes : classes.names;
    const size_t count = options->classes ? options->class_count : classes.count;
    if (dataset && names)
        dataset = skf__dataset_finish(dataset, skf__source_set_classes(dataset->source, names, (int64_t)count));
    skf__free((void *)classes.names);
    return dataset;
}

skf_dataset *skf_dataset_csv_with(const char *path, const char *x, const char *y, const skf_csv_options *options)
{
    SKF__BLAME(who);
    skf__csv_table table;
    skf_dataset *dataset =
        skf__table_open(&table, path, (const char *[]){x, y}, options, who) ? dataset_of(&table) : NULL;
    skf__table_close(&table);
    return dataset;
}
