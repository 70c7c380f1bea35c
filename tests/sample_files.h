/* Making files for tests to read. Names are relative to the test's own folder, and each call returns the path. */
#ifndef SKF_TESTS_SAMPLE_FILES_H
#define SKF_TESTS_SAMPLE_FILES_H

#include "tests/test.h"

/* Creates the folders that lead to it, too. */
const char *sample_bytes(const char *name, const void *data, size_t bytes);
/* The contents of a file of up to 1 MiB, in a buffer that the next call reuses. */
uint8_t *file_contents(const char *path, size_t *bytes);
/* IDX of u8, with gzip if the name ends in ".gz". */
const char *sample_idx(const char *name, skf_dims shape, const uint8_t *data);

/* Channel `c` at a place in a smooth picture that has no symmetry. */
uint8_t sample_level(int c, int y, int x, int height, int width);
/* That picture, as f32 [3, height, width] in 0..1. */
skf_tensor sample_picture(int height, int width);
typedef struct {
    bool grey, cmyk, progressive;
    int orientation;
    bool big_endian_exif;
} jpeg_form;
/* That picture, as it is stored. */
const char *sample_jpeg(const char *name, int height, int width, jpeg_form form);
const char *sample_png(const char *name, skf_tensor image);

#endif
