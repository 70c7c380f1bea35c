/* What the engine does around a backward rule for the log, the profiler and the check for NaNs. */
#ifndef SKF_AUTOGRAD_WATCH_H
#define SKF_AUTOGRAD_WATCH_H

#include "autograd/node.h"
#include "core/observe/op_log.h"

/* `grads` has one entry for each of the node's outputs, and `sent` one for each input. Entries may be NULL. */
void skf__rule_watch_begin(skf__watch *watch, const skf__node *node, skf__tensor *const *grads);
/* Returns `ok`, unless the rule has made a NaN or an infinity. */
bool skf__rule_watch_end(skf__watch *watch, const skf__node *node, skf__tensor *const *sent, bool ok, const char *who);
/* Checks the whole gradient of one of a node's outputs, which no single rule has made. */
bool skf__check_arrival(const skf__node *node, const skf__tensor *grad, const char *who);

#endif
