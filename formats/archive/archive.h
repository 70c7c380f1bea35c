/* PyTorch's files and NumPy's .npz, opened as if they were safetensors. */
#ifndef SKF_FORMATS_ARCHIVE_ARCHIVE_H
#define SKF_FORMATS_ARCHIVE_ARCHIVE_H

#include "formats/archive/zip.h"
#include "formats/safetensors.h"

/* A tensor as a strided view of stored elements. */
typedef struct {
    const char *name, *type_name;
    skf__stored_type type;
    skf_dims shape;
    int64_t strides[SKF_MAX_RANK];
    skf__zip_member member; /* that has the elements, if the file is a zip */
    int64_t offset, bytes;  /* of the span that it touches, in that member or else in the file */
} skf__archived_view;

/* What such a file has beside its descriptions. */
typedef struct skf__archive {
    skf__zip *zip;
    struct skf__view_file **views;
    size_t view_count, view_room, tensor_room;
    /* The span of the last view that was not row-major, which may be read in many pieces. */
    const struct skf__view_file *held_view;
    char *held_span;
} skf__archive;

/* Opens safetensors, a PyTorch file or an .npz archive, as its contents tell. NULL after an error. */
skf__safetensors *skf__weights_open(const char *path, const char *who);
/* Leaves the file only the tensors whose names start with `prefix`, and takes that off. */
void skf__weights_narrow(skf__safetensors *file, const char *prefix);

/* Copies the view, and gives the file a tensor whose input has the view's elements in row-major order. */
bool skf__archive_add(skf__safetensors *file, const skf__archived_view *view);
/* These add a file's tensors. `pickle` is the member data.pkl, or NULL for PyTorch's format from before the zip. */
bool skf__torch_list(skf__safetensors *file, const skf__zip_member *pickle);
bool skf__npz_list(skf__safetensors *file);

#endif
