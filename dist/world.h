/* Joining a job, and ending it when a rank fails or leaves. */
#ifndef SKF_DIST_WORLD_H
#define SKF_DIST_WORLD_H

#include "dist/transport.h"

typedef struct {
    const skf__transport *transport; /* NULL without a launcher */
    skf__place place;
    int32_t timeout;              /* seconds */
    uint64_t made[SKF__CHANNELS]; /* collectives started */
} skf__world;

/* Joins on first use. NULL after an error. */
skf__world *skf__join(const char *who);
/* The same for a collective call: also NULL if an error is pending, or if the job has failed. */
skf__world *skf__enter_collective(const char *who);
/* Ends a collective call. Unless `ok`, it tells the other ranks of this thread's error, and the job has failed. */
bool skf__leave_collective(bool ok);
/* Exit handlers run newest first, and CUDA's own must come after NCCL has closed. So call this once CUDA has started.
 */
void skf__leave_job_at_exit(void);
/* For any thread. */
bool skf__job_has_failed(void);
/* Reads the others' notices. Raises an error if one has failed, or has exited before that channel's collective. */
bool skf__check_other_ranks(skf__channel channel, uint64_t number, const char *who);

#endif
