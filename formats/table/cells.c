/* Collects the cells that libcsv finds, and the lines that they are on. */
#include "formats/table/cells.h"

#include "core/library.h"
#include "core/memory.h"
#include "core/sync.h"

#include <csv.h>
#include <string.h>

#define CSV_SYMBOLS(X)     \
    X(csv_init)            \
    X(csv_free)            \
    X(csv_set_delim)       \
    X(csv_set_blk_size)    \
    X(csv_get_buffer_size) \
    X(csv_parse)           \
    X(csv_fini)            \
    X(csv_error)

enum { SAMPLE_ROWS = 100, SAMPLE_CELLS = 1 << 20, LONGEST_FEED = 1 << 14 };

typedef struct {
    skf__csv_cells *cells;
    skf__csv_row row; /* in the making */
    uint32_t line;
    bool has_quotes, starved;
} splitter;

static struct {
    CSV_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_libcsv(void)
{
    const skf__library wanted = {
        "libcsv.so.3", "libcsv", "libcsv3", {"libcsv.so.3"}, .symbols = SKF__SYMBOLS(CSV_SYMBOLS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

/* Spreadsheets leave the no-break space too. */
static const char *trim(const char *cell, size_t *length)
{
    const char *end = cell + *length;
    while (cell < end && (*cell == ' ' || *cell == '\t' || (end - cell > 1 && memcmp(cell, "\xc2\xa0", 2) == 0)))
        cell += *cell == '\xc2' ? 2 : 1;
    while (cell < end && (end[-1] == ' ' || end[-1] == '\t' || (end - cell > 1 && memcmp(end - 2, "\xc2\xa0", 2) == 0)))
        end -= end[-1] == '\xa0' ? 2 : 1;
    *length = (size_t)(end - cell);
    return cell;
}

/* `data` is NULL for an empty cell without quotes. */
static void on_cell(void *data, size_t length, void *state)
{
    splitter *s = state;
    skf__csv_cells *cells = s->cells;
    const char *cell = trim(data ? data : "", &length);
    s->starved = s->starved || !SKF__RESERVE(cells->text, cells->text_room, cells->text_size + length + 1) ||
                 !SKF__RESERVE(cells->starts, cells->cell_room, cells->cell_count + 1);
    if (s->starved)
        return;
    cells->starts[cells->cell_count++] = (uint32_t)cells->text_size;
    *(char *)mempcpy(cells->text + cells->text_size, cell, length) = '\0';
    cells->text_size += length + 1;
    s->row.count++;
    s->row.filled += length > 0;
    s->has_quotes = data != NULL;
}

static void on_row(int last, void *state)
{
    (void)last;
    splitter *s = state;
    skf__csv_cells *cells = s->cells;
    if (s->row.count > SKF__CSV_MAX_COLUMNS)
        return;
    if (s->row.filled == 0 && !(s->row.count == 1 && s->has_quotes))
        cells->cell_count = s->row.first;
    else if (!(s->starved = s->starved || !SKF__RESERVE(cells->rows, cells->row_room, cells->row_count + 1)))
        cells->rows[cells->row_count++] = s->row;
    s->row = (skf__csv_row){s->line + 1, .first = (uint32_t)cells->cell_count};
}

static bool is_too_large(const splitter *s, struct csv_parser *parser)
{
    return s->row.count > SKF__CSV_MAX_COLUMNS || library.csv_get_buffer_size(parser) > SKF__CSV_MAX_CELL;
}

/* Line by line, so that each row knows its own. False if it stopped at a fault. */
static bool feed(splitter *s, struct csv_parser *parser, const char *text, bool is_sample)
{
    for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
        length = left < LONGEST_FEED ? left : LONGEST_FEED;
        const char *end = memchr(text, '\n', length);
        length = end ? (size_t)(end + 1 - text) : length;
        if (library.csv_parse(parser, text, length, on_cell, on_row, s) != length || s->starved ||
            is_too_large(s, parser))
            return false;
        s->line += end != NULL;
        if (is_sample && (s->cells->row_count >= SAMPLE_ROWS || s->row.first >= SAMPLE_CELLS))
            return true;
    }
    return library.csv_fini(parser, on_cell, on_row, s) == 0 && !s->starved && !is_too_large(s, parser);
}

static bool explain(const splitter *s, struct csv_parser *parser, const skf__csv_text *source, bool is_sample)
{
    if (s->starved || library.csv_error(parser) == CSV_ENOMEM)
        return skf__fail(SKF_ENOMEM, source->who, "out of memory for the cells of %s", source->path);
    if (is_sample)
        return true;
    if (s->row.count > SKF__CSV_MAX_COLUMNS)
        return skf__fail(SKF_ELIMIT, source->who, "%s, line %u: the row is past the limit of %d columns", source->path,
                         s->row.line, SKF__CSV_MAX_COLUMNS);
    if (is_too_large(s, parser))
        return skf__fail(SKF_ELIMIT, source->who,
                         "%s, line %u, column %d: the cell is past the limit of %d bytes; a quote may not be closed",
                         source->path, s->row.line, s->row.count + 1, SKF__CSV_MAX_CELL);
    return skf__fail(SKF_EFORMAT, source->who,
                     "%s, line %u, column %d: a quote is not closed, or stands inside the cell without being doubled",
                     source->path, s->row.line, s->row.count + 1);
}

bool skf__csv_split(skf__csv_cells *cells, const skf__csv_text *source, bool is_sample)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_libcsv);
    if (!library.ready)
        return skf__fail(SKF_EUNSUPPORTED, source->who, "%s", library.why.text);
    struct csv_parser parser;
    library.csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    library.csv_set_delim(&parser, (unsigned char)source->separator);
    library.csv_set_blk_size(&parser, LONGEST_FEED);
    cells->text_size = cells->cell_count = cells->row_count = 0;
    splitter s = {cells, .row.line = source->line, .line = source->line};
    const bool ok = feed(&s, &parser, source->text, is_sample) || explain(&s, &parser, source, is_sample);
    library.csv_free(&parser);
    return ok;
}
