/* Encoding tensors as PNG images. */
#ifndef SKF_FORMATS_IMAGE_PNG_WRITE_H
#define SKF_FORMATS_IMAGE_PNG_WRITE_H

#include "core/tensor.h"

typedef struct {
    uint8_t *data; /* to be freed with skf__free() */
    size_t bytes;
    int32_t height, width, channels;
} skf__png;

/* Takes what skf_png_write() takes, from any device. After an error `png` holds nothing. */
bool skf__png_encode(const skf__tensor *image, skf__png *png, const char *who);

#endif
