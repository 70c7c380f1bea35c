/* The dynamic axes: their names, and the choice of the lengths at which the model is traced. */
#include "core/thread.h"
#include "onnx/export/merge.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static bool is_batch(const skf__dynamic_axis *axis)
{
    return strcmp(axis->name, "batch") == 0;
}

static bool name_axis(skf_onnx_graph *g, const char *name, size_t input, int32_t axis, const skf_dims *shape)
{
    skf__export *job = g->job;
    skf__dynamic_axis *known = job->axes;
    while (known < job->axes + job->axis_count && strcmp(known->name, name) != 0)
        known++;
    if (known == job->axes + SKF__MOST_DYNAMIC_AXES)
        return skf__fail(SKF_ELIMIT, SKF__EXPORT, ".dynamic_axes has more than %d names", SKF__MOST_DYNAMIC_AXES);
    const int64_t length = axis < shape->rank ? shape->dim[axis] : 0;
    if (known == job->axes + job->axis_count)
        job->axes[job->axis_count++] = (skf__dynamic_axis){name, length, input, axis};
    if (length < 1 || length != known->example)
        return skf__fail(
            SKF_ESHAPE, SKF__EXPORT,
            "a dynamic %.100s needs one length of at least 1 wherever it is named, as on axis %d, and \"%s\" "
            "is %s; .fixed_inputs leaves an input out",
            name, axis, job->names[input], SKF__DIMS_TEXT(shape));
    const skf__dynamic_axis **slot = &job->axis_of[input * SKF_MAX_RANK + (size_t)axis];
    if (*slot && *slot != known)
        return skf__fail(SKF_EINVAL, SKF__EXPORT, ".dynamic_axes calls the batch of \"%s\" \"%.100s\", not \"batch\"",
                         job->names[input], name);
    *slot = known;
    job->varies_sizes |= !is_batch(known);
    return true;
}

/* `list` is the input's names, up to a comma. */
static bool name_axes(skf_onnx_graph *g, const char *list, size_t input, const skf_dims *shape)
{
    bool ok = !g->job->options.dynamic_batch || name_axis(g, "batch", input, 0, shape);
    for (int32_t axis = 0; ok && *(list += strspn(list, " ")) && *list != ','; axis++) {
        const char *name = skf__graph_text(g, "%.*s", (int)strcspn(list, " ,"), list);
        list += strcspn(list, " ,");
        ok = strcmp(name, "_") == 0 || name_axis(g, name, input, axis, shape);
    }
    return ok && skf_error() == SKF_OK;
}

bool skf__read_dynamic_axes(skf_onnx_graph *g, const skf_tensor *examples)
{
    skf__export *job = g->job;
    const char *list = job->options.dynamic_axes ? job->options.dynamic_axes : "";
    size_t lists = 1;
    for (const char *at = list; *at; at++)
        lists += *at == ',';
    if (lists != 1 && lists != job->input_count)
        return skf__fail(SKF_EINVAL, SKF__EXPORT,
                         ".dynamic_axes has %zu lists for %zu inputs; spaces part the axes of one", lists,
                         job->input_count);
    job->axis_of = skf__graph_allocate(g, NULL, job->input_count * SKF_MAX_RANK, sizeof(void *));
    for (size_t i = 0; job->axis_of && i < job->input_count; i++) {
        const skf_dims shape = skf_shape(examples[i]);
        if (!job->fixed[i] && !name_axes(g, list, i, &shape))
            return false;
        list += lists > 1 && i + 1 < lists ? strcspn(list, ",") + 1 : 0;
    }
    const bool is_asked = job->options.dynamic_batch || *list;
    return job->axis_of && (job->axis_count > 0 || !is_asked ||
                            skf__fail(SKF_EINVAL, SKF__EXPORT, "a dynamic %s needs an input that is not fixed",
                                      job->options.dynamic_batch ? "batch" : "axis"));
}

