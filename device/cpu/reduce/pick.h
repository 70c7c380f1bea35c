/* Copying the cells that a list of positions names. */
#ifndef SKF_DEVICE_CPU_REDUCE_PICK_H
#define SKF_DEVICE_CPU_REDUCE_PICK_H

#include "core/dtype.h"

SKF__SHARED void skf__pick_sized(char *out, const char *from, const int64_t *positions, int64_t count, int64_t pitch,
                                 int64_t drift, size_t bytes)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(out + (size_t)i * bytes, from + (size_t)(positions[i] * pitch + i * drift) * bytes, bytes);
}

/* out[i] = from[positions[i] * pitch + i * drift], for cells of any size. Small ones are moved without a call. */
static inline void skf__pick(void *out, const void *from, const int64_t *positions, int64_t count, int64_t pitch,
                             int64_t drift, size_t bytes)
{
    if (bytes == 1)
        skf__pick_sized(out, from, positions, count, pitch, drift, 1);
    else if (bytes == 2)
        skf__pick_sized(out, from, positions, count, pitch, drift, 2);
    else if (bytes == 4)
        skf__pick_sized(out, from, positions, count, pitch, drift, 4);
    else if (bytes == 8)
        skf__pick_sized(out, from, positions, count, pitch, drift, 8);
    else if (bytes == 12)
        skf__pick_sized(out, from, positions, count, pitch, drift, 12);
    else
        skf__pick_sized(out, from, positions, count, pitch, drift, bytes);
}

#endif
