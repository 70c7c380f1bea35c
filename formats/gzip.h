/* Reading a file that is compressed with gzip. */
#ifndef SKF_FORMATS_GZIP_H
#define SKF_FORMATS_GZIP_H

#include "formats/input_file.h"

typedef struct gzFile_s skf__gzip;

/* For a file that starts as gzip does. NULL after an error. */
skf__gzip *skf__gzip_open(const skf__input_file *file);
void skf__gzip_close(skf__gzip *stream);
/* Reads the next `bytes`, and returns how many there were, or -1 after an error. A read that meets the end checks the
 * CRC. */
int64_t skf__gzip_read(skf__gzip *stream, const skf__input_file *file, void *data, size_t bytes);

#endif
