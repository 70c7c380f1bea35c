/** @file
 * Seeing what a program does: the profiler, the op log and the tape. skf_set_check_finite() is in modes.h. */
#ifndef SKIFF_DEBUG_H
#define SKIFF_DEBUG_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of skf_profile_begin_with(). */
typedef struct {
    SKF__HEADER;
    int64_t max_events; /**< 1,000,000, of 64 bytes each. Later spans count in the table, but are not in the trace */
    bool by_shape; /**< the table has a row for each op and shape of its operands, as under SKIFF_PROFILE_SHAPES=1 */
} skf_profile_options;
/** Starts to record what every thread does. SKF_EINVAL if a profile is running, as one is under SKIFF_PROFILE. */
skf_status skf_profile_begin_with(const skf_profile_options *options);
#define skf_profile_begin(...) SKF__CALL0(skf_profile_begin_with, skf_profile_options, __VA_ARGS__)

/** Options of skf_profile_end_with(). */
typedef struct {
    SKF__HEADER;
    const char *trace; /**< a file for the Chrome trace; none */
    const char *table; /**< a file for the table by op; standard error */
} skf_profile_end_options;
/** Stops the profile, even while an error is pending, and otherwise writes it. */
skf_status skf_profile_end_with(const skf_profile_end_options *options);
#define skf_profile_end(...) SKF__CALL0(skf_profile_end_with, skf_profile_end_options, __VA_ARGS__)

/** A stretch of one thread's time. */
typedef struct {
    uint64_t id; /**< opaque */
} skf_span;
/** Opens a named span in the profile, if one is running. Names are copied, and cut to 200 bytes. */
skf_span skf_span_begin(const char *name);
/** Closes a span of this thread's, and those left open inside it. */
void skf_span_end(skf_span span);

/** A mode: how much each op prints to stderr. 0 is nothing; 1 shapes, dtypes and layouts; 2 also casts, reorders and
 * kernels; 3 also the ops inside other ops and inside backward rules. SKIFF_LOG sets the default. */
skf_status skf_set_log(int level);

/** Writes the graph that a backward pass from `output` would run as a Graphviz file, with at most 100,000 nodes. */
skf_status skf_graph_write(const char *path, skf_tensor output);

SKF__END_DECLS

#endif
