/* Splitting the text of a CSV file into rows of cells. */
#ifndef SKF_FORMATS_TABLE_CELLS_H
#define SKF_FORMATS_TABLE_CELLS_H

#include "core/memory.h"

enum { SKF__CSV_MAX_COLUMNS = 1 << 20, SKF__CSV_MAX_CELL = 1 << 20 };

typedef struct {
    uint32_t line;         /* on which it starts */
    uint32_t first;        /* its place among all the cells */
    int32_t count, filled; /* its cells, and those that are not empty */
} skf__csv_row;

/* Zeroed at first. Rows without a filled cell are left out, except for a lone "". */
typedef struct {
    char *text;       /* the cells as strings, without quotes and the spaces around them */
    uint32_t *starts; /* of each in `text` */
    skf__csv_row *rows;
    size_t text_size, text_room, cell_count, cell_room, row_count, row_room;
} skf__csv_cells;

typedef struct {
    const char *text; /* a string whose lines end in '\n' */
    uint32_t line;    /* the number of its first */
    char separator;
    const char *path, *who; /* for messages */
} skf__csv_text;

/* Replaces the cells. A sample is only the first rows, and ends with no error where the text is not valid. */
bool skf__csv_split(skf__csv_cells *cells, const skf__csv_text *source, bool is_sample);

static inline void skf__csv_cells_free(skf__csv_cells *cells)
{
    skf__free(cells->text);
    skf__free(cells->starts);
    skf__free(cells->rows);
}

/* "" past the row's end. */
static inline const char *skf__csv_cell(const skf__csv_cells *cells, const skf__csv_row *row, int32_t column)
{
    return column < row->count ? cells->text + cells->starts[row->first + (uint32_t)column] : "";
}

#endif
