/* Recognizes the runs of nodes in which exporters spell out one op, from the last node of each backward. */
#include "core/memory.h"
#include "core/thread.h"
#include "onnx/import/graph.h"

#include <math.h>

#define IS skf__onnx_step_is

/* The steps found so far, the latest in the graph first. */
typedef struct {
    const skf__onnx_graph *graph;
    const size_t *ends; /* for each step, the last one of the idiom that has it, or SKF__NO_STEP */
    const skf__onnx_step *steps[SKF__LONGEST_IDIOM];
    size_t count;
} match;

static const skf__onnx_value *input_of(const skf__onnx_step *step, size_t input)
{
    return step && input < step->proto->n_input ? step->inputs[input] : NULL;
}

static double number_of(const match *m, const skf__onnx_step *step, size_t input)
{
    return skf__onnx_stored_number(m->graph, input_of(step, input));
}

static bool has_operands(const skf__onnx_step *step, size_t count)
{
    bool all = step && step->input_count == count;
    for (size_t i = 0; all && i < count; i++)
        all = step->inputs[i] != NULL;
    return all;
}

/* The step that makes this input, if just so many steps read it, and nothing else that the step makes is used. */
static const skf__onnx_step *source(const match *m, const skf__onnx_step *step, size_t input, size_t readers)
{
    const skf__onnx_value *value = input_of(step, input);
    if (!value || value->producer == SKF__NO_STEP || value->reader_count != readers || value->is_output ||
        m->ends[value->producer] != SKF__NO_STEP || m->count + 2 >= SKF__LONGEST_IDIOM)
        return NULL;
    const skf__onnx_step *maker = &m->graph->steps[value->producer];
    for (size_t i = 1; i < maker->proto->n_output; i++)
        if (maker->outputs[i] && (maker->outputs[i]->reader_count > 0 || maker->outputs[i]->is_output))
            return NULL;
    return maker->outputs[0] == value ? maker : NULL;
}

static const skf__onnx_step *take(match *m, const skf__onnx_step *step)
{
    return m->steps[m->count++] = step;
}

static bool keeps_floats(const skf__onnx_step *step)
{
    const Onnx__AttributeProto *to = IS(step, "Cast") ? skf__onnx_attribute(step->proto, "to") : NULL;
    return IS(step, "Identity") || (to && skf__is_float(skf__onnx_dtype(to->i)));
}

/* Follows the input of a softmax through scales and masks to a product. */
static bool match_scores(match *m, const skf__onnx_step *step)
{
    enum { MOST_NODES = 12 };
    const double hiding = -1e9; /* or less: adding such a number does what putting it in a score's place does */
    const size_t before = m->count;
    if (!step || before >= MOST_NODES)
        return false;
    take(m, step);
    if (IS(step, "MatMul") && has_operands(step, 2))
        return true;
    const bool commutes = (IS(step, "Add") || IS(step, "Mul")) && has_operands(step, 2);
    if ((commutes || (IS(step, "Div") && has_operands(step, 2)) || keeps_floats(step)) &&
        match_scores(m, source(m, step, 0, 1)))
        return true;
    if (commutes && match_scores(m, source(m, step, 1, 1)))
        return true;
    for (size_t side = 1; side <= 2 && IS(step, "Where") && has_operands(step, 3); side++)
        if (number_of(m, step, 3 - side) <= hiding && match_scores(m, source(m, step, side, 1)))
            return true;
    m->count = before;
    return false;
}

static bool match_attention(match *m, const skf__onnx_step *last)
{
    if (!IS(last, "MatMul") || !has_operands(last, 2))
        return false;
    const skf__onnx_step *step = source(m, take(m, last), 0, 1);
    for (bool drops = false; keeps_floats(step) || (IS(step, "Dropout") && !drops);) {
        drops |= IS(step, "Dropout");
        step = source(m, take(m, step), 0, 1);
    }
    /* PyTorch turns the NaNs of a query that sees no key into zeros. */
    const skf__onnx_step *test = IS(step, "Where") ? source(m, step, 0, 1) : NULL;
    if (IS(test, "IsNaN") && input_of(test, 0) == input_of(step, 2) && number_of(m, step, 1) == 0) {
        take(m, step);
        step = source(m, take(m, test), 0, 2);
    }
    return IS(step, "Softmax") && match_scores(m, source(m, take(m, step), 0, 1));
}

