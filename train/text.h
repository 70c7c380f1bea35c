/* Formatting numbers the same way in every locale. */
#ifndef SKF_TRAIN_TEXT_H
#define SKF_TRAIN_TEXT_H

#include "core/error.h"

/* Appends to the string in `text`, as far as `size` allows. */
void skf__append_text(char *text, size_t size, const char *format, ...) SKF__PRINTF(3);

#endif
