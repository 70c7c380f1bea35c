/* Reading NumPy's .npy files. */
#ifndef SKF_FORMATS_NPY_H
#define SKF_FORMATS_NPY_H

#include "formats/input_file.h"

/* The bytes of a .npy file, wherever they lie. */
typedef struct {
    skf__input_file file; /* for its size, and for messages */
    bool (*read)(const void *state, int64_t offset, void *data, size_t bytes);
    const void *state;
} skf__npy_source;

typedef struct {
    char descr[32];        /* NumPy's name for the type, or "" for a structured one */
    skf__stored_type type; /* SKF__STORED_OTHER, with no bytes, if skiff has no dtype for it */
    bool fortran_order;
    skf_dims shape;
    int64_t offset, bytes; /* of the elements, which the source is long enough for */
} skf__npy_header;

bool skf__npy_describe(const skf__npy_source *source, skf__npy_header *header);

/* A new tensor on the CPU, dense in the file's order, or NULL after an error. */
skf__tensor *skf__npy_read(const char *path, const char *who);

#endif
