/* The sticky error, its handler, and the check of options structs. */
#include "core/error.h"

#include "core/blame.h"
#include "core/lock.h"
#include "core/text.h"
#include "core/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_error(skf_status status, const char *message, void *user)
{
    (void)status, (void)user;
    fprintf(stderr, "skiff: %s\n", message);
}

typedef struct {
    void (*run)(skf_status status, const char *message, void *user);
    void *user;
} error_handler;

static error_handler installed = {print_error, NULL};

const char *skf_version(void)
{
    return SKF_VERSION;
}

skf_status skf_error(void)
{
    return skf__self()->error;
}

const char *skf_error_message(void)
{
    return skf__self()->message;
}

void skf_error_clear(void)
{
    skf__thread *self = skf__self();
    self->error = SKF_OK;
    self->message[0] = '\0';
}

void skf_on_error(void (*handler)(skf_status status, const char *message, void *user), void *user)
{
    skf__lock(SKF__LOCK_ERROR_HANDLER);
    installed = (error_handler){handler, user};
    skf__unlock(SKF__LOCK_ERROR_HANDLER);
}

void skf__raise(skf_status status, const char *who, const char *format, ...)
{
    skf__thread *self = skf__self();
    if (self->error != SKF_OK)
        return;
    char message[SKF__MESSAGE_BYTES]; /* an argument may be the last message */
    /* Whoever reports a quiet error names the calls around it. */
    const size_t length = skf__write_blame(self->quiet ? NULL : skf__innermost_blame, who, message, sizeof message / 2);
    va_list arguments;
    va_start(arguments, format);
    skf__format_text(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    memcpy(self->message, message, strlen(message) + 1);
    self->error = status;
    if (self->quiet)
        return;

    skf__lock(SKF__LOCK_ERROR_HANDLER);
    const error_handler handler = installed;
    skf__unlock(SKF__LOCK_ERROR_HANDLER);
    if (handler.run)
        handler.run(status, message, handler.user);
    if (skf__switch("SKIFF_ABORT", false))
        abort();
}

void skf__warn(const char *who, const char *format, ...)
{
    char text[SKF__MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    skf__format_text(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "skiff: %s: %s\n", who, text);
}

bool skf__switch(const char *variable, bool fallback)
{
    const char *value = getenv(variable);
    return value && *value ? strcmp(value, "0") != 0 : fallback;
}

typedef struct {
    SKF__HEADER;
} options_header;

const void *skf__read_options(const void *options, size_t size, const char *who)
{
    static const max_align_t zeros[32];
    if (!options)
        return zeros;
    options_header header;
    memcpy(&header, options, sizeof header);
    if (header.struct_size == size)
        return options;
    skf__raise(SKF_EINVAL, who, "the options' struct_size is %u, not %zu; give every option by name, as .name = value",
               header.struct_size, size);
    return NULL;
}

bool skf__copy_options(void *copy, const void *options, size_t size, const char *who)
{
    memset(copy, 0, size);
    if (options && !skf__read_options(options, size, who))
        return false;
    const options_header header = {.struct_size = (uint32_t)size};
    memcpy(copy, options ? options : &header, options ? size : sizeof header);
    return true;
}
