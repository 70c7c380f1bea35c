/* Making one graph for all lengths of the dynamic axes from traces at several. */
#ifndef SKF_ONNX_EXPORT_MERGE_H
#define SKF_ONNX_EXPORT_MERGE_H

#include "onnx/export/emit.h"

/* An axis of a value, whose length differs between the traces. */
typedef struct {
    int64_t of[SKF__MOST_TRACES];
    skf_onnx_value value;
    int32_t axis;
    skf_onnx_value read; /* the length as SKF_I64 of rank 0, once it is needed */
} skf__varying_length;

enum { SKF__MOST_LENGTHS = 32 };

typedef struct {
    skf_onnx_graph *graphs; /* pruned; the first becomes the result */
    size_t count;
    skf_onnx_value *twins[SKF__MOST_TRACES]; /* for each value of the first graph, the same one in each graph */
    skf__varying_length
        lengths[SKF__MOST_LENGTHS]; /* all differ: the dynamic axes, and then others, the latest first */
    size_t length_count;
    bool lacks_rule; /* the merge has failed for a constant */
} skf__merger;

/* Takes a merger that has only its graphs. */
bool skf__merge_traces(skf__merger *m);
/* Raises SKF_EUNSUPPORTED, to say that the job's axes cannot be dynamic for this reason. */
bool skf__refuse_axes(const skf__export *job, const char *format, ...) SKF__PRINTF(2);
/* The lengths of a trace for such a message, and what to call them. */
const char *skf__lengths_text(skf_onnx_graph *g);
static inline const char *skf__lengths_noun(const skf__export *job)
{
    return job->varies_sizes ? "size" : "batch size";
}

/* Lets constants from here on follow the axes of this value. */
void skf__note_lengths(skf__merger *m, skf_onnx_value value);
/* What stands at all lengths for a constant that `reader` takes: itself, or new nodes. Zero if there is no rule. */
skf_onnx_value skf__follow_constant(skf__merger *m, const skf__graph_node *reader, size_t input);

#endif
