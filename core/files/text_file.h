/* Text files: writing one of any length through stdio, all or nothing, and the UTF-8 that they hold. */
#ifndef SKF_CORE_FILES_TEXT_FILE_H
#define SKF_CORE_FILES_TEXT_FILE_H

#include "core/error.h"

#include <stdio.h>

/* Has `print` fill the file at `path`, which is replaced only if no error is pending afterwards. */
bool skf__write_text(const char *path, void (*print)(FILE *out, const void *subject), const void *subject,
                     const char *who);

/* The text after the byte-order mark that Windows programs put first, if it has one. */
char *skf__after_byte_order_mark(char *text);

/* The length of the UTF-8 character that starts there, or 0 if none does. */
int skf__utf8_length(const char *character);
/* The same, and 0 for a control character. */
int skf__printable_length(const char *character);

/* Prints text for the inside of a quoted string of JSON or Graphviz. Quotes and backslashes are escaped, and control
 * characters and bytes that are not UTF-8 become '?'. */
void skf__print_escaped(FILE *out, const char *text);

#endif
