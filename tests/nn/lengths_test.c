/* Recurrent layers on sequences of unequal length, against each sequence run alone. */
#include "core/op.h"
#include "core/thread.h"
#include "core/tracer.h"
#include "tests/test.h"

static bool accept_op(skf__tracer *self, const skf__call *call)
{
    (void)self, (void)call;
    return true;
}

static bool accept_read(skf__tracer *self, const skf__tensor *t, const char *who)
{
    (void)self, (void)t, (void)who;
    return true;
}

/* Under a tracer the layer masks its steps, as it does for lengths on a GPU, and otherwise it packs them. */
TEST_LOOP(padding_changes_no_output_state_or_gradient, 4)
{
    static const int64_t lengths[] = {2, 4, 0, 1, 4};
    skf_module *m = (index % 2 ? skf_nn_gru_with : skf_nn_lstm_with)(
        3, 2, SKF__OPTIONS(skf_nn_lstm_options, .layers = 2, .bidirectional = true, .batch_first = true));
    const skf_tensor x = skf_randn(SKF_DIMS(5, 5, 3)), first = skf_randn(SKF_DIMS(4, 5, 2));
    for (int i = 0; i < 5; i++)
        skf_fill_(skf_slice(skf_select(x, 0, i), 0, lengths[i], 5, 1), NAN);
    skf_set_requires_grad(x, true);
    static skf__tracer tracer = {accept_op, accept_read};
    skf__change_modes()->tracer = &tracer;
    skf__set_mode(SKF__MODE_TRACE, index >= 2);
    skf_nn_lstm_state state = {.h = first};
    const skf_tensor y =
        skf_nn_recurrent_forward(m, x, .state = &state, .lengths = skf_from(lengths, SKF_DIMS(5), .dtype = SKF_I64));
    skf__set_mode(SKF__MODE_TRACE, false);

    skf_tensor total = skf_zeros(SKF_DIMS(1));
    for (int i = 0; i < 5; i++) {
        skf_nn_lstm_state own = {.h = skf_select(first, 1, i)};
        skf_tensor alone = skf_zeros(SKF_DIMS(0, 4));
        if (lengths[i] > 0)
            alone = skf_nn_recurrent_forward(m, skf_narrow(skf_select(x, 0, i), 0, 0, lengths[i]), .state = &own);
        ASSERT_CLOSE(skf_select(y, 0, i), skf_pad(alone, SKF_DIMS(0, 0), SKF_DIMS(5 - lengths[i], 0)), 1e-6);
        ASSERT_CLOSE(skf_select(state.h, 1, i), own.h, 1e-6);
        total = skf_add(total, skf_add(skf_sum(alone), skf_sum(own.h)));
    }
    const skf_tensor together = skf_add(skf_sum(y), skf_sum(state.h)),
                     inputs[] = {x, skf_module_tensor(m, "weight_ih_l0")};
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(skf_gradient(together, inputs[i], .retain_graph = true),
                     skf_gradient(total, inputs[i], .retain_graph = true), 1e-5);
    skf_module_free(m);
}

TEST(lengths_that_do_not_fit_are_named)
{
    skf_module *gru = skf_nn_gru(3, 2), *cell = skf_nn_gru_cell(3, 2);
    const skf_tensor x = skf_ones(SKF_DIMS(4, 2, 3));
    skf_nn_recurrent_forward(gru, x, .lengths = skf_full(SKF_DIMS(2), 5, .dtype = SKF_I32));
    ASSERT_ERROR(SKF_EINVAL, "length 0 is 5, but the input has 4 steps");
    skf_nn_recurrent_forward(gru, x, .lengths = skf_ones(SKF_DIMS(4), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_ESHAPE, "the lengths are [4]");
    skf_nn_recurrent_forward(cell, skf_select(x, 0, 0), .lengths = skf_ones(SKF_DIMS(2), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EINVAL, "takes no lengths");
    skf_module_free(gru);
    skf_module_free(cell);
}
