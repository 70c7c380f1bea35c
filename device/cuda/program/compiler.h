/* NVRTC, which is loaded at run time and needs no GPU. Nothing here raises an error. */
#ifndef SKF_DEVICE_CUDA_PROGRAM_COMPILER_H
#define SKF_DEVICE_CUDA_PROGRAM_COMPILER_H

#include "core/library.h"

#include <stddef.h>
#include <stdint.h>

/* What the driver loads. Its owner frees `data` with free(). */
typedef struct {
    char *data;
    size_t bytes;
} skf__image;

/* Call it once, before the others. */
bool skf__load_compiler(skf__reason *why);
/* All that an image depends on besides its source: the compiler's version and its options. 90 is sm_90. */
void skf__describe_compiler(int32_t architecture, char *text, size_t size);
/* Machine code, or PTX for a GPU that is newer than the compiler. */
bool skf__compile(const char *source, int32_t architecture, skf__image *image, skf__reason *why);

#endif
