/* Fuzzes BMP, PNM and what lies around the other codecs: EXIF, labels, the limits, partial decoding and resampling. */
#include "tests/fuzz/fuzz.h"
#include "tests/sample_images.h"

#include <stdio.h>

#include <jpeglib.h>

static bool write_jpeg(int index, const char *path)
{
    enum { SIDE = 40 };
    uint8_t exif[] = "Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0", row[SIDE * 4] = {255, 9};
    FILE *file = fopen(path, "wb");
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct codec = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&codec);
    jpeg_stdio_dest(&codec, file);
    codec.image_width = codec.image_height = SIDE;
    codec.input_components = 3 + index % 2;
    codec.in_color_space = index % 2 ? JCS_CMYK : JCS_RGB;
    jpeg_set_defaults(&codec);
    if (index >= 2)
        jpeg_simple_progression(&codec);
    jpeg_start_compress(&codec, TRUE);
    jpeg_write_marker(&codec, JPEG_APP0 + 1, exif, sizeof exif);
    for (int y = 0; y < SIDE; y++)
        jpeg_write_scanlines(&codec, (JSAMPROW[]){row}, 1);
    jpeg_finish_compress(&codec);
    jpeg_destroy_compress(&codec);
    return fclose(file) == 0;
}

static bool write_sample(sample_image image, const char *path)
{
    FILE *file = fopen(path, "wb");
    fwrite(image.bytes, 1, image.size, file);
    return fclose(file) == 0;
}

bool fuzz_seed(int index, const char *path)
{
    if (index >= 8)
        return index - 8 < SAMPLE_IMAGES && write_sample(sample_image_number(index - 8), path);
    return index < 4 ? write_jpeg(index, path) : skf_png_write(path, skf_ones(SKF_DIMS(index - 3, 5, 7))) == SKF_OK;
}

void fuzz_read(const char *path)
{
    /* A few bytes can hold millions of pixels, which take seconds to resample in this build. */
    enum { MOST_PIXELS = 1 << 18 };
    const bool is_large = skf_numel(skf_mask_read(path)) > MOST_PIXELS;
    if (skf_error() != SKF_ENOMEM)
        skf_error_clear();
    if (is_large)
        return;
    skf_dataset *dataset = skf_dataset_images((const char *[]){path, path}, NULL, 2);
    skf_transform_random_flip(dataset);
    skf_transform_random_resized_crop(dataset, 6, 5, .bicubic = true);
    fuzz_load(dataset);
}
