/* Turns a spreadsheet's spelling of a number into C's, whatever the program's locale is. */
#include "formats/table/number.h"

#include "core/sync.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int folded(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : (unsigned char)c;
}

int skf__compare_folded(const char *a, const char *b)
{
    while (*a && folded(*a) == folded(*b))
        a++, b++;
    return folded(*a) - folded(*b);
}

bool skf__is_missing(const char *cell)
{
    static const char *const words[] = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "-", "?"};
    for (size_t i = 0; !is_digit(*cell) && i < SKF__COUNT(words); i++)
        if (skf__compare_folded(cell, words[i]) == 0)
            return true;
    return false;
}

/* The bytes of a mark that groups thousands, if one starts here. */
static size_t grouping_length(const char *at, char decimal)
{
    static const char *const wide[] = {"\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89",
                                       "\xe2\x80\x99"}; /* three spaces, an apostrophe */
    if (*at == (decimal == '.' ? ',' : '.') || *at == ' ' || *at == '\'')
        return 1;
    for (size_t i = 0; (unsigned char)*at >= 0x80 && i < SKF__COUNT(wide); i++)
        if (strncmp(at, wide[i], strlen(wide[i])) == 0)
            return strlen(wide[i]);
    return 0;
}

static size_t copy_digits(const char **from, char **to)
{
    size_t count = 0;
    for (; is_digit(**from); count++)
        *(*to)++ = *(*from)++;
    return count;
}

/* The digits before the decimal mark. False if their groups are not thousands. */
static bool copy_whole_part(const char **from, char **to, char decimal, size_t *digits)
{
    const bool starts_with_zero = **from == '0';
    *digits = copy_digits(from, to);
    const char *mark = *from;
    const size_t length = grouping_length(mark, decimal);
    if (length > 0 && (*digits == 0 || *digits > 3 || starts_with_zero))
        return false;
    while (length > 0 && strncmp(*from, mark, length) == 0) {
        *from += length;
        if (copy_digits(from, to) != 3)
            return false;
    }
    return true;
}

static bool copy_word(const char *cell, char *to, skf__spelling *spelling)
{
    const bool is_true = skf__compare_folded(cell, "true") == 0;
    spelling->is_integer = is_true || skf__compare_folded(cell, "false") == 0;
    if (spelling->is_integer)
        memcpy(to, is_true ? "1" : "0", 2);
    else
        memcpy(to, "inf", 4);
    return spelling->is_integer || skf__compare_folded(cell, "inf") == 0 || skf__compare_folded(cell, "infinity") == 0;
}

bool skf__respell_number(const char *cell, char decimal, skf__spelling *spelling)
{
    static const char minus_sign[] = "\xe2\x88\x92";
    char *to = spelling->text;
    if (strnlen(cell, sizeof spelling->text) == sizeof spelling->text)
        return false;
    const size_t minus = *cell == '-' ? 1 : strncmp(cell, minus_sign, 3) == 0 ? 3 : 0;
    if (minus)
        *to++ = '-';
    cell += minus ? minus : *cell == '+';
    if (!is_digit(*cell) && *cell != decimal)
        return copy_word(cell, to, spelling);
    size_t digits;
    if (!copy_whole_part(&cell, &to, decimal, &digits))
        return false;
    spelling->is_integer = *cell == '\0';
    if (*cell == decimal) {
        cell++;
        *to++ = '.';
        digits += copy_digits(&cell, &to);
    }
    if (folded(*cell) == 'e') {
        *to++ = *cell++;
        if (*cell == '-' || *cell == '+')
            *to++ = *cell++;
        if (copy_digits(&cell, &to) == 0)
            return false;
    }
    *to = '\0';
    return digits > 0 && *cell == '\0';
}

static locale_t c_locale;

/* libc has this one ready, so the call cannot fail. */
static void find_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

double skf__spelled_value(const skf__spelling *spelling)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, find_c_locale);
    return strtod_l(spelling->text, NULL, c_locale);
}
