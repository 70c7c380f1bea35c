/* How a stand-in says that its library was left out of a minimal build. */
#ifndef SKF_MINIMAL_LEFT_OUT_H
#define SKF_MINIMAL_LEFT_OUT_H

#include "core/error.h"

/* `name` is a literal: the word that WITH takes in mk/optional.mk. */
#define SKF__HOW_TO_GET(name) "this minimal build of skiff leaves out " name "; rebuild it with WITH=" name

/* Raises the error, and is false. `job` is what could not be done, such as "reading a zip archive". */
#define SKF__LEFT_OUT(name, who, job) \
    skf__fail(SKF_EUNSUPPORTED, who, "%s is not available: " SKF__HOW_TO_GET(name), job)
/* The same for a file of some `kind`. */
#define SKF__CANNOT_READ(name, who, path, kind) \
    skf__fail(SKF_EUNSUPPORTED, who, "%s is %s, but " SKF__HOW_TO_GET(name), path, kind)

#endif
