/* Opens a table: checks its rows against its header, and finds the columns that were asked for. */
#include "formats/table/table.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/text.h"
#include "device/data.h"
#include "formats/table/number.h"
#include "formats/text_input.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    int32_t place;
} named_column;

static bool check_options(skf_csv_options *options, const char *who)
{
    const char separator = options->separator;
    options->dtype = options->dtype ? options->dtype : SKF_F32;
    if (!skf__check_dtype(options->dtype, who))
        return false;
    if (separator == '"' || separator == '\n' || separator == '\r' || (unsigned char)separator >= 0x80)
        return skf__fail(SKF_EINVAL, who,
                         "the separator must be an ASCII character other than a quote or a line's end");
    if (options->decimal && options->decimal != '.' && options->decimal != ',')
        return skf__fail(SKF_EINVAL, who, "decimal must be '.' or ','");
    if (options->header_line < 0 || (options->header_line > 0 && options->no_header))
        return skf__fail(SKF_EINVAL, who, "header_line counts from 1, and does not go with no_header");
    return !options->allow_missing || skf__is_float(options->dtype) ||
           skf__fail(SKF_EDTYPE, who, "allow_missing needs a float dtype, since %s has no NaN",
                     skf__dtype_name(options->dtype));
}

static bool split_names(skf__csv_cells *names, const char *list, const char *who)
{
    if (!list)
        return true;
    if (!skf__csv_split(names, &(skf__csv_text){list, 1, ',', "the list of columns", who}, false))
        return false;
    return (names->row_count == 1 && names->rows->filled == names->rows->count) ||
           skf__fail(SKF_EINVAL, who, "the list of columns \"%.200s\" has an empty name or several lines", list);
}

/* A row that is too short or too long has its numbers in the wrong columns. */
static bool take_rows(skf__csv_table *table)
{
    const skf__csv_cells *cells = &table->cells;
    const skf__csv_row *first = cells->rows;
    skf__csv_row *rows = cells->rows + (table->header != NULL);
    table->rows = rows;
    table->width = first->count;
    while (table->header && table->width > 1 && !*skf__csv_cell(cells, first, table->width - 1))
        table->width--;
    for (const skf__csv_row *row = rows; row < cells->rows + cells->row_count; row++) {
        if (row->filled == 0 && table->width > 1)
            continue;
        int32_t used = row->count;
        while (used > table->width && !*skf__csv_cell(cells, row, used - 1))
            used--;
        if (used != table->width && row->count != first->count)
            return skf__fail(
                SKF_EFORMAT, table->who, "%s, line %u, column %d: the row has %d cells, but line %u has %d%s",
                table->path, row->line, (int)skf__min(used, table->width) + 1, used, first->line, table->width,
                used > table->width && table->options.separator == ',' ? "; a cell with a comma needs quotes" : "");
        rows[table->row_count++] = *row;
    }
    return true;
}

static int by_folded_name(const void *a, const void *b)
{
    return skf__compare_folded(((const named_column *)a)->name, ((const named_column *)b)->name);
}

static bool refuse_name(const skf__csv_table *table, const char *name)
{
    enum { MOST_LISTED = 20 };
    char names[1024] = "";
    for (int32_t i = 0; i < table->width && i < MOST_LISTED; i++)
        skf__append_text(names, sizeof names, "%s\"%.40s\"", i ? ", " : "",
                         skf__csv_cell(&table->cells, table->header, i));
    return skf__fail(SKF_EFORMAT, table->who, "%s, line %u: the header has no column \"%.200s\"; it has %s%s",
                     table->path, table->header->line, name, names, table->width > MOST_LISTED ? ", ..." : "");
}

/* A name in another case serves if none is exact. */
static bool find_name(const skf__csv_table *table, const named_column *sorted, const char *name, int32_t *place)
{
    const named_column key = {name, 0}, *end = sorted + table->width;
    const named_column *first = bsearch(&key, sorted, (size_t)table->width, sizeof key, by_folded_name);
    if (!first)
        return refuse_name(table, name);
    while (first > sorted && by_folded_name(first - 1, &key) == 0)
        first--;
    int32_t alike = 0, exact = 0;
    *place = first->place;
    for (const named_column *column = first; column < end && by_folded_name(column, &key) == 0; column++, alike++)
        if (strcmp(column->name, name) == 0 && ++exact)
            *place = column->place;
    return exact == 1 || alike == 1 ||
           skf__fail(SKF_EFORMAT, table->who, "%s, line %u: %d columns are called \"%.200s\"", table->path,
                     table->header->line, exact ? exact : alike, name);
}

