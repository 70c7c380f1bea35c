/* A CSV file whose header has been found, and its columns as numbers. */
#ifndef SKF_FORMATS_TABLE_TABLE_H
#define SKF_FORMATS_TABLE_TABLE_H

#include "core/tensor.h"
#include "formats/table/cells.h"
#include "skiff/csv.h"

typedef struct {
    int32_t *places; /* in a row */
    int32_t count;
} skf__csv_columns;

typedef struct {
    skf_csv_options options; /* with the dtype, the separator and the decimal mark settled */
    const char *path, *who;
    skf__csv_cells cells;
    const skf__csv_row *header; /* or NULL */
    const skf__csv_row *rows;   /* of data */
    int64_t row_count;
    int32_t width;
    skf__csv_columns chosen[2];
} skf__csv_table;

/* Each list of names gives one of `chosen`. With NULL, the first takes all the named columns that the second leaves,
 * and the second takes none. The table is to be closed whether or not this succeeds. */
bool skf__table_open(skf__csv_table *table, const char *path, const char *const lists[2],
                     const skf_csv_options *options, const char *who);
void skf__table_close(skf__csv_table *table);
/* [rows, columns] on the CPU, or NULL after an error. */
skf__tensor *skf__csv_numbers(const skf__csv_table *table, const skf__csv_columns *columns, skf_dtype dtype);
/* Raises an error about a cell, with `cause` after its place and its text, and returns false. */
bool skf__csv_refuse(const skf__csv_table *table, const skf__csv_row *row, int32_t column, skf_status status,
                     const char *cause);

/* The steps of opening. The first splits the text, and finds the separator and the header, which should have the names
 * that `wanted` lists in its rows. The second finds the decimal mark, which the third needs. */
bool skf__csv_find_header(skf__csv_table *table, const char *text, const skf__csv_cells wanted[2]);
bool skf__csv_find_decimal(skf__csv_table *table);
void skf__csv_drop_totals(skf__csv_table *table);

#endif
