/* Reading a file of text as editors and shells save it. */
#ifndef SKF_FORMATS_TEXT_INPUT_H
#define SKF_FORMATS_TEXT_INPUT_H

#include "core/error.h"

/* The whole of a file of UTF-8, or of UTF-16 or UTF-32 with a byte-order mark, and of less than 2 GiB. The result is a
 * string of valid UTF-8 without that mark, whose lines end in '\n' alone. To be freed; NULL after an error. */
char *skf__read_text(const char *path, size_t *bytes, const char *who);

#endif
