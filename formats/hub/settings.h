/* What the environment says about the hub, read as Python's huggingface_hub reads it. Paths take PATH_MAX bytes. */
#ifndef SKF_FORMATS_HUB_SETTINGS_H
#define SKF_FORMATS_HUB_SETTINGS_H

#include "core/error.h"

enum { SKF__TOKEN_BYTES = 8192 };

/* Whether a variable is 1, ON, YES or TRUE, in any case. */
bool skf__hub_switch(const char *variable);
/* The variable that forbids downloads, or NULL. */
const char *skf__hub_offline_reason(void);
/* Without a slash at its end. */
bool skf__hub_endpoint(char *url, const char *who);
bool skf__hub_home(char *path, const char *who);
/* The folder of Python's downloads. */
bool skf__hub_python_cache(char *path, const char *who);
/* "" if the user has none. */
bool skf__hub_token(char token[SKF__TOKEN_BYTES], const char *who);

/* Reads a small file into `size` bytes, without the spaces around its text. One that does not exist gives "". */
bool skf__read_note(const char *path, char *text, size_t size, const char *who);

#endif
