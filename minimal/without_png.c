/* Stands in for the reader and the writer of PNG images. */
#include "formats/image/codec.h"
#include "formats/image/png_write.h"
#include "minimal/left_out.h"
#include "skiff/files.h"

bool skf__png_check(skf__image_reader *reader)
{
    return skf__image_lacks_library(reader, SKF__HOW_TO_GET("png"));
}

bool skf__png_decode(skf__image_reader *reader, skf__box *box)
{
    return skf__png_check(reader);
}

bool skf__png_encode(const skf__tensor *image, skf__png *png, const char *who)
{
    *png = (skf__png){0};
    return SKF__LEFT_OUT("png", who, "writing a PNG");
}

skf_status skf_png_write(const char *path, skf_tensor image)
{
    SKF__LEFT_OUT("png", "png_write", "writing a PNG");
    return skf_error();
}
