/* ONNX's RNN, GRU and LSTM as the cells of nn/layers/recurrence.h. */
#include "nn/layers/recurrence.h"
#include "onnx/import/node.h"

#include <math.h>

enum { WEIGHT = 1, RECURRENCE, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

static int64_t gate_count(const skf__onnx_node *node)
{
    return skf__onnx_is(node, "LSTM") ? 4 : skf__onnx_is(node, "GRU") ? 3 : 1;
}

/* NULL for the default. */
static skf__cell_activation listed_activation(const skf__onnx_node *node, size_t index)
{
    static const struct {
        const char *name;
        skf__cell_activation function;
    } known[] = {{"Sigmoid", skf_sigmoid}, {"Tanh", skf_tanh}, {"Relu", skf_relu}};
    const Onnx__AttributeProto *listed = skf__onnx_attribute(node->proto, "activations");
    if (!listed || index >= listed->n_strings)
        return NULL;
    for (size_t i = 0; i < SKF__COUNT(known); i++)
        if (skf__onnx_spells(&listed->strings[index], known[i].name))
            return known[i].function;
    skf__onnx_refuse(node, SKF_EUNSUPPORTED, "only Sigmoid, Tanh and Relu are supported as activations");
    return NULL;
}

/* One direction's part of an input that may be left out. */
static skf_tensor part(const skf__onnx_node *node, size_t input, int axis, int64_t direction)
{
    return skf_is_none(INPUT(input)) ? SKF_NONE : skf_select(INPUT(input), axis, direction);
}

static skf__cell make_cell(const skf__onnx_node *node, int64_t direction)
{
    const int64_t gates = gate_count(node);
    skf_tensor biases[2] = {{0}, {0}};
    if (!skf_is_none(INPUT(BIAS)))
        skf_split(part(node, BIAS, 0, direction), 0, NULL, biases, 2);
    const double clip = skf__onnx_float(node, "clip", INFINITY);
    skf__cell cell = {.step = gates == 4   ? skf__lstm_step
                              : gates == 3 ? skf__gru_step
                                           : skf__rnn_step,
                      .input_weight = part(node, WEIGHT, 0, direction),
                      .hidden_weight = part(node, RECURRENCE, 0, direction),
                      .input_bias = biases[0],
                      .hidden_bias = biases[1],
                      .onnx_order = true,
                      .clips = !isinf(clip),
                      .clip = clip,
                      .resets_state = !skf__onnx_int(node, "linear_before_reset", 0),
                      .couples_gates = skf__onnx_int(node, "input_forget", 0),
                      .peepholes = part(node, PEEPHOLES, 0, direction)};
    /* Each direction lists one activation for an RNN, two for a GRU and three for an LSTM. */
    size_t listed = (size_t)(direction * (gates == 1 ? 1 : gates - 1));
    cell.gate = gates > 1 ? listed_activation(node, listed++) : NULL;
    cell.candidate = listed_activation(node, listed++);
    cell.output = gates == 4 ? listed_activation(node, listed) : NULL;
    return cell;
}

/* A state or a length for one sequence serves them all, but those for several need as many. */
static bool fits_batch(const skf__onnx_node *node, size_t input, int axis, int64_t batch)
{
    const int64_t length = skf_is_none(INPUT(input)) ? batch : skf_size(INPUT(input), axis);
    if (length != batch && length != 1)
        skf__onnx_refuse(node, SKF_ESHAPE, "its first state or its lengths are for a batch of %lld, not %lld",
                         (long long)length, (long long)batch);
    return length == batch || length == 1;
}

static skf_tensor recurrent(const skf__onnx_node *node)
{
    const int order = SKF__ONNX_CHOICE(node, "direction", "forward", "reverse", "bidirectional");
    const size_t directions = order == BIDIRECTIONAL ? 2 : 1;
    const bool batch_first = skf__onnx_int(node, "layout", 0) != 0;
    const skf_tensor x = batch_first ? skf_transpose(X, 0, 1) : X;
    const skf_dims shape = skf_shape(x), weight = skf_shape(INPUT(WEIGHT)), recurrence = skf_shape(INPUT(RECURRENCE));
    if (shape.rank != 3 || skf_numel(x) <= 0 || weight.rank != 3 || recurrence.rank != 3 ||
        weight.dim[0] != (int64_t)directions || weight.dim[1] != recurrence.dim[1] ||
        weight.dim[1] % gate_count(node) != 0 || weight.dim[1] / gate_count(node) != recurrence.dim[2])
        return skf__onnx_refuse(node, SKF_ESHAPE, "input %s does not fit weights %s and %s", SKF__DIMS_TEXT(&shape),
                                SKF__DIMS_TEXT(&weight), SKF__DIMS_TEXT(&recurrence));
    if (!fits_batch(node, FIRST_H, !batch_first, shape.dim[1]) ||
        !fits_batch(node, FIRST_C, !batch_first, shape.dim[1]) || !fits_batch(node, LENGTHS, 0, shape.dim[1]))
        return SKF__POISON;
    const skf_tensor zeros =
        skf_zeros(SKF_DIMS(shape.dim[1], recurrence.dim[2]), .dtype = skf_dtype_of(x), .device = skf_device_of(x));
    skf_tensor outputs[2], last[2][2];
    for (int64_t i = 0; i < (int64_t)directions; i++) {
        const skf__cell cell = make_cell(node, i);
        skf__cell_state state = {skf_is_none(INPUT(FIRST_H)) ? zeros : part(node, FIRST_H, batch_first, i),
                                 skf_is_none(INPUT(FIRST_C)) ? zeros : part(node, FIRST_C, batch_first, i)};
        outputs[i] = skf__recur(&cell, x, INPUT(LENGTHS), order == REVERSE || i == 1, &state);
        last[0][i] = state.h;
        last[1][i] = state.c;
    }
    for (size_t i = 0; i < 2; i++)
        if (skf__onnx_wants(node, 1 + i))
            node->outputs[1 + i] = skf_stack(last[i], directions, batch_first);
    const skf_tensor y = skf_stack(outputs, directions, 1);
    return batch_first ? skf_permute(y, SKF_DIMS(2, 0, 1, 3)) : y;
}

/* A stored first state is not learned. */
const skf__onnx_operator skf__onnx_recurrences[] = {
    {"GRU", recurrent, .statistics = 1U << FIRST_H},
    {"LSTM", recurrent, .statistics = 1U << FIRST_H | 1U << FIRST_C},
    {"RNN", recurrent, .statistics = 1U << FIRST_H},
    {.name = NULL},
};
