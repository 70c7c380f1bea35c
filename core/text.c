/* printf with a decimal point, whatever the program's locale. */
#include "core/text.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

void skf__format_text(char *text, size_t size, const char *format, va_list arguments)
{
    const int cause = errno; /* for %m */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), before = uselocale(plain);
    errno = cause;
    vsnprintf(text, size, format, arguments);
    uselocale(before);
    if (plain)
        freelocale(plain);
}

void skf__append_text(char *text, size_t size, const char *format, ...)
{
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    skf__format_text(text + length, size - length, format, arguments);
    va_end(arguments);
}
