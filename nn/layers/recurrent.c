/* The LSTM, the GRU and their cells, whose gates lie in PyTorch's order. */
#include "core/memory.h"
#include "nn/layers/build.h"
#include "nn/layers/packing.h"
#include "ops/index/index.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_LAYERS = 1024 };

typedef struct {
    int64_t in, hidden;
    double dropout;
    int32_t layers, directions;
    bool batch_first, is_cell, is_lstm;
    skf__cell cells[]; /* by layer, then by direction */
} network;

/* Runs every layer over x: [steps, ...], with or without `lengths`, or else the rows of a packing. */
static skf_tensor run_layers(const skf_module *m, skf_tensor x, skf_tensor lengths, const skf__packed_batch *packing,
                             skf_nn_lstm_state *state)
{
    const network *net = m->state;
    const size_t cells = (size_t)net->layers * (size_t)net->directions;
    skf_tensor *h = skf__calloc(2 * cells, sizeof *h);
    if (!h)
        return SKF__POISON;
    skf_tensor *c = h + cells;
    skf_unbind(state->h, 0, h, cells);
    if (net->is_lstm)
        skf_unbind(state->c, 0, c, cells);
    for (size_t i = 0; i < cells;) {
        if (i && m->training && net->dropout > 0)
            x = skf_dropout(x, net->dropout);
        skf_tensor outputs[2] = {{0}};
        for (int32_t direction = 0; direction < net->directions; direction++, i++) {
            skf_nn_lstm_state last = {h[i], c[i]};
            outputs[direction] = packing ? skf__recur_packed(&net->cells[i], packing, x, direction == 1, &last)
                                         : skf__recur(&net->cells[i], x, lengths, direction == 1, &last);
            h[i] = last.h;
            c[i] = last.c;
        }
        x = net->directions == 1 ? outputs[0] : skf_cat(outputs, 2, -1);
    }
    *state = (skf_nn_lstm_state){skf_stack(h, cells, 0), net->is_lstm ? skf_stack(c, cells, 0) : SKF_NONE};
    skf__free(h);
    return x;
}

static bool plan_packing(const skf_module *m, skf_tensor x, skf_tensor lengths, skf__packed_batch *packing)
{
    const int64_t steps = skf_size(x, 0), batch = skf_numel(lengths);
    int64_t *values = steps > 0 ? skf__calloc((size_t)batch + 1, sizeof *values) : NULL;
    bool ok = values && skf_read(skf_to(lengths, .dtype = SKF_I64), values, (size_t)batch * sizeof *values) == SKF_OK;
    for (int64_t i = 0; ok && i < batch; i++)
        ok = (values[i] >= 0 && values[i] <= steps) ||
             skf__fail(SKF_EINVAL, m->kind, "length %" PRId64 " is %" PRId64 ", but the input has %" PRId64 " steps", i,
                       values[i], steps);
    ok = ok && skf__plan_packing(packing, values, steps, batch, skf_device_of(x));
    skf__free(values);
    return ok;
}

/* Lengths that the host can read are packed. Those on a GPU, or in a graph for export, mask each step. */
static skf_tensor run_to_lengths(const skf_module *m, skf_tensor x, skf_tensor lengths, skf_nn_lstm_state *state)
{
    const skf__tensor *given = skf__resolve(lengths, m->kind);
    const skf_dims shape = skf_shape(x);
    if (!given || !skf__check_integers(given, m->kind, "the lengths"))
        return SKF__POISON;
    if (shape.rank != 3 || !skf__same_dims(&given->shape, &SKF_DIMS(shape.dim[1]))) {
        skf__raise(SKF_ESHAPE, m->kind, "the lengths are %s, but must be one for each sequence of a batched input",
                   SKF__DIMS_TEXT(&given->shape));
        return SKF__POISON;
    }
    if (given->device->is_host && !skf__mode(SKF__MODE_TRACE)) {
        skf__packed_batch packing;
        if (!plan_packing(m, x, lengths, &packing))
            return SKF__POISON;
        const skf_tensor y =
            skf__unpack_batch(&packing, run_layers(m, skf__pack_batch(&packing, x), SKF_NONE, &packing, state));
        skf__packed_batch_free(&packing);
        return y;
    }
    /* Looking each length up is how a device checks it. */
    lengths = skf__gather(skf__positions(SKF_DIMS(shape.dim[0] + 1), x), 0, skf_to(lengths, .device = skf_device_of(x)),
                          "lengths");
    const skf_tensor live = skf_lt(skf__positions(SKF_DIMS(shape.dim[0], 1, 1), x), skf_unsqueeze(lengths, 1));
    return run_layers(m, skf_where(live, x, skf_scalar(0)), lengths, NULL, state);
}

