/* A picture of 3 x 2 pixels in each format, for the tests and as the fuzzer's seeds. */
#ifndef SKF_TESTS_SAMPLE_IMAGES_H
#define SKF_TESTS_SAMPLE_IMAGES_H

#include <stddef.h>

typedef enum {
    SAMPLE_INDICES, /* 0 1 2 and 1 1 0, in the palette (255, 0, 51), (0, 102, 255) and black */
    SAMPLE_COLORS,  /* those colours, without a palette */
    SAMPLE_LEVELS,  /* 0 1 300 and 65535 1 0 */
} sample_content;

typedef struct {
    const char *form;
    sample_content content;
    const char *bytes;
    size_t size;
} sample_image;

enum { SAMPLE_IMAGES = 14 };

static inline sample_image sample_image_number(int index)
{
#define IMAGE(form, content, bytes)             \
    {                                           \
        form, content, bytes, sizeof(bytes) - 1 \
    }
    static const sample_image images[SAMPLE_IMAGES] = {
        IMAGE("GIF, interlaced", SAMPLE_INDICES,
              "GIF87a\3\0\2\0\201\0\0\377\0003\0f\377\0\0\0\0\0\0,\0\0\0\0\3\0\2\0\0\10\11\0\1\4\20\20 \0\200\200"
              "\0;"),
        IMAGE("PNG with a palette", SAMPLE_INDICES,
              "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\2\3\0\0\0\340\32\216\211\0\0\0\11PLTE\377\0003\0"
              "f\377\0\0\0\233\320\336X\0\0\0\14IDATx\234c\220`\262\0\0\0\210\0S1\367;\237\0\0\0\0IEND\256B`\202"),
        IMAGE("BMP of 4 bits, top down", SAMPLE_INDICES,
              "BMJ\0\0\0\0\0\0\0B\0\0\0(\0\0\0\3\0\0\0\376\377\377\377\1\0\4\0\0\0\0\0\10\0\0\0\0\0\0\0\0\0\0\0\3"
              "\0\0\0\0\0\0\0003\0\377\0\377f\0\0\0\0\0\0\1 \0\0\21\0\0\0"),
        IMAGE("BMP in runs of 8 bits", SAMPLE_INDICES,
              "BMP\0\0\0\0\0\0\0B\0\0\0(\0\0\0\3\0\0\0\2\0\0\0\1\0\10\0\1\0\0\0\16\0\0\0\0\0\0\0\0\0\0\0\3\0\0\0"
              "\0\0\0\0003\0\377\0\377f\0\0\0\0\0\0\2\1\1\0\0\0\0\3\0\1\2\0\0\1"),
        IMAGE("BMP in runs of 4 bits", SAMPLE_INDICES,
              "BMP\0\0\0\0\0\0\0B\0\0\0(\0\0\0\3\0\0\0\2\0\0\0\1\0\4\0\2\0\0\0\16\0\0\0\0\0\0\0\0\0\0\0\3\0\0\0\0"
              "\0\0\0003\0\377\0\377f\0\0\0\0\0\0\2\21\0\2\1\0\0\0\0\3\1 \0\1"),
        IMAGE("BMP of 24 bits", SAMPLE_COLORS,
              "BMN\0\0\0\0\0\0\0006\0\0\0(\0\0\0\3\0\0\0\2\0\0\0\1\0\30\0\0\0\0\0\30\0\0\0\304\16\0\0\304\16\0\0"
              "\0\0\0\0\0\0\0\0\377f\0\377f\0003\0\377\0\0\0003\0\377\377f\0\0\0\0\0\0\0"),
        IMAGE("BMP with fields of 4 bits", SAMPLE_COLORS,
              "BMR\0\0\0\0\0\0\0B\0\0\0(\0\0\0\3\0\0\0\2\0\0\0\1\0\20\0\3\0\0\0\20\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
              "\0\0\0\0\0\17\0\0\360\0\0\0\17\0\0\0o\0o\0\3\17\0\0\3\17o\0\0\0\0\0"),
        IMAGE("WebP, lossless", SAMPLE_COLORS,
              "RIFF,\0\0\0WEBPVP8L\37\0\0\0/\2@\0\0\0270f\2\202\42\377G\23\10$9\355o0\324\374\7:\33\236\240\21\321"
              "\377\20\0"),
        IMAGE("TIFF with LZW", SAMPLE_COLORS,
              "II*\0\32\0\0\0\200\77\300\0030\1\232\4\0\204A\240\257\370\20\316\2\0\12\0\0\1\3\0\1\0\0\0\3\0\0\0"
              "\1\1\3\0\1\0\0\0\2\0\0\0\2\1\3\0\3\0\0\0\230\0\0\0\3\1\3\0\1\0\0\0\5\0\0\0\6\1\3\0\1\0\0\0\2\0\0\0"
              "\21\1\4\0\1\0\0\0\10\0\0\0\25\1\3\0\1\0\0\0\3\0\0\0\26\1\3\0\1\0\0\0\2\0\0\0\27\1\4\0\1\0\0\0\21\0"
              "\0\0\34\1\3\0\1\0\0\0\1\0\0\0\0\0\0\0\10\0\10\0\10\0"),
        IMAGE("PPM", SAMPLE_COLORS, "P6\0123 2\012255\12\377\0003\0f\377\0\0\0\0f\377\0f\377\377\0003"),
        IMAGE("PPM as text", SAMPLE_COLORS, "P3 # a comment\15\0123 2 5\0125 0 1  0 2 5  0 0 0\0120 2 5  0 2 5  5 0 1"),
        IMAGE("PNG of 16 bits", SAMPLE_LEVELS,
              "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\20\0\0\0\0\350\217\345\205\0\0\0\26IDATx\234cd``"
              "`d\324f\370\377\237\201\221\201\1\0\14\177\2.\266\250~\11\0\0\0\0IEND\256B`\202"),
        IMAGE("TIFF of 16 bits", SAMPLE_LEVELS,
              "II*\0\10\0\0\0\11\0\0\1\4\0\1\0\0\0\3\0\0\0\1\1\4\0\1\0\0\0\2\0\0\0\2\1\3\0\1\0\0\0\20\0\0\0\3\1\3"
              "\0\1\0\0\0\1\0\0\0\6\1\3\0\1\0\0\0\1\0\0\0\21\1\4\0\1\0\0\0z\0\0\0\26\1\4\0\1\0\0\0\2\0\0\0\27\1\4"
              "\0\1\0\0\0\14\0\0\0\34\1\3\0\1\0\0\0\1\0\0\0\0\0\0\0\0\0\1\0,\1\377\377\1\0\0\0"),
        IMAGE("PGM of 16 bits", SAMPLE_LEVELS, "P5\0123 2\01265535\12\0\0\0\1\1,\377\377\0\1\0\0"),
    };
#undef IMAGE
    return images[index];
}

#endif
