/* WebP, BMP, GIF, TIFF and PNM files, and every format as a mask of labels. */
#include "tests/sample_files.h"
#include "tests/sample_images.h"

#include <string.h>

#define FILE_OF(literal) sample_bytes("image", literal, sizeof(literal) - 1)

TEST_LOOP(each_format_gives_its_colours_and_its_labels_whatever_its_name, SAMPLE_IMAGES)
{
    const sample_image image = sample_image_number(index);
    const char *path = sample_bytes("image.jpg", image.bytes, image.size);
    if (image.content == SAMPLE_LEVELS) {
        ASSERT_NEAR(skf_select(skf_image_read(path), 0, 1), 1e-7, 0, 0, 1 / 255.0, 1, 0, 0);
        ASSERT_VALUES(skf_mask_read(path), 0, 1, 300, 65535, 1, 0);
        return;
    }
    ASSERT_SHAPE(skf_image_read(path), 3, 2, 3);
    ASSERT_NEAR(skf_image_read(path), 1e-7, 1, 0, 0, 0, 0, 1, 0, 0.4, 0, 0.4, 0.4, 0, 0.2, 1, 0, 1, 1, 0.2);
    const skf_tensor mask = skf_mask_read(path);
    if (image.content == SAMPLE_COLORS) {
        ASSERT_ERROR(SKF_EFORMAT, "image.jpg cannot be read as a mask");
        return;
    }
    ASSERT_SHAPE(mask, 2, 3);
    ASSERT_VALUES(mask, 0, 1, 2, 1, 1, 0);
    ck_assert_int_eq(skf_dtype_of(mask), SKF_I64);
}

/* A file may lose what follows its pixels. */
TEST_LOOP(a_truncated_file_is_an_error_or_the_whole_image, SAMPLE_IMAGES)
{
    const sample_image image = sample_image_number(index);
    const skf_tensor whole = skf_image_read(sample_bytes("whole", image.bytes, image.size));
    for (size_t kept = 0; kept < image.size; kept++) {
        const skf_tensor cut = skf_image_read(sample_bytes("cut", image.bytes, kept));
        if (skf_error() == SKF_OK)
            ASSERT_CLOSE(cut, whole, 0);
        else
            ASSERT_ERROR(SKF_EFORMAT, "cut");
    }
}

TEST(a_bitmaps_ones_are_black)
{
    ASSERT_VALUES(skf_mask_read(FILE_OF("P1 3 1 011")), 1, 0, 0);
    ASSERT_VALUES(skf_mask_read(FILE_OF("P4\n3 2\n\x60\x80")), 1, 0, 0, 0, 1, 1);
}

TEST(greys_in_three_channels_are_labels_and_a_jpeg_is_not)
{
    const skf_tensor grey = skf_from("\1\xff", SKF_DIMS(1, 1, 2), .dtype = SKF_U8);
    for (int64_t channels = 1; channels <= 4; channels++)
        ASSERT_VALUES(skf_mask_read(sample_png("mask.png", skf_expand(grey, SKF_DIMS(channels, 1, 2)))), 1, 255);
    skf_mask_read(sample_jpeg("mask.png", 8, 8, (jpeg_form){.grey = true}));
    ASSERT_ERROR(SKF_EFORMAT, "a JPEG with lossy compression");
}

TEST(a_header_that_claims_too_much_is_refused_before_memory_is_set_aside)
{
    skf_image_read(FILE_OF("GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"));
    ASSERT_ERROR(SKF_ELIMIT, "65535 x 65535 pixels, and the limit is");
    skf_image_read(FILE_OF("GIF89a\0\x20\0\x20\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"));
    ASSERT_ERROR(SKF_ELIMIT, "4096 for each byte");
    skf_image_read(FILE_OF("P6 1 2000000 255\n"));
    ASSERT_ERROR(SKF_ELIMIT, "the limit for a side");
    skf_image_read(FILE_OF("P6 9000 9000 255\n"));
    ASSERT_ERROR(SKF_EFORMAT, "cannot hold 9000 x 9000");
    skf_image_read(FILE_OF("P6 99999999999999999999 99999999999999999999 65535\n"));
    ASSERT_ERROR(SKF_ELIMIT, "the limit is");
    skf_image_read(FILE_OF("P2 1 1 7\n8"));
    ASSERT_ERROR(SKF_EFORMAT, "above the header's largest");
}
