/* Decides which ops wait. */
#include "fusion/policy.h"

bool skf__should_defer(const skf__call *call)
{
    (void)call;
    return false;
}

bool skf__defer(const skf__call *call)
{
    return skf__fail(SKF_EUNSUPPORTED, call->op->name, "cannot be deferred");
}
