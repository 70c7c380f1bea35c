/* Compiled programs on disk, a file for each. Nothing here calls CUDA or raises an error. */
#ifndef SKF_DEVICE_CUDA_PROGRAM_SAVED_H
#define SKF_DEVICE_CUDA_PROGRAM_SAVED_H

#include "device/cuda/program/compiler.h"

enum { SKF__MOST_SAVED_PROGRAMS = 2048 };

/* The image that this compiler made of this very source. A damaged file counts as none. */
bool skf__find_saved_program(const char *folder, const char *compiler, const char *source, skf__image *image);
/* Saves one, if it can. A folder that is full starts afresh. */
void skf__save_program(const char *folder, const char *compiler, const char *source, const skf__image *image);

#endif