static bool find_number(const skf__csv_table *table, const char *name, int32_t *place)
{
    char *end;
    const long number = strtol(name, &end, 10);
    if (*end || number < 1 || number > table->width)
        return skf__fail(SKF_EFORMAT, table->who, "%s has no column \"%.200s\"; with no_header its columns are 1 to %d",
                         table->path, name, table->width);
    *place = (int32_t)number - 1;
    return true;
}

static bool choose_named(skf__csv_table *table, const skf__csv_cells *names, skf__csv_columns *columns)
{
    named_column *sorted = skf__calloc((size_t)table->width, sizeof *sorted);
    bool ok = sorted && (columns->places = skf__calloc(names->cell_count, sizeof *columns->places));
    for (int32_t i = 0; ok && i < table->width; i++)
        sorted[i] = (named_column){skf__csv_cell(&table->cells, table->cells.rows, i), i};
    if (ok)
        qsort(sorted, (size_t)table->width, sizeof *sorted, by_folded_name);
    for (; ok && columns->count < names->rows->count; columns->count++) {
        const char *name = skf__csv_cell(names, names->rows, columns->count);
        int32_t *place = &columns->places[columns->count];
        ok = table->header ? find_name(table, sorted, name, place) : find_number(table, name, place);
    }
    skf__free(sorted);
    return ok;
}

static bool has_values(const skf__csv_table *table, int32_t column)
{
    for (int64_t i = 0; i < table->row_count; i++)
        if (*skf__csv_cell(&table->cells, &table->rows[i], column))
            return true;
    return false;
}

static bool choose_the_rest(skf__csv_table *table)
{
    skf__csv_columns *rest = &table->chosen[0];
    const skf__csv_columns *taken = &table->chosen[1];
    const int32_t width = table->width;
    if (!(rest->places = skf__calloc((size_t)width, sizeof *rest->places)))
        return false;
    /* The list is first the marks of the columns that are taken, and overwrites only those that it has passed. */
    for (int32_t i = 0; i < taken->count; i++)
        rest->places[taken->places[i]] = true;
    int32_t unnamed = -1;
    for (int32_t i = 0; i < width; i++) {
        const bool is_named = table->header && *skf__csv_cell(&table->cells, table->header, i);
        if (rest->places[i] || (!is_named && (unnamed >= 0 || !has_values(table, i))))
            continue;
        if (is_named || !table->header)
            rest->places[rest->count++] = i;
        else
            unnamed = i;
    }
    if (unnamed >= 0)
        skf__warn(table->who, "left out the columns of %s that have no name, such as column %d", table->path,
                  unnamed + 1);
    return rest->count > 0 || skf__fail(SKF_EFORMAT, table->who, "%s has no further columns to read", table->path);
}

bool skf__table_open(skf__csv_table *table, const char *path, const char *const lists[2],
                     const skf_csv_options *options, const char *who)
{
    *table = (skf__csv_table){.path = path, .who = who};
    skf__csv_cells names[2] = {{0}};
    size_t bytes;
    bool ok = skf_error() == SKF_OK && SKF__COPY_OPTIONS(&table->options, options, who) &&
              check_options(&table->options, who) && split_names(&names[0], lists[0], who) &&
              split_names(&names[1], lists[1], who);
    char *text = ok ? skf__read_text(path, &bytes, who) : NULL;
    ok = text && skf__csv_find_header(table, text, names) && take_rows(table);
    skf__free(text);
    for (int i = 0; ok && i < 2; i++)
        ok = !lists[i] || choose_named(table, &names[i], &table->chosen[i]);
    skf__csv_cells_free(&names[0]);
    skf__csv_cells_free(&names[1]);
    if (!ok || (!lists[0] && !choose_the_rest(table)) || !skf__csv_find_decimal(table))
        return false;
    skf__csv_drop_totals(table);
    return true;
}

void skf__table_close(skf__csv_table *table)
{
    skf__csv_cells_free(&table->cells);
    skf__free(table->chosen[0].places);
    skf__free(table->chosen[1].places);
}

skf_tensor skf_csv_read_with(const char *path, const char *columns, const skf_csv_options *options)
{
    const char *who = "csv_read";
    SKF__BLAME(who);
    skf__csv_table table;
    const bool ok = skf__table_open(&table, path, (const char *[]){columns, NULL}, options, who) &&
                    (!table.options.classify || skf__fail(SKF_EINVAL, who, "classify is for skf_dataset_csv"));
    skf__device *device = ok ? skf__find_device(NULL, who) : NULL;
    SKF__OWNED skf__tensor *t = device ? skf__csv_numbers(&table, &table.chosen[0], table.options.dtype) : NULL;
    skf__table_close(&table);
    if (!t)
        return SKF__POISON;
    return skf__handle(device->is_host ? skf__retain(t) : skf__convert(t, t->dtype, device, skf__row_major()));
}
