/* The functions of libpng, which is loaded on first use. */
#ifndef SKF_FORMATS_IMAGE_LIBPNG_H
#define SKF_FORMATS_IMAGE_LIBPNG_H

#include "core/library.h"

#include <png.h>

/* clang-format off */
#define SKF__LIBPNG_FUNCTIONS(X) \
    X(png_create_info_struct) X(png_create_read_struct_2) X(png_destroy_read_struct) X(png_error) \
    X(png_get_bit_depth) X(png_get_channels) X(png_get_eXIf_1) X(png_get_error_ptr) X(png_get_image_height) \
    X(png_get_image_width) X(png_get_io_ptr) X(png_get_mem_ptr) X(png_get_rowbytes) X(png_image_write_to_memory) \
    X(png_longjmp) X(png_read_info) X(png_read_row) X(png_read_update_info) X(png_set_expand) X(png_set_gray_to_rgb) \
    X(png_set_interlace_handling) X(png_set_keep_unknown_chunks) X(png_set_longjmp_fn) X(png_set_packing) \
    X(png_set_read_fn) X(png_set_scale_16) X(png_set_strip_alpha) X(png_set_user_limits)
/* clang-format on */

extern struct skf__libpng_functions {
    SKF__LIBPNG_FUNCTIONS(SKF__POINTER_TO)
} skf__libpng;

/* Fills skf__libpng and returns NULL, or says why it cannot. */
const char *skf__load_libpng(void);

#endif
