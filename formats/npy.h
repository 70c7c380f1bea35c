/* Reading NumPy's .npy files. */
#ifndef SKF_FORMATS_NPY_H
#define SKF_FORMATS_NPY_H

#include "core/tensor.h"

/* A new tensor on the CPU, dense in the file's order, or NULL after an error. */
skf__tensor *skf__npy_read(const char *path, const char *who);

#endif
