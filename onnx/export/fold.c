/* Folds batch norms into the convolutions before them. */
#include "onnx/export/emit.h"

#include <math.h>

enum { SCALE, SHIFT, MEAN, VARIANCE, WEIGHT, BIAS, TERMS };

typedef struct {
    skf__tensor *of[TERMS]; /* on the host; the bias may be NULL */
} terms;

static void release_terms(terms *t)
{
    for (int i = 0; i < TERMS; i++)
        skf__release(t->of[i]);
}

static double term_at(const terms *t, int term, int64_t index)
{
    return t->of[term] ? skf__load_double(skf__access(t->of[term]), t->of[term]->dtype, index) : 0;
}

/* The folded tensor takes over the name of one that nothing else uses. */
static void inherit_name(skf_onnx_graph *g, skf_onnx_value heir, skf_onnx_value old)
{
    if (g->values[old].uses == 1)
        g->values[heir].name = g->values[old].name;
}

/* Turns the norm's node into the folded convolution. A transposed weight is [in, out / groups, ...]. */
static void fold(skf_onnx_graph *g, skf__graph_node *norm, const skf__graph_node *conv, bool transposed)
{
    const skf_onnx_value sources[TERMS] = {norm->inputs[1], norm->inputs[2],
                                           norm->inputs[3], norm->inputs[4],
                                           conv->inputs[1], conv->input_count > 2 ? conv->inputs[2] : 0};
    const skf_onnx_attribute *epsilon = skf__find_attribute(norm, "epsilon"),
                             *groups = skf__find_attribute(conv, "group");
    for (int i = 0; i < TERMS; i++)
        if (!g->values[sources[i]].constant && (sources[i] || i != BIAS))
            return;
    __attribute__((cleanup(release_terms))) terms t = {0};
    for (int i = 0; i < TERMS; i++)
        if (sources[i] && !(t.of[i] = skf__constant_on_host(g, sources[i])))
            return;
    const skf_dims *shape = &t.of[WEIGHT]->shape;
    const skf_dtype dtype = t.of[WEIGHT]->dtype;
    const int64_t channels = t.of[SCALE]->numel, taps = skf__product(shape, 2, shape->rank);
    void *weights, *biases;
    const skf_onnx_value inputs[] = {conv->inputs[0], skf__emit_array(g, *shape, dtype, &weights),
                                     skf__emit_array(g, SKF_DIMS(channels), dtype, &biases)};
    skf_onnx_value *kept = skf__graph_allocate(g, inputs, 3, sizeof *inputs);
    double *factors = skf__graph_allocate(g, NULL, (size_t)channels, sizeof *factors);
    if (!weights || !biases || !kept || !factors)
        return;
    for (int64_t c = 0; c < channels; c++) {
        factors[c] = term_at(&t, SCALE, c) / sqrt(term_at(&t, VARIANCE, c) + epsilon->real);
        skf__store_double(biases, dtype, c,
                          (term_at(&t, BIAS, c) - term_at(&t, MEAN, c)) * factors[c] + term_at(&t, SHIFT, c));
    }
    for (int64_t i = 0; i < t.of[WEIGHT]->numel; i++) {
        const int64_t row = i / taps / shape->dim[1], column = i / taps % shape->dim[1];
        const int64_t channel = transposed ? row / (shape->dim[0] / groups->integer) * shape->dim[1] + column : row;
        skf__store_double(weights, dtype, i, term_at(&t, WEIGHT, i) * factors[channel]);
    }
    g->values[inputs[1]].folded = g->values[inputs[2]].folded = true;
    inherit_name(g, inputs[1], sources[WEIGHT]);
    inherit_name(g, inputs[2], sources[sources[BIAS] ? BIAS : SHIFT]);
    *norm = (skf__graph_node){.type = conv->type,
                              .op = conv->op,
                              .inputs = kept,
                              .input_count = 3,
                              .outputs = norm->outputs,
                              .output_count = 1,
                              .attributes = conv->attributes};
}

/* Whether the table, and not a user, has lowered the op: only then are the node's operands known to fit. */
static bool is_ours(const skf_onnx_graph *g, const skf__graph_node *node)
{
    for (size_t i = 0; i < g->job->options.lowering_count; i++)
        if (strcmp(g->job->options.lowerings[i].op, node->op) == 0)
            return false;
    return true;
}

bool skf__fold_batch_norms(skf_onnx_graph *g)
{
    for (size_t i = 0; i < g->node_count && skf_error() == SKF_OK; i++) {
        skf__graph_node *norm = skf__made_by(g, g->nodes[i]->outputs[0], "BatchNormalization");
        if (!norm || !is_ours(g, norm) || g->values[norm->inputs[0]].uses != 1)
            continue;
        const skf__graph_node *plain = skf__made_by(g, norm->inputs[0], "Conv");
        const skf__graph_node *conv = plain ? plain : skf__made_by(g, norm->inputs[0], "ConvTranspose");
        if (conv && is_ours(g, conv))
            fold(g, norm, conv, !plain);
    }
    skf__prune(g);
    return skf_error() == SKF_OK;
}
