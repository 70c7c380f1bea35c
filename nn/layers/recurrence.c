/* Recurrent cells, composed of ops and run one time step after another. */
#include "nn/layers/recurrence.h"

#include "core/handle.h"
#include "core/memory.h"

static skf_tensor clipped(const skf__cell *cell, skf_tensor x)
{
    return cell->clips ? skf_clamp(x, -cell->clip, cell->clip) : x;
}

static skf_tensor gate_of(const skf__cell *cell, skf_tensor x)
{
    return (cell->gate ? cell->gate : skf_sigmoid)(clipped(cell, x));
}

static skf_tensor candidate_of(const skf__cell *cell, skf_tensor x)
{
    return (cell->candidate ? cell->candidate : skf_tanh)(clipped(cell, x));
}

/* Of a tensor that has the gates along an axis, or is left out. */
static skf_tensor some_gates(const skf__cell *cell, skf_tensor all, int axis, int64_t first, int64_t count)
{
    const int64_t hidden = skf_size(cell->hidden_weight, 1);
    return skf_is_none(all) ? all : skf_narrow(all, axis, first * hidden, count * hidden);
}

/* The state's share of some gates. */
static skf_tensor recall(const skf__cell *cell, skf_tensor h, int64_t first, int64_t count)
{
    return skf_linear(h, some_gates(cell, cell->hidden_weight, 0, first, count),
                      some_gates(cell, cell->hidden_bias, 0, first, count));
}

skf__cell_state skf__rnn_step(const skf__cell *cell, skf_tensor driven, skf__cell_state state)
{
    const skf_tensor recalled = skf_linear(state.h, cell->hidden_weight, cell->hidden_bias);
    return (skf__cell_state){.h = candidate_of(cell, skf_add(driven, recalled))};
}

skf__cell_state skf__gru_step(const skf__cell *cell, skf_tensor driven, skf__cell_state state)
{
    skf_tensor given[3], recalled[3];
    skf_split(driven, -1, NULL, given, 3);
    if (cell->resets_state)
        skf_split(recall(cell, state.h, 0, 2), -1, NULL, recalled, 2);
    else
        skf_split(skf_linear(state.h, cell->hidden_weight, cell->hidden_bias), -1, NULL, recalled, 3);
    const skf_tensor reset = gate_of(cell, skf_add(given[cell->onnx_order], recalled[cell->onnx_order]));
    const skf_tensor update = gate_of(cell, skf_add(given[!cell->onnx_order], recalled[!cell->onnx_order]));
    const skf_tensor share =
        cell->resets_state ? recall(cell, skf_mul(reset, state.h), 2, 1) : skf_mul(reset, recalled[2]);
    const skf_tensor candidate = candidate_of(cell, skf_add(given[2], share));
    return (skf__cell_state){.h = skf_add(candidate, skf_mul(update, skf_sub(state.h, candidate)))};
}

enum { INPUT, OUTPUT, FORGET, CANDIDATE, LSTM_GATES };

static skf_tensor lstm_gate(const skf__cell *cell, const skf_tensor *gates, int which, skf_tensor memory)
{
    if (skf_is_none(cell->peepholes))
        return gate_of(cell, gates[which]);
    return gate_of(cell, skf_add(gates[which], skf_mul(some_gates(cell, cell->peepholes, -1, which, 1), memory)));
}

skf__cell_state skf__lstm_step(const skf__cell *cell, skf_tensor driven, skf__cell_state state)
{
    skf_tensor parts[LSTM_GATES];
    skf_split(skf_add(driven, skf_linear(state.h, cell->hidden_weight, cell->hidden_bias)), -1, NULL, parts,
              LSTM_GATES);
    const skf_tensor reordered[] = {
        [INPUT] = parts[0], [FORGET] = parts[1], [CANDIDATE] = parts[2], [OUTPUT] = parts[3]};
    const skf_tensor *gates = cell->onnx_order ? parts : reordered;
    const skf_tensor input = lstm_gate(cell, gates, INPUT, state.c);
    const skf_tensor forget =
        cell->couples_gates ? skf_sub(skf_scalar(1), input) : lstm_gate(cell, gates, FORGET, state.c);
    const skf_tensor c = skf_add(skf_mul(forget, state.c), skf_mul(input, candidate_of(cell, gates[CANDIDATE])));
    return (skf__cell_state){skf_mul(lstm_gate(cell, gates, OUTPUT, c), (cell->output ? cell->output : skf_tanh)(c)),
                             c};
}

skf_tensor skf__recur(const skf__cell *cell, skf_tensor x, skf_tensor lengths, bool backwards, skf__cell_state *state)
{
    const int64_t count = skf_size(x, 0);
    skf_tensor *steps = count > 0 ? skf__calloc((size_t)count, sizeof *steps) : NULL;
    if (!steps)
        return state->h = state->c = SKF__POISON;
    skf_unbind(skf_linear(x, cell->input_weight, cell->input_bias), 0, steps, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        SKF_SCOPED;
        const int64_t time = backwards ? count - 1 - i : i;
        skf__cell_state next = cell->step(cell, steps[time], *state);
        if (!skf_is_none(lengths)) {
            const skf_tensor live = skf_unsqueeze(skf_gt(lengths, skf_scalar(time)), 1);
            steps[time] = skf_escape(skf_where(live, next.h, skf_scalar(0)));
            next.h = skf_where(live, next.h, state->h);
            next.c = skf_is_none(next.c) ? next.c : skf_where(live, next.c, state->c);
        }
        *state = (skf__cell_state){skf_escape(next.h), skf_escape(next.c)};
        if (skf_is_none(lengths))
            steps[time] = state->h;
    }
    const skf_tensor shown = skf_stack(steps, (size_t)count, 0);
    skf__free(steps);
    return shown;
}
