/* Formatting numbers the same way in every locale. */
#ifndef SKF_CORE_TEXT_H
#define SKF_CORE_TEXT_H

#include "core/error.h"

#include <stdarg.h>

/* vsnprintf() in the "C" locale, whatever the program's or the thread's is. */
void skf__format_text(char *text, size_t size, const char *format, va_list arguments);
/* Appends to the string in `text`, as far as `size` allows. */
void skf__append_text(char *text, size_t size, const char *format, ...) SKF__PRINTF(3);

#endif
