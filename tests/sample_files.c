/* Writes test files with the codecs themselves. */
#include "tests/sample_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include <jpeglib.h>

static const char *prepared_path(const char *name)
{
    char folder[256];
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - name), name);
        mkdir(temp_path(folder), 0777);
    }
    return temp_path(name);
}

const char *sample_bytes(const char *name, const void *data, size_t bytes)
{
    const char *path = prepared_path(name);
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
    return path;
}

uint8_t *file_contents(const char *path, size_t *bytes)
{
    static uint8_t contents[1 << 20];
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "cannot open %s", path);
    *bytes = fread(contents, 1, sizeof contents - 1, file);
    contents[*bytes] = 0;
    fclose(file);
    return contents;
}

const char *sample_idx(const char *name, skf_dims shape, const uint8_t *data)
{
    const char *path = prepared_path(name);
    gzFile file = gzopen(path, strstr(name, ".gz") ? "wb" : "wbT");
    gzwrite(file, (uint8_t[]){0, 0, 8, (uint8_t)shape.rank}, 4);
    size_t count = 1;
    for (int32_t i = 0; i < shape.rank; i++) {
        gzwrite(file, &(uint32_t){__builtin_bswap32((uint32_t)shape.dim[i])}, 4);
        count *= (size_t)shape.dim[i];
    }
    if (data)
        gzfwrite(data, 1, count, file);
    ck_assert_int_eq(gzclose(file), Z_OK);
    return path;
}

uint8_t sample_level(int c, int y, int x, int height, int width)
{
    const double down = (y + 0.5) / height, across = (x + 0.5) / width;
    return (uint8_t)lround(20 + 215 * (c == 0 ? across : c == 1 ? down : 1 - across * down));
}

skf_tensor sample_picture(int height, int width)
{
    float *values = malloc(sizeof(float) * 3 * (size_t)height * (size_t)width);
    for (int i = 0; i < 3 * height * width; i++)
        values[i] = (float)sample_level(i / width / height, i / width % height, i % width, height, width) / 255;
    const skf_tensor picture = skf_from(values, SKF_DIMS(3, height, width));
    free(values);
    return picture;
}

static void write_exif(j_compress_ptr codec, jpeg_form form)
{
    uint8_t little[] = "Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0?\0\0\0\0\0\0";
    uint8_t big[] = "Exif\0\0MM\0*\0\0\0\10\0\1\1\x12\0\3\0\0\0\1\0?\0\0\0\0\0";
    little[24] = big[25] = (uint8_t)form.orientation;
    jpeg_write_marker(codec, JPEG_APP0 + 1, form.big_endian_exif ? big : little, sizeof big);
}

const char *sample_jpeg(const char *name, int height, int width, jpeg_form form)
{
    const char *path = prepared_path(name);
    FILE *file = fopen(path, "wb");
    const int channels = form.grey ? 1 : form.cmyk ? 4 : 3;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct codec = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&codec);
    jpeg_stdio_dest(&codec, file);
    codec.image_width = (JDIMENSION)width;
    codec.image_height = (JDIMENSION)height;
    codec.input_components = channels;
    codec.in_color_space = form.grey ? JCS_GRAYSCALE : form.cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, 98, TRUE);
    if (form.progressive)
        jpeg_simple_progression(&codec);
    jpeg_start_compress(&codec, TRUE);
    if (form.orientation)
        write_exif(&codec, form);
    JSAMPROW row = malloc((size_t)width * 4);
    for (int y = 0; y < height; y++) {
        for (int i = 0; i < width * channels; i++) /* inverted inks with no black are RGB */
            row[i] = i % channels == 3 ? 255 : sample_level(i % channels, y, i / channels, height, width);
        jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
    jpeg_destroy_compress(&codec);
    free(row);
    fclose(file);
    return path;
}

const char *sample_png(const char *name, skf_tensor image)
{
    const char *path = prepared_path(name);
    ck_assert_int_eq(skf_png_write(path, image), SKF_OK);
    return path;
}
