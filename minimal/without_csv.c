/* Stands in for the reader of CSV files. */
#include "formats/table/cells.h"
#include "minimal/left_out.h"

bool skf__csv_split(skf__csv_cells *cells, const skf__csv_text *source, bool is_sample)
{
    return SKF__LEFT_OUT("csv", source->who, "reading a CSV file");
}
