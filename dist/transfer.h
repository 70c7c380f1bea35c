/* Collectives in flight, on any device. Each starts with a comparison of labels, so ranks that are out of step get an
 * error and not each other's bytes. These calls come between skf__enter_collective() and skf__leave_collective(), in a
 * world that has a transport. */
#ifndef SKF_DIST_TRANSFER_H
#define SKF_DIST_TRANSFER_H

#include "core/tensor.h"
#include "dist/world.h"

typedef struct skf__transfer skf__transfer;

/* What the caller decides of a collective. The dtype, data and count come from the tensor. */
typedef struct {
    skf__collective collective;
    skf__tensor *tensor; /* dense, computed and the caller's alone; NULL for SKF__AGREE */
    skf__label label;    /* completes "rank 3 ..." */
    skf_status mismatch; /* for labels that differ; SKF_EINVAL */
    const char *who;
} skf__transfer_request;

skf__label skf__label_of(const char *format, ...) SKF__PRINTF(1);

/* NULL after an error. */
skf__transfer *skf__transfer_start(skf__world *world, const skf__transfer_request *request);
/* Hands NCCL the gradients that every rank has started to send. Waits for no label. */
bool skf__transfers_advance(void);
bool skf__transfer_is_done(const skf__transfer *transfer);
/* Waits for it and frees it; a channel's transfers finish in the order of their start. NULL gives false.
 * With an error pending it fails the job rather than wait. */
bool skf__transfer_finish(skf__transfer *transfer);

static inline bool skf__transfer_run(skf__world *world, const skf__transfer_request *request)
{
    return skf__transfer_finish(skf__transfer_start(world, request));
}

#endif
