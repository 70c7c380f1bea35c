/* Numbers as spreadsheets spell them. */
#ifndef SKF_FORMATS_TABLE_NUMBER_H
#define SKF_FORMATS_TABLE_NUMBER_H

#include "core/error.h"

/* A number as C spells it. */
typedef struct {
    char text[400];
    bool is_integer; /* it has only digits and a sign */
} skf__spelling;

/* Whether a cell is a number with this decimal mark. The other mark, a space or an apostrophe may group thousands. */
bool skf__respell_number(const char *cell, char decimal, skf__spelling *spelling);
double skf__spelled_value(const skf__spelling *spelling);
/* Whether a cell is empty, or says that it is, as "NA" does. */
bool skf__is_missing(const char *cell);
/* strcmp() without regard to the case of ASCII letters. */
int skf__compare_folded(const char *a, const char *b);

#endif
