/* Parsing JSON that nobody vouches for, with jansson. */
#ifndef SKF_FORMATS_JSON_H
#define SKF_FORMATS_JSON_H

#include "core/error.h"

#include <jansson.h>

/* A text, and upper bounds on what parsing it would make. */
typedef struct {
    const char *text;
    size_t size;
    size_t containers, commas, keys, depth;
    size_t longest_token; /* in bytes */
} skf__json_text;

/* A parsed value takes far more memory than its text, so callers look at these figures first. Allocates nothing. */
skf__json_text skf__json_survey(const char *text, size_t size);
/* Refuses duplicate keys. Raises no error: SKF_EFORMAT has its reason in `error`, and the other failure is SKF_ENOMEM.
 */
skf_status skf__json_parse(const skf__json_text *json, json_t **value, json_error_t *error);

#endif
