/* Finds a table's separator and its header, which may lie below a title, by trying each separator on the first rows. */
#include "core/memory.h"
#include "formats/table/number.h"
#include "formats/table/table.h"

#include <stdlib.h>

/* Where each fits as well as another, as with one column, the earlier is taken, which leaves commas to be decimal. */
static const char separators[] = "\t;|,";

typedef struct {
    const char **names; /* sorted */
    size_t count;
} name_set;

/* A row that may be the header. */
typedef struct {
    int32_t matches, filled; /* its cells that are wanted names, and those that are not empty */
    uint32_t line;
    char separator;
} candidate;

static int by_folded_name(const void *a, const void *b)
{
    return skf__compare_folded(*(const char *const *)a, *(const char *const *)b);
}

static bool gather_names(name_set *set, const skf__csv_cells wanted[2])
{
    if (!(set->names = skf__calloc(wanted[0].cell_count + wanted[1].cell_count + 1, sizeof *set->names)))
        return false;
    for (int list = 0; list < 2; list++)
        for (size_t i = 0; i < wanted[list].cell_count; i++)
            set->names[set->count++] = wanted[list].text + wanted[list].starts[i];
    qsort((void *)set->names, set->count, sizeof *set->names, by_folded_name);
    return true;
}

static bool is_better(candidate a, candidate b)
{
    return a.matches != b.matches ? a.matches > b.matches : a.filled > b.filled;
}

/* The commonest number of filled cells in a row, where a title's single one counts only if no row has more. */
static int32_t usual_width(const skf__csv_cells *sample)
{
    int32_t width = 1, most = 0;
    for (const skf__csv_row *row = sample->rows; row < sample->rows + sample->row_count; row++) {
        int32_t count = 0;
        for (size_t i = 0; row->filled > 1 && i < sample->row_count; i++)
            count += sample->rows[i].filled == row->filled;
        if (count > most || (count == most && count > 0 && row->filled > width)) {
            most = count;
            width = row->filled;
        }
    }
    return width;
}

/* Also for several numbers or empty cells that a wrong separator has left in one cell. */
static bool looks_like_data(const skf__csv_cells *sample, const skf__csv_row *row)
{
    for (int32_t i = 0; i < row->count; i++) {
        const char *cell = skf__csv_cell(sample, row, i);
        if (*cell && !cell[strspn(cell, separators)])
            return true;
        if (!cell[strspn(cell, "0123456789+-.,eE \t;|")] && strpbrk(cell, "0123456789") && *cell != 'e' && *cell != 'E')
            return true;
    }
    return false;
}

/* The row with most of the wanted names, or else the first as wide as the data. pandas leaves its index unnamed. */
static candidate best_row(const skf__csv_cells *sample, const name_set *wanted, bool is_first_row)
{
    candidate best = {0};
    const size_t rows = is_first_row && sample->row_count > 0 ? 1 : sample->row_count;
    for (size_t r = 0; r < rows; r++) {
        const skf__csv_row *row = &sample->rows[r];
        candidate own = {.filled = row->filled, .line = row->line};
        for (int32_t i = 0; i < row->count; i++) {
            const char *cell = skf__csv_cell(sample, row, i);
            own.matches += bsearch((const void *)&cell, (const void *)wanted->names, wanted->count, sizeof cell,
                                   by_folded_name) != NULL;
        }
        if ((own.matches > 0 || is_first_row) && is_better(own, best))
            best = own;
    }
    const int32_t width = rows > 0 ? usual_width(sample) : 0;
    for (size_t r = 0; best.line == 0 && r < rows; r++) {
        const skf__csv_row *row = &sample->rows[r];
        if (row->filled + !*skf__csv_cell(sample, row, 0) >= width)
            return looks_like_data(sample, row) ? best : (candidate){.filled = row->filled, .line = row->line};
    }
    return best;
}

/* Without names, commas may be decimal marks, so any other separator in the first row counts for more. */
static candidate first_row(const skf__csv_cells *sample, char separator)
{
    const skf__csv_row *row = sample->rows;
    return sample->row_count == 0 ? (candidate){0}
                                  : (candidate){row->count > 1 && separator != ',', row->count, .line = row->line};
}

static bool choose(skf__csv_table *table, skf__csv_text source, const name_set *wanted, candidate *best)
{
    const skf_csv_options *options = &table->options;
    const char given[] = {options->separator, '\0'};
    for (const char *separator = *given ? given : separators; *separator; separator++) {
        source.separator = *separator;
        if (!*given && *separator == ',' && options->decimal == ',' && options->no_header)
            continue;
        if (!skf__csv_split(&table->cells, &source, true))
            return false;
        candidate own = options->no_header ? first_row(&table->cells, *separator)
                                           : best_row(&table->cells, wanted, options->header_line > 0);
        own.separator = *separator;
        if (is_better(own, *best))
            *best = own;
    }
    return true;
}

static void skip_to_line(skf__csv_text *source, int64_t line)
{
    for (; source->line < line && *source->text; source->line++) {
        source->text += strcspn(source->text, "\n");
        source->text += *source->text == '\n';
    }
}

/* Excel's way to name the separator. */
static void take_declaration(skf__csv_table *table, skf__csv_text *source)
{
    const char *text = source->text + (*source->text == '"');
    if (strncmp(text, "sep=", 4) != 0 || !text[4] || !strchr(separators, text[4]))
        return;
    if (!table->options.separator)
        table->options.separator = text[4];
    skip_to_line(source, 2);
}

bool skf__csv_find_header(skf__csv_table *table, const char *text, const skf__csv_cells wanted[2])
{
    skf_csv_options *options = &table->options;
    skf__csv_text source = {text, 1, ',', table->path, table->who};
    take_declaration(table, &source);
    skip_to_line(&source, options->header_line);
    name_set names = {0};
    candidate best = {0};
    const bool ok = gather_names(&names, wanted) && choose(table, source, &names, &best);
    skf__free((void *)names.names);
    if (!ok)
        return false;
    /* With nothing found, splitting it all gives the reason if the text is at fault. */
    if (best.line == 0)
        best.separator = (char)(options->separator                                   ? options->separator
                                : source.text[strcspn(source.text, "\t;|\n")] == ';' ? ';'
                                                                                     : ',');
    options->separator = source.separator = best.separator;
    skip_to_line(&source, best.line);
    if (!skf__csv_split(&table->cells, &source, false))
        return false;
    if (table->cells.row_count == 0)
        return skf__fail(SKF_EFORMAT, table->who, "%s has no rows%s", table->path,
                         options->header_line ? " from header_line on" : "");
    if (best.line == 0)
        return skf__fail(
            SKF_EFORMAT, table->who,
            "%s has no row of names above its numbers; give header_line if the names are numbers too, or no_header",
            table->path);
    table->header = options->no_header ? NULL : table->cells.rows;
    return true;
}
