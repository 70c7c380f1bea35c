/* Reading the binary files of CIFAR-10 and CIFAR-100. */
#ifndef SKF_FORMATS_CIFAR_H
#define SKF_FORMATS_CIFAR_H

#include "core/tensor.h"

typedef struct {
    skf__tensor *images; /* u8 [N, 3, 32, 32] */
    skf__tensor *labels; /* i64 [N] */
    int64_t classes;
} skf__cifar;

/* Joins files of one kind, which their size tells. After an error there is nothing to release. */
bool skf__cifar_read(const char *const *paths, size_t count, bool coarse, skf__cifar *cifar, const char *who);

#endif