static bool match_linear(match *m, const skf__onnx_step *last)
{
    for (size_t side = 0; side < 2 && IS(last, "Add") && has_operands(last, 2); side++) {
        const skf__onnx_step *product = source(m, last, side, 1);
        if (IS(product, "MatMul") && has_operands(product, 2) && last->inputs[1 - side]->is_stored)
            return take(m, last) && take(m, product);
    }
    return false;
}

static skf_tensor linear(const skf__onnx_node *nodes, size_t count)
{
    (void)count;
    const skf_tensor x = nodes[0].inputs[0], weight = nodes[0].inputs[1];
    const skf_tensor bias = nodes[1].inputs[skf_is_none(nodes[1].inputs[0])];
    const bool fits = skf_shape(x).rank >= 2 && skf_shape(weight).rank == 2 && skf_shape(bias).rank == 1 &&
                      skf_size(x, -1) == skf_size(weight, 0) && skf_numel(bias) == skf_size(weight, 1) &&
                      skf__is_float(skf_dtype_of(x)) && skf_dtype_of(bias) == skf_dtype_of(weight) &&
                      skf_device_of(bias) == skf_device_of(x) && !skf__mode(SKF__MODE_TRACE);
    return fits ? skf_linear(x, skf_transpose(weight, 0, 1), bias) : SKF_NONE;
}

/* Before opset 17: (x - mean) / sqrt(mean((x - mean)^2) + eps) * weight + bias. */
enum { MEAN, CENTRED, SQUARES, VARIANCE, PADDED, DEVIATION, NORMALIZED, WEIGHTED, SHIFTED };

static bool match_layer_norm(match *m, const skf__onnx_step *last)
{
    static const char *const names[] = {"ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"};
    const skf__onnx_step *steps[SHIFTED + 1], *step = last;
    for (int i = SHIFTED; i >= MEAN; i--) {
        if (!IS(step, names[i]) || (i != MEAN && i != VARIANCE && !has_operands(step, i == DEVIATION ? 1 : 2)))
            return false;
        steps[i] = take(m, step);
        step = source(m, step, i == NORMALIZED || i == CENTRED, i == SQUARES ? 2 : 1);
    }
    return input_of(steps[NORMALIZED], 0) == input_of(steps[SQUARES], 0) &&
           input_of(steps[CENTRED], 0) == input_of(steps[MEAN], 0) && number_of(m, steps[SQUARES], 1) == 2 &&
           number_of(m, steps[PADDED], 1) > 0 && steps[PADDED]->inputs[1]->is_constant;
}

static bool takes_last_axis(const skf__onnx_node *mean, int32_t rank)
{
    const skf_dims axes = skf__onnx_axes(mean, "axes", 1, rank);
    return axes.rank == 1 && axes.dim[0] == rank - 1 && skf__onnx_int(mean, "keepdims", 1);
}

static skf_tensor layer_norm(const skf__onnx_node *nodes, size_t count)
{
    (void)count;
    const skf_tensor x = nodes[MEAN].inputs[0], weight = nodes[WEIGHTED].inputs[1], bias = nodes[SHIFTED].inputs[1];
    const int32_t rank = skf_shape(x).rank;
    bool fits = !skf__mode(SKF__MODE_TRACE) && rank > 0 && skf__is_float(skf_dtype_of(x)) &&
                takes_last_axis(&nodes[MEAN], rank) && takes_last_axis(&nodes[VARIANCE], rank) &&
                skf_shape(nodes[SQUARES].inputs[1]).rank == 0 && skf_shape(nodes[PADDED].inputs[1]).rank == 0 &&
                skf__onnx_is_constant(&nodes[SQUARES], 1);
    for (int i = WEIGHTED; i <= SHIFTED; i++) {
        const skf_tensor t = nodes[i].inputs[1];
        fits = fits && skf_shape(t).rank == 1 && skf_numel(t) == skf_size(x, -1) &&
               skf_dtype_of(t) == skf_dtype_of(x) && skf_device_of(t) == skf_device_of(x);
    }
    return fits ? skf_layer_norm(x, -1, .weight = weight, .bias = bias, .eps = skf_item(nodes[PADDED].inputs[1]))
                : SKF_NONE;
}

