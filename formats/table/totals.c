/* Recognizes the row of totals with which a spreadsheet's table may end. */
#include "formats/table/number.h"
#include "formats/table/table.h"

#include <math.h>

static bool says_total(const char *cell)
{
    static const char *const words[] = {"total", "total:", "totals", "grand total", "sum",
                                        "sum:",  "summe",  "gesamt", "totale",      "totaal"};
    for (size_t i = 0; i < SKF__COUNT(words); i++)
        if (skf__compare_folded(cell, words[i]) == 0)
            return true;
    return false;
}

static bool read_number(const skf__csv_table *table, int64_t row, int32_t column, double *value)
{
    skf__spelling spelling;
    const bool is_number =
        skf__respell_number(skf__csv_cell(&table->cells, &table->rows[row], column), table->options.decimal, &spelling);
    *value = is_number ? skf__spelled_value(&spelling) : 0;
    return is_number;
}

/* A spreadsheet adds numbers before it rounds them for display. */
static bool ends_in_its_sum(const skf__csv_table *table, int32_t column)
{
    double total, sum = 0, value;
    if (!read_number(table, table->row_count - 1, column, &total) || total == 0)
        return false;
    for (int64_t row = 0; row < table->row_count - 1; row++)
        sum += read_number(table, row, column, &value) ? value : 0;
    return fabs(sum - total) <= 1e-3 * fabs(total);
}

void skf__csv_drop_totals(skf__csv_table *table)
{
    if (table->row_count < 2)
        return;
    const skf__csv_row *last = &table->rows[table->row_count - 1];
    bool is_labelled = false, adds_up = false;
    for (int32_t i = 0; !is_labelled && i < table->width; i++)
        is_labelled = says_total(skf__csv_cell(&table->cells, last, i));
    for (int32_t i = 0; is_labelled && !adds_up && i < table->width; i++)
        adds_up = ends_in_its_sum(table, i);
    if (is_labelled)
        skf__warn(table->who,
                  adds_up
                      ? "%s, line %u: left out a row of totals"
                      : "%s, line %u: the row is called a total, but no column adds up to it, so it is read as data",
                  table->path, last->line);
    table->row_count -= adds_up;
}
