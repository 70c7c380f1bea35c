/* scalars.csv: a row for each point. Tags hold no line breaks, so a row is a line. */
#include "core/memory.h"
#include "formats/atomic_file.h"
#include "formats/input_file.h"
#include "train/metrics.h"
#include "train/text.h"

#include <math.h>
#include <stdlib.h>

static const char header[] = "step,tag,value,time\n";

/* Moves the whole rows from before `resume_step` to the front, and returns where they end. */
static size_t keep_rows(char *text, size_t bytes, int64_t resume_step)
{
    size_t kept = strlen(header);
    const char *row = text + kept;
    for (const char *end; (end = memchr(row, '\n', (size_t)(text + bytes - row))); row = end + 1) {
        if (resume_step > 0 && strtoll(row, NULL, 10) >= resume_step)
            continue;
        memmove(text + kept, row, (size_t)(end + 1 - row));
        kept += (size_t)(end + 1 - row);
    }
    return kept;
}

/* Also drops half a row that a killed run left at the end. */
static bool trim(const skf__input_file *old, int64_t resume_step, const char *who)
{
    const size_t bytes = (size_t)old->size, header_bytes = strlen(header);
    char *text = skf__calloc(bytes + 1, 1);
    bool ok = text && skf__input_read(old, 0, text, bytes);
    if (ok && strncmp(text, header, bytes < header_bytes ? bytes : header_bytes) != 0)
        ok =
            skf__fail(SKF_EFORMAT, who, "%s has other columns than step,tag,value,time; use another folder", old->path);
    if (ok && bytes < header_bytes) {
        ok = skf__write_file(old->path, header, header_bytes, who);
    } else if (ok) {
        const size_t kept = keep_rows(text, bytes, resume_step);
        ok = kept == bytes || skf__write_file(old->path, text, kept, who);
    }
    skf__free(text);
    return ok;
}

bool skf__csv_open(skf__log_file *file, const char *folder, int64_t resume_step, const char *who)
{
    if (!skf__format_path(file->path, who, "%s/scalars.csv", folder) || !skf__log_file_open(file, who))
        return false;
    skf__log_file_close(file); /* it exists now, and trimming may replace it */
    SKF__INPUT skf__input_file old;
    return skf__input_open(&old, file->path, who) && trim(&old, resume_step, who) && skf__log_file_open(file, who);
}

bool skf__csv_add(const skf__log_file *file, const skf__metric *metric, const char *who)
{
    char row[2 * SKF__MAX_TAG_BYTES + 128] = "";
    /* A spreadsheet would run a cell that starts like a formula. */
    const bool like_formula = strpbrk(metric->tag, "=+-@") == metric->tag + strspn(metric->tag, " ");
    skf__append_text(row, sizeof row, "%lld,\"%s", (long long)metric->step, like_formula ? "'" : "");
    char *end = row + strlen(row);
    for (const char *at = metric->tag; *at; at++) {
        *end++ = *at;
        if (*at == '"')
            *end++ = '"';
    }
    skf__append_text(row, sizeof row, "\",%.17g,%.3f\n", isnan(metric->value) ? NAN : metric->value, metric->time);
    return skf__log_file_append(file, row, strlen(row), who);
}
