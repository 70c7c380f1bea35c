/* Stands in for the reader of JPEG images. */
#include "formats/image/codec.h"
#include "minimal/left_out.h"

bool skf__jpeg_decode(skf__image_reader *reader, int32_t shrink, skf__box *box)
{
    return skf__image_lacks_library(reader, SKF__HOW_TO_GET("jpeg"));
}
