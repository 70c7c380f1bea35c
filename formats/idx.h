/* Reading IDX files, the format of MNIST. */
#ifndef SKF_FORMATS_IDX_H
#define SKF_FORMATS_IDX_H

#include "core/tensor.h"

/* A new row-major tensor on the CPU from a plain or gzip file, or NULL after an error. */
skf__tensor *skf__idx_read(const char *path, const char *who);

#endif
