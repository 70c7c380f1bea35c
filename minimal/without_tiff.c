/* Stands in for the reader of TIFF images. */
#include "formats/image/codec.h"
#include "minimal/left_out.h"

bool skf__tiff_decode(skf__image_reader *reader, skf__box *box)
{
    return skf__image_lacks_library(reader, SKF__HOW_TO_GET("tiff"));
}
