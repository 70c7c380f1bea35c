/* Records spans. */
#include "core/profile.h"

uint32_t skf__profiling;

skf__span skf__span_open(const char *kind, const char *name, skf__device *device)
{
    (void)kind, (void)name, (void)device;
    return 0;
}

void skf__span_close(skf__span span, const char *detail)
{
    (void)span, (void)detail;
}
