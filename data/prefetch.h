/* The bounded queue of batches that workers fill. Only the loader's caller adds and removes batches, and so only it
 * allocates tensors. Workers share out the rows of the oldest batch first. */
#ifndef SKF_DATA_PREFETCH_H
#define SKF_DATA_PREFETCH_H

#include "data/batch.h"

typedef struct skf__batch_queue skf__batch_queue;

/* Starts the spec's workers. The spec outlasts the queue. NULL after an error. */
skf__batch_queue *skf__batch_queue_new(const skf__batch_spec *spec);
/* The finished batch at `position`, which is the oldest one unless the queue is empty. First orders the batches that
 * follow it, into later epochs too. NULL after SKF_ENOMEM. */
const skf__batch *skf__batch_queue_wait(skf__batch_queue *queue, const skf__loader_position *position);
/* Removes the batch that skf__batch_queue_wait() gave. */
void skf__batch_queue_pop(skf__batch_queue *queue);
/* Removes all batches, once the rows that workers have begun are done. */
void skf__batch_queue_clear(skf__batch_queue *queue);
/* Accepts NULL. A queue that came through a fork has no threads, and its lock is left alone. */
void skf__batch_queue_free(skf__batch_queue *queue, bool inherited);

#endif
