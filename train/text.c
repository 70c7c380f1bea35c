/* printf with a decimal point, whatever the program's locale. */
#include "train/text.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void skf__append_text(char *text, size_t size, const char *format, ...)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), before = uselocale(plain);
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, size - length, format, arguments);
    va_end(arguments);
    uselocale(before);
    if (plain)
        freelocale(plain);
}
