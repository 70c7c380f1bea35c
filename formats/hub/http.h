/* One HTTP request to a hub, with its redirects, and what the answer's headers say about a file. */
#ifndef SKF_FORMATS_HUB_HTTP_H
#define SKF_FORMATS_HUB_HTTP_H

#include "core/error.h"

#include <string.h>

enum { SKF__COMMIT_BYTES = 65, SKF__HEADER_BYTES = 256 };

/* Texts are "" and numbers are -1 where the server gave none. */
typedef struct {
    int32_t status;                  /* 0 if no answer came */
    bool has_left_hub;               /* by a redirect, so the answer is to a request without the token */
    char failure[SKF__HEADER_BYTES]; /* why the exchange broke off */
    bool may_recover;                /* from that failure */
    char commit[SKF__COMMIT_BYTES];
    char version[SKF__HEADER_BYTES];    /* changes with the file's contents */
    char error_code[SKF__HEADER_BYTES]; /* such as "GatedRepo" */
    int64_t size;                       /* of the whole file */
    int64_t start;                      /* of a partial answer, in the file */
    int64_t wait_seconds;               /* before asking again */
} skf__http_answer;

typedef struct {
    const char *url;
    const char *token; /* or NULL; it goes to no other scheme, host or port than those of `url` */
    int64_t start;     /* asks for the bytes from here on */
    /* Takes the body of a successful answer, until it returns false. With NULL, only headers are asked for. */
    bool (*receive)(const skf__http_answer *answer, const void *data, size_t bytes, void *user);
    void *user;
} skf__http_request;

/* Raises an error only if no request can be made at all. A request that fails says so in `answer`. */
bool skf__http_ask(const skf__http_request *request, skf__http_answer *answer, const char *who);
/* Whether this is the name of a commit: 40 to 64 hexadecimal digits. */
static inline bool skf__is_commit(const char *text)
{
    const size_t length = strspn(text, "0123456789abcdef");
    return length >= 40 && length < SKF__COMMIT_BYTES && !text[length];
}

#endif
