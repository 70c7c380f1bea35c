/* Stands in for the reader of zip archives, of which none opens. */
#include "formats/archive/zip.h"
#include "minimal/left_out.h"

skf__zip *skf__zip_open(const skf__input_file *file)
{
    SKF__CANNOT_READ("zip", file->who, file->path, "a zip archive");
    return NULL;
}

void skf__zip_close(skf__zip *zip)
{
}

int64_t skf__zip_count(const skf__zip *zip)
{
    return 0;
}

const char *skf__zip_name(const skf__zip *zip, int64_t index)
{
    return NULL;
}

int64_t skf__zip_find(const skf__zip *zip, const char *name)
{
    return -1;
}

bool skf__zip_describe(const skf__zip *zip, int64_t index, skf__zip_member *member)
{
    return false;
}

bool skf__zip_read(skf__zip *zip, const skf__zip_member *member, int64_t offset, void *data, int64_t bytes)
{
    return false;
}
