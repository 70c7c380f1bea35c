/* What a device that runs behind the host offers besides its kernels: its stream, timing marks, and graphs. */
#ifndef SKF_DEVICE_QUEUE_H
#define SKF_DEVICE_QUEUE_H

#include "core/thread.h"

typedef struct skf__queue {
    /* Makes the device current on this thread, and gives the driver's stream that orders its work. NULL after an error.
     */
    void *(*stream)(skf__device *device);

    /* Copies from another device of this backend, in order with the work of both, and without waiting for either. */
    bool (*copy_from)(skf__device *device, void *destination, skf__device *other, const void *source, size_t bytes);

    /* A point in the queue. NULL, with no error raised, on failure and during a capture. */
    void *(*mark)(skf__device *device);
    /* Waits for `to`, and gives the time on the device between two marks, or NaN. */
    double (*seconds_between)(skf__device *device, void *from, void *to);
    void (*free_mark)(skf__device *device, void *mark);

    /* Between these two, this thread's kernels and uploads are recorded and not run, and waiting for the device is an
     * error. `end_capture` gives the graph, or NULL after an error. It clears `repeatable` if there was an upload. */
    bool (*begin_capture)(skf__device *device);
    void *(*end_capture)(skf__device *device, bool *repeatable);
    /* Queues a graph. Its draws are renumbered, as if the random stream had been at `random` when capture began. */
    bool (*launch)(skf__device *device, void *graph, skf__random random);
    void (*free_graph)(skf__device *device, void *graph); /* launches that are queued still run */
} skf__queue;

#endif
