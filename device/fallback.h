/* What happens where a backend has no kernel. */
#ifndef SKF_DEVICE_FALLBACK_H
#define SKF_DEVICE_FALLBACK_H

#include "core/op.h"
#include "device/backend.h"

/* An op's kernel returns this, before it has written anything, for arguments that it does not take. It raises no error.
 */
bool skf__decline(const char *kernel);
/* After a failure: the kernel that declined on this thread, which is then forgotten, or NULL if there was an error. */
const char *skf__take_declined(void);
/* Fills the outputs of a call whose `kernel` declined, by running it on copies on the host. */
bool skf__run_on_host(const skf__call *call, const char *kernel);

/* The table without its gaps: an op's missing kernel declines, and an optimizer's runs on the host. */
skf__backend skf__complete_backend(const skf__backend *backend);

#endif