/* Checks one half of a state, or makes it zeros. */
static bool settle(const skf_module *m, skf_tensor *half, const char *name, const skf_dims *shape)
{
    const skf__tensor *weight = m->members[0].tensor;
    if (skf_is_none(*half))
        *half = skf_zeros(*shape, .dtype = weight->dtype, .device = weight->device->name);
    const skf__tensor *t = skf__resolve(*half, m->kind);
    return t && (skf__same_dims(&t->shape, shape) ||
                 skf__fail(SKF_ESHAPE, m->kind, "the state's %s is %s, but this input needs %s", name,
                           SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(shape)));
}

static bool check_input(const skf_module *m, const skf__tensor *x, skf_nn_lstm_state *state)
{
    const network *net = m->state;
    const int32_t rank = x->shape.rank, batched_rank = net->is_cell ? 2 : 3;
    const bool batched = rank == batched_rank;
    if ((!batched && rank != batched_rank - 1) || x->shape.dim[rank - 1] != net->in)
        return skf__fail(SKF_ESHAPE, m->kind, "input is %s, but must be [%s, %" PRId64 "], or that without N",
                         SKF__DIMS_TEXT(&x->shape),
                         net->is_cell       ? "N"
                         : net->batch_first ? "N, T"
                                            : "T, N",
                         net->in);
    if (!net->is_cell && x->shape.dim[batched && net->batch_first] == 0)
        return skf__fail(SKF_ESHAPE, m->kind, "input %s has no steps", SKF__DIMS_TEXT(&x->shape));
    skf_dims shape = {0};
    if (!net->is_cell)
        shape.dim[shape.rank++] = net->layers * net->directions;
    if (batched)
        shape.dim[shape.rank++] = x->shape.dim[!net->is_cell && !net->batch_first];
    shape.dim[shape.rank++] = net->hidden;
    return settle(m, &state->h, "h", &shape) && (!net->is_lstm || settle(m, &state->c, "c", &shape));
}

static skf_tensor run(const skf_module *m, skf_tensor x, skf_tensor lengths, skf_nn_lstm_state *state)
{
    const network *net = m->state;
    const skf__tensor *input = skf__resolve(x, m->kind);
    if (!input || !check_input(m, input, state))
        return SKF__POISON;
    if (net->is_cell) {
        *state = net->cells->step(net->cells, skf_linear(x, net->cells->input_weight, net->cells->input_bias), *state);
        return state->h;
    }
    const bool transposes = net->batch_first && input->shape.rank == 3;
    x = transposes ? skf_transpose(x, 0, 1) : x;
    x = skf_is_none(lengths) ? run_layers(m, x, SKF_NONE, NULL, state) : run_to_lengths(m, x, lengths, state);
    return transposes ? skf_transpose(x, 0, 1) : x;
}

/* The inputs are x, the state and, except for a cell, the lengths. The outputs are the result and the state. */
static void recurrent_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const network *net = self->state;
    skf_nn_lstm_state state = {inputs[1], net->is_lstm ? inputs[2] : SKF_NONE};
    outputs[0] = run(self, inputs[0], net->is_cell ? SKF_NONE : inputs[self->input_count - 1], &state);
    const bool failed = skf__is_poison(outputs[0]);
    outputs[1] = failed ? SKF__POISON : state.h;
    if (net->is_lstm)
        outputs[2] = failed ? SKF__POISON : state.c;
}

static bool check_call(const skf_module *m, skf_nn_lstm_state first, skf_tensor lengths, const char *who)
{
    if (!skf__check_layer(m, recurrent_forward, who, "lstm, gru or a cell of either"))
        return false;
    const network *net = m->state;
    if (!net->is_lstm && !skf_is_none(first.c))
        return skf__fail(SKF_EINVAL, who, "the state has a c, but a %s has only h", m->kind);
    return !net->is_cell || skf_is_none(lengths) ||
           skf__fail(SKF_EINVAL, who, "a cell runs one step, and takes no lengths");
}

static skf_tensor forward_from(skf_module *m, skf_tensor x, skf_tensor lengths, skf_nn_lstm_state *state,
                               const char *who)
{
    SKF__BLAME(who);
    const skf_nn_lstm_state first = state ? *state : (skf_nn_lstm_state){SKF_NONE, SKF_NONE};
    skf_tensor outputs[] = {SKF__POISON, SKF__POISON, SKF__POISON};
    if (check_call(m, first, lengths, who)) {
        const bool is_lstm = ((const network *)m->state)->is_lstm;
        const skf_tensor inputs[] = {x, first.h, is_lstm ? first.c : lengths, lengths};
        outputs[2] = SKF_NONE;
        skf__run_module(m, inputs, m->input_count, outputs, state ? m->output_count : 1);
    }
    if (state)
        *state = (skf_nn_lstm_state){outputs[1], outputs[2]};
    return outputs[0];
}

