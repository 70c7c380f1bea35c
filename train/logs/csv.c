/* scalars.csv: a row for each point. Tags hold no line breaks, so a row is a line. */
#include "core/files/atomic_file.h"
#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/text.h"
#include "formats/input_file.h"
#include "train/logs/metrics.h"

#include <math.h>
#include <stdlib.h>

#define COLUMNS "step,tag,value,time"
static const char header[] = COLUMNS "\n";

/* For a last row with no line break, which is either a killed run's or an editor's: whether its time is complete. */
static bool is_whole(const char *row)
{
    const char *quote = strrchr(row, '"'), *time = quote && quote[1] == ',' ? strchr(quote + 2, ',') : NULL;
    const char *point = time ? time + 1 + strspn(time + 1, "0123456789") : "";
    return *point == '.' && strspn(point + 1, "0123456789") == 3;
}

/* Moves the whole rows from before `resume_step` to the front of `rows`, and returns where they end. */
static char *keep_rows(char *rows, const char *limit, int64_t resume_step)
{
    char *kept = rows;
    for (const char *row = rows, *end; (end = memchr(row, '\n', (size_t)(limit - row))); row = end + 1) {
        if (resume_step > 0 && strtoll(row, NULL, 10) >= resume_step)
            continue;
        memmove(kept, row, (size_t)(end + 1 - row));
        kept += end + 1 - row;
    }
    return kept;
}

/* `text` is the file, with room for two more bytes. A spreadsheet may have saved it. */
static bool trim_text(const char *path, char *text, size_t bytes, int64_t resume_step, const char *who)
{
    char *start = skf__after_byte_order_mark(text), *limit = text + bytes;
    if ((size_t)(limit - start) < strlen(header) && memcmp(start, header, (size_t)(limit - start)) == 0)
        return skf__write_file(path, header, strlen(header), who);
    const bool windows = strncmp(start, COLUMNS "\r\n", strlen(header) + 1) == 0;
    if (!windows && strncmp(start, header, strlen(header)) != 0)
        return skf__fail(SKF_EFORMAT, who, "%s has other columns than " COLUMNS "; use another folder", path);
    const bool completed = is_whole((char *)memrchr(text, '\n', bytes) + 1);
    if (completed)
        *limit++ = '\n';
    const size_t kept = (size_t)(keep_rows(start + strlen(header) + windows, limit, resume_step) - text);
    return (kept == bytes && !completed) || skf__write_file(path, text, kept, who);
}

static bool trim(const skf__input_file *old, int64_t resume_step, const char *who)
{
    const size_t bytes = (size_t)old->size;
    char *text = skf__calloc(bytes + 2, 1);
    const bool ok = text && skf__input_read(old, 0, text, bytes) && trim_text(old->path, text, bytes, resume_step, who);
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
