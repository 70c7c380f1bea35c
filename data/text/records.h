/* The records of a text dataset's file, one at a time. */
#ifndef SKF_DATA_TEXT_RECORDS_H
#define SKF_DATA_TEXT_RECORDS_H

#include "formats/json.h"
#include "skiff/text.h"

typedef struct {
    const char *text; /* a prompt and its completion are joined */
    size_t bytes;
    size_t prompt_bytes;
    bool has_prompt;
    bool is_whole_file;
    const json_t *label; /* with `classify` */
    size_t line;         /* where it starts, from 1 */
} skf__text_record;

/* Calls `take` for each record, which lasts until it returns, and stops at the first error. */
bool skf__read_records(const char *path, const skf_dataset_text_options *options,
                       bool (*take)(const skf__text_record *record, void *user), void *user, const char *who);

#endif