/* Stochastic depth and dropout of whole channels: ones with probability p and zeros otherwise, divided by p. */
static bool match_noise(match *m, const skf__onnx_step *last)
{
    if (!IS(last, "Div"))
        return false;
    const skf__onnx_step *step = source(m, take(m, last), 0, 1);
    while (IS(step, "Cast") || IS(step, "CastLike"))
        step = source(m, take(m, step), 0, 1);
    const skf__onnx_step *draw = IS(step, "Less") ? source(m, take(m, step), 0, 1) : step;
    if (!IS(draw, draw == step ? "Bernoulli" : "RandomUniformLike") || !has_operands(draw, 1))
        return false;
    take(m, draw);
    return fabs(number_of(m, step, draw != step) / number_of(m, last, 1) - 1) < 1e-3; /* the rounding of f16 */
}

/* In evaluation such noise is its mean, as that of Dropout is. */
static skf_tensor mean_of_noise(const skf__onnx_node *nodes, size_t count)
{
    if (nodes->training || skf__onnx_float(nodes, "low", 0) != 0 || skf__onnx_float(nodes, "high", 1) != 1)
        return SKF_NONE;
    return skf_ones(skf_shape(nodes->inputs[0]), .dtype = skf_dtype_of(nodes[count - 1].inputs[1]),
                    .device = skf_device_of(nodes->inputs[0]));
}

/* An earlier one has first choice of the nodes. */
static const struct {
    bool (*ends_at)(match *m, const skf__onnx_step *last);
    skf__onnx_idiom run;
} idioms[] = {{match_attention, skf__onnx_spelled_attention},
              {match_linear, linear},
              {match_layer_norm, layer_norm},
              {match_noise, mean_of_noise}};

/* `before` links each step of an idiom to the one that comes before it. */
static void adopt(skf__onnx_graph *graph, const match *m, skf__onnx_idiom run, size_t *ends, size_t *before)
{
    size_t width = 0;
    for (size_t i = 0; i < m->count; i++) {
        const size_t index = (size_t)(m->steps[i] - graph->steps);
        ends[index] = (size_t)(m->steps[0] - graph->steps);
        before[index] = i + 1 < m->count ? (size_t)(m->steps[i + 1] - graph->steps) : SKF__NO_STEP;
        width += m->steps[i]->input_count + m->steps[i]->proto->n_output;
    }
    skf__onnx_step *first = &graph->steps[m->steps[m->count - 1] - graph->steps];
    first->idiom = run;
    first->idiom_length = m->count;
    graph->widest = width > graph->widest ? width : graph->widest;
}

bool skf__onnx_find_idioms(skf__onnx_graph *graph)
{
    const size_t count = graph->step_count;
    size_t *ends = skf__calloc(3 * count, sizeof *ends);
    if (!ends)
        return false;
    size_t *before = ends + count, *order = before + count;
    for (size_t i = 0; i < count; i++)
        ends[i] = before[i] = SKF__NO_STEP;
    for (size_t kind = 0; kind < SKF__COUNT(idioms); kind++) {
        for (size_t i = 0; i < count; i++) {
            const skf__onnx_step *step = &graph->steps[i];
            match m = {graph, ends, .count = 0};
            if (ends[i] == SKF__NO_STEP && step->proto->n_output == 1 && step->outputs[0] &&
                idioms[kind].ends_at(&m, step))
                adopt(graph, &m, idioms[kind].run, ends, before);
        }
    }
    /* Only an idiom reads what its earlier steps make, so they can wait for its last. */
    for (size_t place = count, unfilled = count; place-- > 0;) {
        const size_t last = graph->order[place];
        if (ends[last] == SKF__NO_STEP || ends[last] == last)
            for (size_t step = last; step != SKF__NO_STEP; step = before[step])
                order[--unfilled] = step;
    }
    memcpy(graph->order, order, count * sizeof *order);
    skf__onnx_find_last_readers(graph);
    skf__free(ends);
    return true;
}
