/* The short texts that describe an op in the log and in a trace. */
#include "core/observe/profile.h"

#include <stdarg.h>
#include <stdio.h>

void skf__note(skf__notes *notes, const char *format, ...)
{
    const size_t room = sizeof notes->text - notes->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(notes->text + notes->length, room, format, arguments);
    va_end(arguments);
    if (length > 0)
        notes->length += (size_t)length < room ? (size_t)length : room - 1;
}

void skf__append_kernel(skf__thread *self, const char *name, bool is_variant)
{
    skf__notes *notes = self->kernel_notes;
    skf__note(notes, "%s%s", notes->length == 0 ? "" : is_variant ? "/" : ", ", name);
}
