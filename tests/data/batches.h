/* Small datasets, and ways to see what a loader gives. */
#ifndef SKF_TESTS_DATA_BATCHES_H
#define SKF_TESTS_DATA_BATCHES_H

#include "tests/sample_files.h"

/* Sample i has x = {i} in f32 and y = i. */
skf_dataset *numbers(int64_t count);
/* `count` copies of one image, with y = 0, 1, 0, ... */
skf_dataset *copies(skf_tensor image, int64_t count);
/* Appends the labels of the next batch. False at the end of an epoch. */
bool next_labels(skf_loader *loader, int64_t *labels, int64_t *count);
/* The labels of what is left of the epoch. Returns how many. */
int64_t epoch_labels(skf_loader *loader, int64_t *labels);
/* The whole dataset as one batch, in the caller's scope. Frees the dataset. */
skf_batch whole(skf_dataset *dataset);

#endif
