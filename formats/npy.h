/* Reading NumPy's .npy files. */
#ifndef SKF_FORMATS_NPY_H
#define SKF_FORMATS_NPY_H

#include "formats/input_file.h"

typedef struct {
    char descr[32];        /* NumPy's name for the type, or "" for a structured one */
    skf__stored_type type; /* SKF__STORED_OTHER, with no bytes, if skiff has no dtype for it */
    bool fortran_order;
    skf_dims shape;
    int64_t offset, bytes; /* of the elements, which the file is long enough for */
} skf__npy_header;

bool skf__npy_describe(const skf__input_file *file, skf__npy_header *header);

/* A new tensor on the CPU, dense in the file's order, or NULL after an error. */
skf__tensor *skf__npy_read(const char *path, const char *who);

#endif
