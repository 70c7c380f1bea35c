/* Numbering the labels of a text dataset, which are all numbers or all names. */
#ifndef SKF_DATA_TEXT_LABELS_H
#define SKF_DATA_TEXT_LABELS_H

#include "data/dataset.h"
#include "data/text/records.h"

typedef struct {
    const skf_dataset_text_options *options;
    const char *path, *who;
    json_t *numbers; /* of the names, as given or in the order in which they came */
    int64_t classes; /* one more than the largest number so far */
    bool has_names, has_numbers;
    int32_t *order; /* once it is finished, the final number for each one so far; NULL if they stay */
} skf__text_labels;

/* `labels` starts as zeros but for its first three fields, and is freed whatever the results of these are. */
bool skf__labels_start(skf__text_labels *labels);
bool skf__labels_add(skf__text_labels *labels, const skf__text_record *record, int32_t *number);
/* Gives the source its classes. */
bool skf__labels_finish(skf__text_labels *labels, skf__source *source);
void skf__labels_free(skf__text_labels *labels);

#endif
