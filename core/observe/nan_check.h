/* The check for NaNs and infinities. Each function waits for the device, and is false after an error. */
#ifndef SKF_CORE_OBSERVE_NAN_CHECK_H
#define SKF_CORE_OBSERVE_NAN_CHECK_H

#include "core/observe/op_log.h"

/* Adds to `found` a bit for each kind that t holds. t may be NULL. */
bool skf__find_nonfinite(const skf__tensor *t, uint32_t *found);
/* These raise SKF_ENONFINITE for what an op has made, for what a backward rule has, and for the whole gradient of one
 * of a node's outputs, which no single rule has. */
bool skf__check_outputs(const skf__observation *o, const skf__call *call);
bool skf__check_sent(const skf__observation *o, const skf__node_grads *sent, const char *who);
bool skf__check_arrival(skf__node_grads node, int32_t output, const char *who);

#endif