const char *skf__lengths_text(skf_onnx_graph *g)
{
    const skf__export *job = g->job;
    const char *text = job->varies_sizes ? "" : skf__graph_text(g, "%" PRId64, g->lengths[0]);
    for (size_t i = 0; job->varies_sizes && i < job->axis_count; i++)
        text = skf__graph_text(g, "%s%s%.40s %" PRId64 "%s", text, i ? ", " : "(", job->axes[i].name, g->lengths[i],
                               i + 1 < job->axis_count ? "" : ")");
    return text;
}

bool skf__refuse_axes(const skf__export *job, const char *format, ...)
{
    char reason[SKF__MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return skf__fail(SKF_EUNSUPPORTED, SKF__EXPORT, "the %s cannot be dynamic: %s",
                     job->varies_sizes ? "axes" : "batch", reason);
}

/* The traces so far. Errors are quiet while they are made. */
typedef struct {
    skf__export *job;
    const skf_tensor *examples;
    skf_onnx_graph *graphs;
    size_t count;
    char refusal[SKF__MESSAGE_BYTES]; /* the first by the model of a length of the present axis */
} traces;

/* The examples' slices are repeated to fill other lengths. */
static bool trace_at(skf_onnx_graph *g, const traces *t, const int64_t *lengths)
{
    const skf__export *job = t->job;
    skf_tensor *inputs =
        skf__graph_begin(g, t->job) ? skf__graph_allocate(g, t->examples, job->input_count, sizeof *inputs) : NULL;
    memcpy(g->lengths, lengths, sizeof g->lengths);
    SKF_SCOPED;
    if (!inputs || skf_error() != SKF_OK)
        return false;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    for (size_t i = 0; i < job->input_count * SKF_MAX_RANK; i++) {
        const skf__dynamic_axis *axis = job->axis_of[i];
        skf_tensor *x = &inputs[i / SKF_MAX_RANK];
        if (axis && lengths[axis - job->axes] != axis->example) {
            const skf_tensor places = skf__positions(SKF_DIMS(lengths[axis - job->axes]), *x);
            *x = skf_index_select(*x, (int)(i % SKF_MAX_RANK), skf_remainder(places, skf_scalar(axis->example)));
        }
    }
    return skf_error() == SKF_OK && skf__trace(g, inputs);
}

/* Adds a trace. If the model itself may refuse these lengths, that is no error, and adds none. */
static bool try_lengths(traces *t, const int64_t *lengths, bool may_refuse)
{
    skf_onnx_graph *g = &t->graphs[t->count];
    if (trace_at(g, t, lengths)) {
        t->count++;
        return true;
    }
    const skf_status status = skf_error();
    if (status == SKF_ENOMEM)
        return false;
    char cause[SKF__MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", skf_error_message());
    skf_error_clear();
    const char *text = skf__graph_text(g, "at %s %s, %s", skf__lengths_noun(t->job), skf__lengths_text(g), cause);
    if (!may_refuse || status == SKF_EUNSUPPORTED)
        return skf__refuse_axes(t->job, "%s", text);
    if (!*t->refusal)
        snprintf(t->refusal, sizeof t->refusal, "%s", text);
    skf__graph_free(g);
    return skf_error() == SKF_OK;
}

/* Varies one axis. Unevenly spaced lengths, odd and even, keep a rounded quotient from passing for a straight line. A
 * power of two and its neighbours also differ in how each of several halvings rounds. The rest are for a model that
 * takes only short lengths, or only multiples of something. */
static bool vary(traces *t, size_t index)
{
    enum { ALWAYS_TRIED = 5, FEWEST = 2 };
    const bool batch = is_batch(&t->job->axes[index]);
    const int64_t n = t->job->axes[index].example, power = INT64_C(1)
                                                           << (63 - __builtin_clzll((uint64_t)skf__max(n, 4)));
    const int64_t choices[] = {n + 1, 2 * n + 7, power - 1, power + 1, power,  n - 1,  n - 2,  n + 2, n - 4, n + 4,
                               n - 8, n + 8,     n - 16,    n + 16,    n - 32, n + 32, n + 64, 2 * n, 3 * n, n / 2};
    const size_t first = t->count;
    *t->refusal = '\0';
    for (size_t i = 0; i < SKF__COUNT(choices) && (t->count - first < FEWEST || (!batch && i < ALWAYS_TRIED)); i++) {
        bool is_new = choices[i] != n && choices[i] > 1;
        for (size_t j = 0; j < i; j++)
            is_new &= choices[j] != choices[i];
        int64_t lengths[SKF__MOST_DYNAMIC_AXES];
        memcpy(lengths, t->graphs->lengths, sizeof lengths);
        lengths[index] = choices[i];
        if (is_new && !try_lengths(t, lengths, !batch))
            return false;
    }
    return t->count - first >= FEWEST || skf__refuse_axes(t->job, "%s", t->refusal);
}

/* One axis at a time shows which a constant follows, and all at once how it combines them. */
static bool trace_and_merge(traces *t, bool *lacks_rule)
{
    const skf__export *job = t->job;
    int64_t together[SKF__MOST_DYNAMIC_AXES] = {0};
    for (size_t i = 0; i < job->axis_count; i++) {
        const size_t first = t->count;
        if (!vary(t, i))
            return false;
        together[i] = t->graphs[i % 2 ? t->count - 1 : first].lengths[i];
    }
    skf__merger m = {.graphs = t->graphs};
    if (job->axis_count > 1 && !try_lengths(t, together, true))
        return false;
    m.count = t->count;
    const bool ok = skf__merge_traces(&m);
    *lacks_rule = m.lacks_rule;
    return ok;
}

/* A constant with no rule, such as a causal mask or a table of sines, is often computed from one that has a rule. */
static bool trace_again_with_constants(traces *t, const int64_t *lengths)
{
    char first[SKF__MESSAGE_BYTES];
    snprintf(first, sizeof first, "%s", skf_error_message() + strlen(SKF__EXPORT ": "));
    skf_error_clear();
    for (size_t i = 0; i < t->count; i++)
        skf__graph_free(&t->graphs[i]);
    t->job->traces_constants = true;
    t->count = 1;
    bool lacks_rule;
    if (trace_at(t->graphs, t, lengths) && trace_and_merge(t, &lacks_rule))
        return true;
    if (skf_error() == SKF_ENOMEM)
        return false;
    skf_error_clear();
    return skf__fail(SKF_EUNSUPPORTED, SKF__EXPORT, "%s", first);
}

bool skf__trace_dynamically(skf_onnx_graph *graphs, const skf_tensor *examples)
{
    traces t = {graphs->job, examples, graphs + 1, .count = 1};
    int64_t lengths[SKF__MOST_DYNAMIC_AXES] = {0};
    for (size_t i = 0; i < t.job->axis_count; i++)
        lengths[i] = t.job->axes[i].example;
    if (!trace_at(t.graphs, &t, lengths) || t.job->axis_count == 0)
        return skf_error() == SKF_OK;
    skf__thread *self = skf__self();
    const bool quiet = self->quiet;
    self->quiet = true;
    bool lacks_rule = false;
    const bool ok = trace_and_merge(&t, &lacks_rule) || (lacks_rule && trace_again_with_constants(&t, lengths));
    self->quiet = quiet;
    if (ok)
        return true;
    /* Raised anew, so that the handler hears of it. */
    const skf_status status = skf_error();
    char cause[SKF__MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", skf_error_message());
    skf_error_clear();
    const size_t prefix = strlen(SKF__EXPORT ": ");
    return skf__fail(status, SKF__EXPORT, "%s", cause + (strncmp(cause, SKF__EXPORT ": ", prefix) == 0 ? prefix : 0));
}
