/* The steps of an RNN, a GRU and an LSTM, and the loop over time, for layers and for imported models. */
#ifndef SKF_NN_LAYERS_RECURRENCE_H
#define SKF_NN_LAYERS_RECURRENCE_H

#include "skiff.h"

/* Only an LSTM has a `c`. */
typedef skf_nn_lstm_state skf__cell_state;
typedef skf_tensor (*skf__cell_activation)(skf_tensor x);

typedef struct skf__cell skf__cell;
/* Advances a state. `driven` is the input's share of the gates, [..., gates * hidden]. */
typedef skf__cell_state skf__cell_step(const skf__cell *cell, skf_tensor driven, skf__cell_state state);
skf__cell_step skf__rnn_step, skf__gru_step, skf__lstm_step;

/* One direction of one layer. Where the fields after the weights are zero, it is PyTorch's without biases. */
struct skf__cell {
    skf__cell_step *step;
    skf_tensor input_weight, hidden_weight, input_bias, hidden_bias;
    /* A GRU's gates lie as update, reset, candidate, and an LSTM's as input, output, forget, candidate. PyTorch has
     * reset, update, candidate, and input, forget, candidate, output. */
    bool onnx_order;
    /* In place of the gates' sigmoid, the candidate's tanh (an RNN's only one), and the tanh of an LSTM's memory. */
    skf__cell_activation gate, candidate, output;
    bool clips; /* what the gates and the candidate receive, to -clip..clip */
    double clip;
    bool resets_state;    /* GRU: the reset gate scales the state, and not the state's share of the candidate */
    bool couples_gates;   /* LSTM: the forget gate is one minus the input gate */
    skf_tensor peepholes; /* LSTM: the memory's weight in the input, output and forget gates, [3 * hidden] */
};

/* Runs a cell over x [steps > 0, ...] from `state`, which becomes the last one, and gives every step's h. With
 * `lengths` [batch], a sequence keeps its state past its end, and shows zeros. */
skf_tensor skf__recur(const skf__cell *cell, skf_tensor x, skf_tensor lengths, bool backwards, skf__cell_state *state);

#endif
