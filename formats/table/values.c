/* Finds a table's decimal mark, and reads its cells as numbers. */
#include "core/text.h"
#include "device/data.h"
#include "formats/table/number.h"
#include "formats/table/table.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* Which decimal marks a cell can be read with. */
typedef enum { NO_SIGN, POINT_ONLY, COMMA_ONLY, EITHER, SIGNS } sign;

/* The first cell with each sign. */
typedef struct {
    const skf__csv_row *row[SIGNS];
    int32_t column[SIGNS];
    bool has_doubtful_comma;
} evidence;

bool skf__csv_refuse(const skf__csv_table *table, const skf__csv_row *row, int32_t column, skf_status status,
                     const char *cause)
{
    const char *cell = skf__csv_cell(&table->cells, row, column);
    char name[96] = "", quoted[96] = "";
    if (table->header)
        skf__append_text(name, sizeof name, " (\"%.80s\")", skf__csv_cell(&table->cells, table->header, column));
    skf__append_text(quoted, sizeof quoted, *cell ? "\"%.*s\"" : "the cell",
                     (int)skf__min((int64_t)strcspn(cell, "\n"), 80), cell);
    return skf__fail(status, table->who, "%s, line %u, column %d%s: %s %s", table->path, row->line, column + 1, name,
                     quoted, cause);
}

static sign sign_of(const char *cell)
{
    skf__spelling spelling;
    if (!strpbrk(cell, ".,"))
        return NO_SIGN;
    return (sign)(POINT_ONLY * skf__respell_number(cell, '.', &spelling) +
                  COMMA_ONLY * skf__respell_number(cell, ',', &spelling));
}

static void observe(const skf__csv_table *table, const skf__csv_row *row, int32_t column, evidence *seen)
{
    const char *cell = skf__csv_cell(&table->cells, row, column);
    /* Once a point is certain, only a comma can tell anything new. */
    const sign found = seen->row[POINT_ONLY] && !strchr(cell, ',') ? NO_SIGN : sign_of(cell);
    const bool is_doubtful_comma = found == EITHER && strchr(cell, ',');
    if (!seen->row[found] || (is_doubtful_comma && !seen->has_doubtful_comma)) {
        seen->row[found] = row;
        seen->column[found] = column;
    }
    seen->has_doubtful_comma |= is_doubtful_comma;
}

static evidence survey(const skf__csv_table *table, bool all_columns)
{
    evidence seen = {0};
    for (const skf__csv_row *row = table->rows; row < table->rows + table->row_count; row++) {
        for (int32_t i = 0; all_columns && i < table->width; i++)
            observe(table, row, i, &seen);
        for (int list = 0; !all_columns && list < 2 - table->options.classify; list++)
            for (int32_t i = 0; i < table->chosen[list].count; i++)
                observe(table, row, table->chosen[list].places[i], &seen);
    }
    return seen;
}

static bool refuse_mixture(const skf__csv_table *table, const evidence *seen)
{
    const sign later = seen->row[COMMA_ONLY] >= seen->row[POINT_ONLY] ? COMMA_ONLY : POINT_ONLY,
               earlier = EITHER - later;
    char cause[192] = "";
    skf__append_text(cause, sizeof cause, "has a decimal %s, but \"%.80s\" on line %u has a decimal %s",
                     later == COMMA_ONLY ? "comma" : "point",
                     skf__csv_cell(&table->cells, seen->row[earlier], seen->column[earlier]), seen->row[earlier]->line,
                     later == COMMA_ONLY ? "point" : "comma");
    return skf__csv_refuse(table, seen->row[later], seen->column[later], SKF_EFORMAT, cause);
}

bool skf__csv_find_decimal(skf__csv_table *table)
{
    char *decimal = &table->options.decimal;
    if (*decimal)
        return true;
    const evidence seen = survey(table, false);
    if (seen.row[POINT_ONLY] && seen.row[COMMA_ONLY])
        return refuse_mixture(table, &seen);
    *decimal = seen.row[COMMA_ONLY] ? ',' : '.';
    if (seen.row[POINT_ONLY] || seen.row[COMMA_ONLY] || !seen.row[EITHER])
        return true;
    /* Commas separate where points are decimal. Elsewhere the other columns may tell. */
    if (table->options.separator == ',' && !seen.has_doubtful_comma)
        return true;
    const evidence all = survey(table, true);
    *decimal = all.row[COMMA_ONLY] ? ',' : '.';
    if (!all.row[POINT_ONLY] != !all.row[COMMA_ONLY] ||
        (!all.row[COMMA_ONLY] && !seen.has_doubtful_comma && table->options.separator != ';'))
        return true;
    return skf__csv_refuse(
        table, seen.row[EITHER], seen.column[EITHER], SKF_EFORMAT,
        "may have a decimal mark or a mark of thousands, and no other number tells; set decimal to '.' or ','");
}

/* False if the dtype would hold another number, and not merely a rounded float. */
static bool store(void *data, skf_dtype dtype, int64_t index, const skf__spelling *spelling)
{
    if (dtype == SKF_I64 && spelling->is_integer) {
        errno = 0;
        ((int64_t *)data)[index] = strtoll(spelling->text, NULL, 10);
        return errno == 0;
    }
    const double value = skf__spelled_value(spelling);
    if (!skf__is_float(dtype) && !(fabs(value) <= 0x1p53))
        return false;
    skf__store_double(data, dtype, index, value);
    const double held = skf__load_double(data, dtype, index);
    return skf__is_float(dtype) ? isfinite(held) || strchr(spelling->text, 'n') : held == value;
}

static bool read_cell(const skf__csv_table *table, const skf__csv_row *row, int32_t column, const skf__tensor *t,
                      void *data, int64_t index)
{
    const char *cell = skf__csv_cell(&table->cells, row, column);
    skf__spelling spelling;
    if (skf__respell_number(cell, table->options.decimal, &spelling)) {
        if (store(data, t->dtype, index, &spelling))
            return true;
        char cause[64] = "";
        skf__append_text(cause, sizeof cause, "does not fit in %s", skf__dtype_name(t->dtype));
        return skf__csv_refuse(table, row, column, SKF_EDTYPE, cause);
    }
    if (!skf__is_missing(cell))
        return skf__csv_refuse(table, row, column, SKF_EFORMAT,
                               sign_of(cell) == NO_SIGN        ? "is not a number"
                               : table->options.decimal == '.' ? "is not a number with a decimal point"
                                                               : "is not a number with a decimal comma");
    if (!table->options.allow_missing)
        return skf__csv_refuse(table, row, column, SKF_EFORMAT,
                               *cell ? "is a missing value; allow_missing reads it as NaN"
                                     : "is empty; allow_missing reads it as NaN");
    skf__store_double(data, t->dtype, index, NAN);
    return true;
}

skf__tensor *skf__csv_numbers(const skf__csv_table *table, const skf__csv_columns *columns, skf_dtype dtype)
{
    SKF__OWNED skf__tensor *t =
        skf__empty(&SKF_DIMS(table->row_count, columns->count), dtype, skf__cpu(), skf__row_major());
    void *data = t && t->numel > 0 ? skf__access(t) : NULL;
    for (int64_t row = 0, index = 0; data && row < table->row_count; row++)
        for (int32_t i = 0; i < columns->count; i++)
            if (!read_cell(table, &table->rows[row], columns->places[i], t, data, index++))
                return NULL;
    return t ? skf__retain(t) : NULL;
}