skf_tensor skf_nn_lstm_forward(skf_module *m, skf_tensor x, skf_nn_lstm_state *state)
{
    return forward_from(m, x, SKF_NONE, state, "nn_lstm_forward");
}

skf_tensor skf_nn_recurrent_forward_with(skf_module *m, skf_tensor x, const skf_nn_recurrent_options *options)
{
    const char *who = "nn_recurrent_forward";
    options = SKF__READ_OPTIONS(options, who);
    return options ? forward_from(m, x, options->lengths, options->state, who) : SKF__POISON;
}

static skf_tensor add_gates(skf_module *m, const char *stem, int32_t index, skf_dims shape)
{
    const network *net = m->state;
    char name[48];
    snprintf(name, sizeof name, "%s_l%d%s", stem, index / net->directions, index % net->directions ? "_reverse" : "");
    return skf__add_uniform(m, net->is_cell ? stem : name, shape, 1 / sqrt((double)net->hidden));
}

static skf_module *recurrent_layer(const char *who, const network *settings, bool no_bias)
{
    SKF__BLAME(who);
    if (!skf__check_count(settings->in, who, "in") || !skf__check_count(settings->hidden, who, "hidden"))
        return NULL;
    const int32_t cells = settings->layers * settings->directions;
    const size_t outputs = settings->is_lstm ? 3 : 2;
    skf_module *m = skf__layer_of_many(skf__kind_of(who), recurrent_forward, outputs + !settings->is_cell, outputs,
                                       NULL, sizeof(network) + (size_t)cells * sizeof(skf__cell));
    if (!m)
        return NULL;
    network *net = memcpy(m->state, settings, sizeof *settings);
    const int64_t gates = (net->is_lstm ? 4 : 3) * net->hidden;
    for (int32_t i = 0; i < cells && !m->incomplete; i++) {
        const int64_t in = i < net->directions ? net->in : net->directions * net->hidden;
        net->cells[i].step = net->is_lstm ? skf__lstm_step : skf__gru_step;
        net->cells[i].input_weight = add_gates(m, "weight_ih", i, SKF_DIMS(gates, in));
        net->cells[i].hidden_weight = add_gates(m, "weight_hh", i, SKF_DIMS(gates, net->hidden));
        if (no_bias)
            continue;
        net->cells[i].input_bias = add_gates(m, "bias_ih", i, SKF_DIMS(gates));
        net->cells[i].hidden_bias = add_gates(m, "bias_hh", i, SKF_DIMS(gates));
    }
    return skf__finish(m);
}

static skf_module *new_layers(const char *who, network *settings, const skf_nn_lstm_options *options)
{
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    settings->layers = options->layers ? options->layers : 1;
    settings->directions = options->bidirectional ? 2 : 1;
    settings->dropout = options->dropout;
    settings->batch_first = options->batch_first;
    if (!skf__check_up_to(settings->layers, MAX_LAYERS, who, "layers") ||
        !skf__check_probability(settings->dropout, who, "dropout"))
        return NULL;
    return recurrent_layer(who, settings, options->no_bias);
}

static skf_module *new_cell(const char *who, network *settings, const skf_nn_lstm_cell_options *options)
{
    options = SKF__READ_OPTIONS(options, who);
    settings->layers = settings->directions = 1;
    settings->is_cell = true;
    return options ? recurrent_layer(who, settings, options->no_bias) : NULL;
}

skf_module *skf_nn_lstm_with(int64_t in, int64_t hidden, const skf_nn_lstm_options *options)
{
    return new_layers("nn_lstm", &(network){in, hidden, .is_lstm = true}, options);
}

skf_module *skf_nn_gru_with(int64_t in, int64_t hidden, const skf_nn_lstm_options *options)
{
    return new_layers("nn_gru", &(network){in, hidden, .is_lstm = false}, options);
}

skf_module *skf_nn_lstm_cell_with(int64_t in, int64_t hidden, const skf_nn_lstm_cell_options *options)
{
    return new_cell("nn_lstm_cell", &(network){in, hidden, .is_lstm = true}, options);
}

skf_module *skf_nn_gru_cell_with(int64_t in, int64_t hidden, const skf_nn_lstm_cell_options *options)
{
    return new_cell("nn_gru_cell", &(network){in, hidden, .is_lstm = false}, options);
}
