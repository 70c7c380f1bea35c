/* JPEG and PNG files in the forms that people have them. */
#include "core/error.h"
#include "tests/sample_files.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

enum { HEIGHT = 50, WIDTH = 70 };
#define JPEG_LOSS 0.03

TEST(colour_jpegs_decode_to_rgb)
{
    const jpeg_form forms[] = {{0}, {.progressive = true}, {.cmyk = true}};
    for (size_t i = 0; i < SKF__COUNT(forms); i++)
        ASSERT_CLOSE(skf_image_read(sample_jpeg("a.jpg", HEIGHT, WIDTH, forms[i])), sample_picture(HEIGHT, WIDTH),
                     JPEG_LOSS);
}

TEST(a_grey_jpeg_fills_three_channels)
{
    const skf_tensor first = skf_narrow(sample_picture(HEIGHT, WIDTH), 0, 0, 1);
    ASSERT_CLOSE(skf_image_read(sample_jpeg("a.jpg", HEIGHT, WIDTH, (jpeg_form){.grey = true})),
                 skf_expand(first, SKF_DIMS(3, -1, -1)), JPEG_LOSS);
}

/* EXIF names the sides of the upright picture on which the stored top row and left column lie. */
TEST_LOOP(exif_orientation_turns_the_picture_upright, 8)
{
    static const char *const sides[] = {"TL", "TR", "BR", "BL", "LT", "RT", "RB", "LB"};
    const jpeg_form form = {.orientation = index + 1, .big_endian_exif = index % 2};
    const skf_tensor upright = skf_image_read(sample_jpeg("a.jpg", HEIGHT, WIDTH, form));
    const bool turned = index >= 4;
    ASSERT_SHAPE(upright, 3, turned ? WIDTH : HEIGHT, turned ? HEIGHT : WIDTH);
    double *values = read_doubles(upright), worst = 0;
    for (int i = 0; i < 3 * HEIGHT * WIDTH; i++) {
        const int c = i / WIDTH / HEIGHT, y = i / WIDTH % HEIGHT, x = i % WIDTH;
        const int row = strchr("BR", sides[index][0]) ? HEIGHT - 1 - y : y;
        const int column = strchr("BR", sides[index][1]) ? WIDTH - 1 - x : x;
        const double got = values[c * HEIGHT * WIDTH + (turned ? column * HEIGHT + row : row * WIDTH + column)];
        worst = fmax(worst, fabs(got - sample_level(c, y, x, HEIGHT, WIDTH) / 255.0));
    }
    free(values);
    ck_assert_double_lt(worst, JPEG_LOSS);
}

static skf_tensor read_raw_png(int color_type, int depth, int interlace, const char *row)
{
    FILE *file = fopen(temp_path("png.jpg"), "wb");
    png_structp codec = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(codec);
    png_init_io(codec, file);
    png_set_IHDR(codec, info, 2, 1, depth, color_type, interlace, 0, 0);
    if (color_type == PNG_COLOR_TYPE_PALETTE) {
        png_set_PLTE(codec, info, (png_color[]){{255, 0, 51}, {0, 102, 255}}, 2);
        png_set_tRNS(codec, info, (png_byte[]){0}, 1, NULL);
    }
    png_write_info(codec, info);
    png_write_image(codec, (png_bytep[]){(png_bytep)row});
    png_write_end(codec, info);
    png_destroy_write_struct(&codec, &info);
    fclose(file);
    return skf_image_read(temp_path("png.jpg"));
}

TEST(every_kind_of_png_decodes_to_rgb_whatever_its_name)
{
    ASSERT_NEAR(read_raw_png(PNG_COLOR_TYPE_GRAY, 1, 0, "\x80"), 1e-7, 1, 0, 1, 0, 1, 0);
    ASSERT_NEAR(read_raw_png(PNG_COLOR_TYPE_GRAY, 16, 0, "\x33\x33\xff\xff"), 1e-7, 0.2, 1, 0.2, 1, 0.2, 1);
    ASSERT_NEAR(read_raw_png(PNG_COLOR_TYPE_GA, 8, 0, "\x33\0\x66\xff"), 1e-7, 0.2, 0.4, 0.2, 0.4, 0.2, 0.4);
    ASSERT_NEAR(read_raw_png(PNG_COLOR_TYPE_PALETTE, 4, 0, "\x01"), 1e-7, 1, 0, 0, 0.4, 0.2, 1);
    ASSERT_NEAR(read_raw_png(PNG_COLOR_TYPE_RGBA, 8, PNG_INTERLACE_ADAM7, "\xff\0\x33\1\0\x66\xff\2"), 1e-7, 1, 0, 0,
                0.4, 0.2, 1);
}

TEST(png_writing_rounds_and_clamps)
{
    const skf_tensor grey = skf_from(SKF_FLOATS(-1, NAN, 0.2F, 0.399F, 1, 7), SKF_DIMS(2, 3));
    ASSERT_NEAR(skf_select(skf_image_read(sample_png("a.png", grey)), 0, 2), 1e-7, 0, 0, 0.2, 0.4, 1, 1);
    const skf_tensor bytes = skf_from("\x33\x66\xff\1", SKF_DIMS(4, 1, 1), .dtype = SKF_U8);
    ASSERT_NEAR(skf_image_read(sample_png("a.png", bytes)), 1e-7, 0.2, 0.4, 1);
    ASSERT_CLOSE(skf_image_read(sample_png("a.png", sample_picture(9, 5))), sample_picture(9, 5), 0);
}

TEST(a_batch_is_written_as_a_grid)
{
    const skf_tensor grid =
        skf_image_read(sample_png("a.png", skf_from(SKF_FLOATS(0.2F, 0.4F, 1), SKF_DIMS(3, 1, 1, 1))));
    ASSERT_NEAR(skf_select(grid, 0, 0), 1e-7, 0.2, 0, 0, 0.4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0);
}

TEST(png_writing_refuses_what_is_no_image)
{
    skf_png_write(temp_path("a.png"), skf_ones(SKF_DIMS(8, 8, 3)));
    ASSERT_ERROR(SKF_ESHAPE, "not [8, 8, 3]");
    skf_png_write(temp_path("a.png"), skf_ones(SKF_DIMS(8, 8), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "not i64");
    skf_png_write(temp_path("a.png"), skf_expand(skf_ones(SKF_DIMS(1, 1)), SKF_DIMS(20000, 20000)));
    ASSERT_ERROR(SKF_ELIMIT, "past the limit");
}

TEST_LOOP(a_truncated_image_is_an_error_that_names_the_file, 3)
{
    size_t bytes;
    const uint8_t *whole =
        file_contents(index == 2 ? sample_png("a", sample_picture(HEIGHT, WIDTH))
                                 : sample_jpeg("a", HEIGHT, WIDTH, (jpeg_form){.progressive = index}),
                      &bytes);
    for (size_t kept = 0; kept < bytes - 32; kept += 61) {
        skf_image_read(sample_bytes("cut.jpg", whole, kept));
        ASSERT_ERROR(SKF_EFORMAT, "cut.jpg");
    }
}

TEST(another_image_format_is_named)
{
    skf_image_read(sample_bytes("a.jpg", "....ftypheic....", 16));
    ASSERT_ERROR(SKF_EFORMAT, "it is a HEIC, AVIF or video file");
}
