/* Raising sticky errors, and checking the arguments that every area shares. */
#ifndef SKF_CORE_ERROR_H
#define SKF_CORE_ERROR_H

#include "skiff/base.h"

#define SKF__PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define SKF__COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SKF__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define SKF__UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Makes "who: text" this thread's error, unless one is pending. `who` is the public call without its prefix. */
__attribute__((cold)) void skf__raise(skf_status status, const char *who, const char *format, ...) SKF__PRINTF(3);
/* The same as an expression that is false, for `return skf__fail(...)`. */
#define skf__fail(...) (skf__raise(__VA_ARGS__), skf__false())
static inline bool skf__false(void)
{
    return false;
}
/* Prints "skiff: who: text" to stderr. Not an error. */
void skf__warn(const char *who, const char *format, ...) SKF__PRINTF(2);

/* An environment variable that is off if it is "0", and otherwise on if it is set. */
bool skf__switch(const char *variable, bool fallback);

/* The status that a public call returns. */
static inline skf_status skf__status(bool ok)
{
    return ok ? SKF_OK : skf_error();
}

/* Checks a pointer argument that is called `what` in the message. */
static inline bool skf__given(const void *pointer, const char *who, const char *what)
{
    return pointer != NULL || skf__fail(SKF_EINVAL, who, "%s is NULL", what);
}

/* The caller's options, zeroed ones for NULL, or NULL after an error. */
#define SKF__READ_OPTIONS(options, who) ((__typeof__(options))skf__read_options(options, sizeof *(options), who))
const void *skf__read_options(const void *options, size_t size, const char *who);

/* The same into a struct that is kept or changed. False after an error. */
#define SKF__COPY_OPTIONS(copy, options, who) skf__copy_options(copy, options, sizeof *(copy), who)
bool skf__copy_options(void *copy, const void *options, size_t size, const char *who);

/* An option whose zero means `fallback` and whose SKF_ZERO means zero. */
static inline double skf__or_default(double value, double fallback)
{
    return value == 0 ? fallback : value == SKF_ZERO ? 0 : value;
}

/* The same for an integer option that skiff/options.h lists. */
static inline int64_t skf__integer_or_default(int64_t value, int64_t fallback)
{
    return value == 0 ? fallback : value == SKF__INTEGER_ZERO ? 0 : value;
}

#endif
