/* Stands in for the reader of gzip files, of which none opens. */
#include "formats/gzip.h"
#include "minimal/left_out.h"

skf__gzip *skf__gzip_open(const skf__input_file *file)
{
    SKF__CANNOT_READ("zlib", file->who, file->path, "compressed with gzip");
    return NULL;
}

void skf__gzip_close(skf__gzip *stream)
{
}

int64_t skf__gzip_read(skf__gzip *stream, const skf__input_file *file, void *data, size_t bytes)
{
    skf__gzip_open(file);
    return -1;
}
