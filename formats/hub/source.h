/* The files of a published model. Its source is a folder, or else a name on a hub: "owner/model[@revision]". */
#ifndef SKF_FORMATS_HUB_SOURCE_H
#define SKF_FORMATS_HUB_SOURCE_H

#include "formats/safetensors.h"

#include <limits.h>

/* Fills `path`, of PATH_MAX bytes, with where the source's file `name` ("config.json") lies, and downloads it first if
 * no cache has it. A file that the source does not have is an error. */
bool skf__source_file(const char *source, const char *name, char *path, const char *who);
/* The same, but a file that the source does not have leaves `path` empty, and is no error. */
bool skf__source_optional_file(const char *source, const char *name, char *path, const char *who);

/* Opens model.safetensors, or else all the shards that model.safetensors.index.json lists, as if they were one file.
 * Failing those, it tries the same for pytorch_model.bin. The source may also be such a file, under any name. NULL
 * after an error. */
skf__safetensors *skf__source_weights(const char *source, const char *who);

#endif
