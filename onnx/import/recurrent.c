/* ONNX's RNN, GRU and LSTM, run one time step after another. */
#include "core/memory.h"
#include "onnx/import/node.h"

#include <math.h>

enum { WEIGHT = 1, RECURRENCE, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

typedef skf_tensor (*activation)(skf_tensor x);

/* One direction of a layer. */
typedef struct {
    const skf__onnx_node *node;
    int64_t hidden;
    activation activations[3];
    skf_tensor recurrence, bias, peepholes; /* the bias is the recurrence's */
} cell;

typedef struct {
    skf_tensor h, c;
} state;

typedef struct {
    /* `driven` is the input's share of the gates, [batch, gates * hidden]. */
    state (*step)(const cell *c, skf_tensor driven, state s);
    int64_t gates;
    size_t activation_count;
    activation activations[3];
} cell_kind;

static skf_tensor gate(const cell *c, skf_tensor all, int64_t index)
{
    return skf_narrow(all, -1, index * c->hidden, c->hidden);
}

/* The state's share of `count` gates. */
static skf_tensor recur(const cell *c, skf_tensor h, int64_t first, int64_t count)
{
    const int64_t start = first * c->hidden, length = count * c->hidden;
    return skf_linear(h, skf_narrow(c->recurrence, 0, start, length),
                      skf_is_none(c->bias) ? SKF_NONE : skf_narrow(c->bias, 0, start, length));
}

static skf_tensor activate(const cell *c, int which, skf_tensor x)
{
    const double limit = skf__onnx_float(c->node, "clip", INFINITY);
    return c->activations[which](isinf(limit) ? x : skf_clamp(x, -limit, limit));
}

static state plain_step(const cell *c, skf_tensor driven, state s)
{
    return (state){.h = activate(c, 0, skf_add(driven, recur(c, s.h, 0, 1)))};
}

/* The gates are update, reset and candidate. */
static state gru_step(const cell *c, skf_tensor driven, state s)
{
    const skf_tensor gates = activate(c, 0, skf_add(skf_narrow(driven, -1, 0, 2 * c->hidden), recur(c, s.h, 0, 2)));
    const skf_tensor update = gate(c, gates, 0), reset = gate(c, gates, 1);
    const skf_tensor recalled = skf__onnx_int(c->node, "linear_before_reset", 0) ? skf_mul(reset, recur(c, s.h, 2, 1))
                                                                                 : recur(c, skf_mul(reset, s.h), 2, 1);
    const skf_tensor candidate = activate(c, 1, skf_add(gate(c, driven, 2), recalled));
    return (state){.h = skf_add(candidate, skf_mul(update, skf_sub(s.h, candidate)))};
}

static skf_tensor peeping_gate(const cell *c, skf_tensor gates, int64_t index, skf_tensor memory)
{
    const skf_tensor x = gate(c, gates, index);
    return activate(c, 0, skf_is_none(c->peepholes) ? x : skf_add(x, skf_mul(gate(c, c->peepholes, index), memory)));
}

/* The gates are input, output, forget and candidate. */
static state lstm_step(const cell *c, skf_tensor driven, state s)
{
    const skf_tensor gates = skf_add(driven, recur(c, s.h, 0, 4)), input = peeping_gate(c, gates, 0, s.c);
    const skf_tensor forget =
        skf__onnx_int(c->node, "input_forget", 0) ? skf_sub(skf_scalar(1), input) : peeping_gate(c, gates, 2, s.c);
    const skf_tensor memory = skf_add(skf_mul(forget, s.c), skf_mul(input, activate(c, 1, gate(c, gates, 3))));
    return (state){skf_mul(peeping_gate(c, gates, 1, memory), c->activations[2](memory)), memory};
}

static const cell_kind *kind_of(const skf__onnx_node *node)
{
    static const cell_kind plain = {plain_step, 1, 1, {skf_tanh}}, gru = {gru_step, 3, 2, {skf_sigmoid, skf_tanh}},
                           lstm = {lstm_step, 4, 3, {skf_sigmoid, skf_tanh, skf_tanh}};
    return skf__onnx_is(node, "LSTM") ? &lstm : skf__onnx_is(node, "GRU") ? &gru : &plain;
}

static activation listed_activation(const skf__onnx_node *node, size_t index, activation fallback)
{
    static const struct {
        const char *name;
        activation function;
    } known[] = {{"Sigmoid", skf_sigmoid}, {"Tanh", skf_tanh}, {"Relu", skf_relu}};
    const Onnx__AttributeProto *listed = skf__onnx_attribute(node->proto, "activations");
    if (!listed || index >= listed->n_strings)
        return fallback;
    for (size_t i = 0; i < SKF__COUNT(known); i++)
        if (skf__onnx_spells(&listed->strings[index], known[i].name))
            return known[i].function;
    skf__onnx_refuse(node, SKF_EUNSUPPORTED, "only Sigmoid, Tanh and Relu are supported as activations");
    return fallback;
}

/* One direction's part of an input that may be left out. */
static skf_tensor part(const skf__onnx_node *node, size_t input, int axis, int64_t direction)
{
    return skf_is_none(INPUT(input)) ? SKF_NONE : skf_select(INPUT(input), axis, direction);
}

static cell make_cell(const skf__onnx_node *node, int64_t direction)
{
    const cell_kind *kind = kind_of(node);
    cell c = {node, skf_size(INPUT(RECURRENCE), 2), .recurrence = part(node, RECURRENCE, 0, direction),
              .peepholes = part(node, PEEPHOLES, 0, direction), .activations = {skf_tanh, skf_tanh, skf_tanh}};
    for (size_t i = 0; i < kind->activation_count; i++)
        c.activations[i] =
            listed_activation(node, (size_t)direction * kind->activation_count + i, kind->activations[i]);
    return c;
}

/* For x [time, batch, in]. Gives every step's h, as [time, batch, hidden], with `steps` as room for them. */
static skf_tensor run_direction(const skf__onnx_node *node, skf_tensor x, int64_t direction, bool reverse,
                                skf_tensor *steps, state *last)
{
    cell c = make_cell(node, direction);
    skf_tensor biases[2] = {{0}, {0}};
    if (!skf_is_none(INPUT(BIAS)))
        skf_split(part(node, BIAS, 0, direction), 0, NULL, biases, 2);
    c.bias = biases[1];
    const int64_t count = skf_size(x, 0);
    skf_unbind(skf_linear(x, part(node, WEIGHT, 0, direction), biases[0]), 0, steps, (size_t)count);
    const skf_tensor zeros =
        skf_zeros(SKF_DIMS(skf_size(x, 1), c.hidden), .dtype = skf_dtype_of(x), .device = skf_device_of(x));
    const int axis = skf__onnx_int(node, "layout", 0) != 0;
    state s = {skf_is_none(INPUT(FIRST_H)) ? zeros : part(node, FIRST_H, axis, direction),
               skf_is_none(INPUT(FIRST_C)) ? zeros : part(node, FIRST_C, axis, direction)};
    for (int64_t i = 0; i < count && skf_error() == SKF_OK; i++) {
        SKF_SCOPED;
        const int64_t time = reverse ? count - 1 - i : i;
        state next = kind_of(node)->step(&c, steps[time], s);
        skf_tensor shown = next.h;
        if (!skf_is_none(INPUT(LENGTHS))) {
            /* Past its end a sequence keeps its state, and shows zeros. */
            const skf_tensor live = skf_unsqueeze(skf_gt(INPUT(LENGTHS), skf_scalar(time)), 1);
            shown = skf_where(live, next.h, skf_scalar(0));
            next = (state){skf_where(live, next.h, s.h), skf_is_none(next.c) ? next.c : skf_where(live, next.c, s.c)};
        }
        steps[time] = skf_escape(shown);
        s = (state){skf_escape(next.h), skf_escape(next.c)};
    }
    *last = s;
    return skf_stack(steps, (size_t)count, 0);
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
        weight.dim[1] % kind_of(node)->gates != 0 || weight.dim[1] / kind_of(node)->gates != recurrence.dim[2])
        return skf__onnx_refuse(node, SKF_ESHAPE, "input %s does not fit weights %s and %s", SKF__DIMS_TEXT(&shape),
                                SKF__DIMS_TEXT(&weight), SKF__DIMS_TEXT(&recurrence));
    if (!fits_batch(node, FIRST_H, !batch_first, shape.dim[1]) ||
        !fits_batch(node, FIRST_C, !batch_first, shape.dim[1]) || !fits_batch(node, LENGTHS, 0, shape.dim[1]))
        return SKF__POISON;
    skf_tensor *steps = skf__calloc((size_t)shape.dim[0], sizeof *steps), outputs[2], last[2][2];
    if (!steps)
        return SKF__POISON;
    for (size_t i = 0; i < directions; i++) {
        state s;
        outputs[i] = run_direction(node, x, (int64_t)i, order == REVERSE || i == 1, steps, &s);
        last[0][i] = s.h;
        last[1][i] = s.c;
    }
    skf__free(steps);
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
