/* The LSTM and its cell, whose gates lie in PyTorch's order: input, forget, cell, output. */
#include "core/memory.h"
#include "nn/layers/build.h"
#include "nn/layers/recurrence.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_LAYERS = 1024 };

typedef struct {
    int64_t in, hidden;
    double dropout;
    int32_t layers, directions;
    bool batch_first, is_cell;
    skf__cell cells[]; /* by layer, then by direction */
} lstm;

/* Runs every layer over x [steps, ...]. */
static skf_tensor run_layers(const skf_module *m, skf_tensor x, skf_nn_lstm_state *state)
{
    const lstm *net = m->state;
    const size_t cells = (size_t)net->layers * (size_t)net->directions;
    skf_tensor *h = skf__calloc(2 * cells, sizeof *h);
    if (!h)
        return state->h = state->c = SKF__POISON;
    skf_tensor *c = h + cells;
    skf_unbind(state->h, 0, h, cells);
    skf_unbind(state->c, 0, c, cells);
    for (size_t i = 0; i < cells;) {
        if (i && m->training && net->dropout > 0)
            x = skf_dropout(x, net->dropout);
        skf_tensor outputs[2] = {{0}};
        for (int32_t direction = 0; direction < net->directions; direction++, i++) {
            skf_nn_lstm_state last = {h[i], c[i]};
            outputs[direction] = skf__recur(&net->cells[i], x, SKF_NONE, direction == 1, &last);
            h[i] = last.h;
            c[i] = last.c;
        }
        x = net->directions == 1 ? outputs[0] : skf_cat(outputs, 2, -1);
    }
    *state = (skf_nn_lstm_state){skf_stack(h, cells, 0), skf_stack(c, cells, 0)};
    skf__free(h);
    return x;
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
    const lstm *net = m->state;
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
    return settle(m, &state->h, "h", &shape) && settle(m, &state->c, "c", &shape);
}

static skf_tensor run(const skf_module *m, skf_tensor x, skf_nn_lstm_state *state)
{
    const lstm *net = m->state;
    const skf__tensor *input = skf__resolve(x, m->kind);
    if (!input || !check_input(m, input, state))
        return state->h = state->c = SKF__POISON;
    if (net->is_cell) {
        *state = skf__lstm_step(net->cells, skf_linear(x, net->cells->input_weight, net->cells->input_bias), *state);
        return state->h;
    }
    if (net->batch_first && input->shape.rank == 3)
        return skf_transpose(run_layers(m, skf_transpose(x, 0, 1), state), 0, 1);
    return run_layers(m, x, state);
}

static void lstm_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_nn_lstm_state state = {inputs[1], inputs[2]};
    outputs[0] = run(self, inputs[0], &state);
    outputs[1] = state.h;
    outputs[2] = state.c;
}

skf_tensor skf_nn_lstm_forward(skf_module *m, skf_tensor x, skf_nn_lstm_state *state)
{
    SKF__BLAME("nn_lstm_forward");
    const skf_tensor inputs[] = {x, state ? state->h : SKF_NONE, state ? state->c : SKF_NONE};
    skf_tensor outputs[] = {SKF__POISON, SKF__POISON, SKF__POISON};
    if (skf__check_layer(m, lstm_forward, "nn_lstm_forward", "lstm or lstm_cell"))
        skf__run_module(m, inputs, 3, outputs, state ? 3 : 1);
    if (state)
        *state = (skf_nn_lstm_state){outputs[1], outputs[2]};
    return outputs[0];
}

static skf_tensor add_gates(skf_module *m, const char *stem, int32_t index, skf_dims shape)
{
    const lstm *net = m->state;
    char name[48];
    snprintf(name, sizeof name, "%s_l%d%s", stem, index / net->directions, index % net->directions ? "_reverse" : "");
    return skf__add_uniform(m, net->is_cell ? stem : name, shape, 1 / sqrt((double)net->hidden));
}

static skf_module *lstm_layer(const char *who, const lstm *settings, bool no_bias)
{
    SKF__BLAME(who);
    if (!skf__check_count(settings->in, who, "in") || !skf__check_count(settings->hidden, who, "hidden"))
        return NULL;
    const int32_t cells = settings->layers * settings->directions;
    skf_module *m = skf__layer_of_many(skf__kind_of(who), lstm_forward, 3, 3, NULL,
                                       sizeof(lstm) + (size_t)cells * sizeof(skf__cell));
    if (!m)
        return NULL;
    lstm *net = memcpy(m->state, settings, sizeof *settings);
    const int64_t gates = 4 * net->hidden;
    for (int32_t i = 0; i < cells && !m->incomplete; i++) {
        const int64_t in = i < net->directions ? net->in : net->directions * net->hidden;
        net->cells[i].step = skf__lstm_step;
        net->cells[i].input_weight = add_gates(m, "weight_ih", i, SKF_DIMS(gates, in));
        net->cells[i].hidden_weight = add_gates(m, "weight_hh", i, SKF_DIMS(gates, net->hidden));
        if (no_bias)
            continue;
        net->cells[i].input_bias = add_gates(m, "bias_ih", i, SKF_DIMS(gates));
        net->cells[i].hidden_bias = add_gates(m, "bias_hh", i, SKF_DIMS(gates));
    }
    return skf__finish(m);
}

skf_module *skf_nn_lstm_with(int64_t in, int64_t hidden, const skf_nn_lstm_options *options)
{
    const char *who = "nn_lstm";
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const int32_t layers = options->layers ? options->layers : 1;
    if (!skf__check_up_to(layers, MAX_LAYERS, who, "layers") ||
        !skf__check_probability(options->dropout, who, "dropout"))
        return NULL;
    const lstm settings = {
        in, hidden, options->dropout, layers, options->bidirectional ? 2 : 1, .batch_first = options->batch_first};
    return lstm_layer(who, &settings, options->no_bias);
}

skf_module *skf_nn_lstm_cell_with(int64_t in, int64_t hidden, const skf_nn_lstm_cell_options *options)
{
    const char *who = "nn_lstm_cell";
    options = SKF__READ_OPTIONS(options, who);
    const lstm settings = {in, hidden, .layers = 1, .directions = 1, .is_cell = true};
    return options ? lstm_layer(who, &settings, options->no_bias) : NULL;
}
