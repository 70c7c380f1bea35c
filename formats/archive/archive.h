/* PyTorch's files and NumPy's .npz, opened as if they were safetensors. */
#ifndef SKF_FORMATS_ARCHIVE_ARCHIVE_H
#define SKF_FORMATS_ARCHIVE_ARCHIVE_H

#include "formats/archive/zip.h"
#include "formats/safetensors.h"

/* A tensor as a view of stored elements. Its description has the `offset` and `bytes` of the span that it touches. */
typedef struct skf__archived {
    skf__zip *zip; /* NULL if the elements lie in the file itself */
    skf__zip_member member;
    int64_t strides[SKF_MAX_RANK];
    char name[];
} skf__archived;

/* What such a file has beside its descriptions. */
typedef struct skf__archive {
    skf__zip *zip;
    skf__archived **views;
    size_t view_count, view_room, tensor_room;
} skf__archive;

/* Opens safetensors, a PyTorch file or an .npz archive, as its contents tell. NULL after an error. */
skf__safetensors *skf__weights_open(const char *path, const char *who);
/* Leaves the file only the tensors whose names start with `prefix`, and takes that off. */
void skf__weights_narrow(skf__safetensors *file, const char *prefix);

/* Adds a tensor, of which `description` needs the name, shape, types, offset and bytes, and returns its view to be
 * given strides and a member. NULL after an error. */
skf__archived *skf__archive_add(skf__safetensors *file, skf__stored_tensor description);
/* These add a file's tensors. `pickle` is the member data.pkl, or NULL for PyTorch's format from before the zip. */
bool skf__torch_list(skf__safetensors *file, const skf__zip_member *pickle);
bool skf__npz_list(skf__safetensors *file);

#endif
