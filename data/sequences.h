/* Fields whose first axis differs from sample to sample, and padding them into a batch. */
#ifndef SKF_DATA_SEQUENCES_H
#define SKF_DATA_SEQUENCES_H

#include "core/tensor.h"
#include "skiff/data.h"

/* One sample's value of such a field. It starts as zeros. */
typedef struct {
    void *data;
    int64_t length;
} skf__sequence;

/* Replaces the value with `length` steps of zeros. The field's first axis is ignored. NULL after an error. */
void *skf__sequence_resize(skf__sequence *sequence, const skf_field *field, int64_t length, const char *who);
/* A tensor [count, longest, ...] on the host. NULL after an error. */
skf__tensor *skf__pad_sequences(const skf__sequence *sequences, int64_t count, const skf_field *field, double padding);
/* Bools [count, longest] that are false at that padding. NULL after an error. */
skf__tensor *skf__mask_sequences(const skf__sequence *sequences, int64_t count);

#endif
