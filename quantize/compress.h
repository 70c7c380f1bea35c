/* Packing a weight that is never whole in memory. */
#ifndef SKF_QUANTIZE_COMPRESS_H
#define SKF_QUANTIZE_COMPRESS_H

#include "nn/module.h"
#include "skiff/compress.h"

typedef struct {
    /* These rows of the weight, as a new row-major tensor of floats on the host, or NULL after an error. */
    skf__tensor *(*read)(const void *user, int64_t first, int64_t count);
    const void *user;
    int64_t step; /* rows at a time */
} skf__row_source;

/* Whether this linear layer or embedding would get codes in that format, row for row of its parameter. */
bool skf__packs_by_rows(skf_module *layer, skf_weight_format format);
/* skf_module_compress() on such a layer, whose own values it does not read. */
bool skf__compress_from_rows(skf_module *layer, skf_weight_format format, const skf__row_source *source);

#endif
