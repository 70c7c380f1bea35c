/* Losses, recurrent layers and L-BFGS. */
#include "op.h"

OP(ctc_loss, skf_ctc_loss(skf_log_softmax(x[0], 2), x[1]));
OP(cross_entropy_ignore, skf_cross_entropy(x[0], x[1], .ignore_index = 255));

/* A layer lasts as long as the program, and its gradients add up. */
static skf_tensor recur(bool is_gru, skf_tensor x, skf_tensor lengths)
{
    static skf_module *layers[2];
    if (!layers[is_gru])
        layers[is_gru] = is_gru ? skf_nn_gru(128, 256) : skf_nn_lstm(128, 256);
    return skf_nn_recurrent_forward(layers[is_gru], x, .lengths = lengths);
}

OP(gru, recur(true, x[0], SKF_NONE));
OP(gru_lengths, recur(true, x[0], x[1]));
OP(lstm_lengths, recur(false, x[0], x[1]));

static skf_tensor weighted_squares(void *user)
{
    const skf_tensor *x = user;
    return skf_sum(skf_mul(skf_square(x[0]), x[1]));
}

static skf_tensor minimized(skf_tensor start, skf_tensor weights)
{
    skf_tensor x[] = {skf_clone(start), weights};
    skf_set_requires_grad(x[0], true);
    skf_optimizer *lbfgs = skf_lbfgs(NULL, 1, .tensors = x, .tensor_count = 1);
    skf_optimizer_minimize(lbfgs, weighted_squares, x);
    skf_optimizer_free(lbfgs);
    return x[0];
}

OP(lbfgs, minimized(x[0], x[1]));
