/* Loads a shared library when its job first comes up, so that a program maps only what it uses. */
#ifndef SKF_CORE_LIBRARY_H
#define SKF_CORE_LIBRARY_H

#include <stdbool.h>

typedef struct {
    char text[512];
} skf__reason;

typedef struct {
    const char *name;           /* of its file, for messages */
    const char *what;           /* it should be: "OpenBLAS" */
    const char *package;        /* Debian's, or NULL */
    const char *paths[2];       /* tried in order, but one that the program has already loaded comes first */
    bool lazy;                  /* it has so many symbols that each is bound at its first call */
    const char *const *symbols; /* ends with NULL */
} skf__library;

/* With `#define CURL(X) X(curl_easy_init) ...`, `struct { CURL(SKF__POINTER_TO) } curl` holds the functions, and
 * `.symbols = SKF__SYMBOLS(CURL)` names them. */
#define SKF__POINTER_TO(function) __typeof__(function) *function;
#define SKF__SYMBOL_NAME(function) #function,
#define SKF__SYMBOLS(list) ((const char *const[]){list(SKF__SYMBOL_NAME) NULL})

/* Fills `functions`, a struct with a pointer for each symbol, and keeps the library loaded. False sets `why`, and
 * raises no error. */
bool skf__load_library(const skf__library *library, void *functions, skf__reason *why);

#endif
