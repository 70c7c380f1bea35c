/* Fetching a file over HTTP. */
#ifndef SKF_FORMATS_HUB_DOWNLOAD_H
#define SKF_FORMATS_HUB_DOWNLOAD_H

#include "skiff/base.h"

/* Replaces `path` atomically with the whole of `url`. `token`, if not NULL, goes to the first host alone. With
 * `absent`, a 404 sets it and is no error. */
bool skf__download(const char *url, const char *token, const char *path, bool *absent, const char *who);

#endif
