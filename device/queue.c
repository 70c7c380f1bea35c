/* A device's timing marks, for the profiler. */
#include "device/queue.h"

#include "core/upcalls.h"
#include "device/backend.h"

void *skf__mark(skf__device *device)
{
    return device->backend->queue ? device->backend->queue->mark(device) : NULL;
}

double skf__seconds_between(skf__device *device, void *from, void *to)
{
    return device->backend->queue->seconds_between(device, from, to);
}

void skf__free_mark(skf__device *device, void *mark)
{
    device->backend->queue->free_mark(device, mark);
}
