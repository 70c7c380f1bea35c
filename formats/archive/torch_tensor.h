/* What PyTorch's pickled calls and references say about a tensor. */
#ifndef SKF_FORMATS_ARCHIVE_TORCH_TENSOR_H
#define SKF_FORMATS_ARCHIVE_TORCH_TENSOR_H

#include "formats/archive/pickle.h"

typedef struct {
    const char *storage, *dtype; /* their Python names */
    skf__stored_type stored;
} skf__torch_type;

typedef struct {
    char key[32];
    const skf__torch_type *type;
    int64_t count, first; /* elements: all of them, and those before the part that is referred to */
} skf__torch_storage;

typedef struct {
    skf__torch_storage storage;
    const skf__torch_type *type;
    skf_dims shape;
    int64_t strides[SKF_MAX_RANK];
    int64_t offset, bytes; /* of the span that it touches, which lies inside the storage */
} skf__torch_tensor;

bool skf__torch_read_storage(const skf__pickle *pickle, const skf__pickled *reference, skf__torch_storage *storage);
/* Whether the value is a call that makes a tensor, if perhaps of a kind that the next function refuses. */
bool skf__torch_is_tensor(const skf__pickle *pickle, const skf__pickled *value);
/* `name` is for messages. */
bool skf__torch_read_tensor(const skf__pickle *pickle, const skf__pickled *call, const char *name,
                            skf__torch_tensor *tensor);

#endif
