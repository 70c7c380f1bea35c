/* The LSTM and multi-head attention layers. */
#include "tests/nn/state.h"

#include <stdio.h>

TEST(sequence_layers_have_pytorchs_names_and_shapes)
{
    ASSERT_STATE_AND_FREE(skf_nn_lstm_cell(3, 2), "weight_ih[8,3] weight_hh[8,2] bias_ih[8] bias_hh[8]");
    ASSERT_STATE_AND_FREE(skf_nn_lstm(3, 2, .layers = 2, .bidirectional = true, .no_bias = true),
                          "weight_ih_l0[8,3] weight_hh_l0[8,2] weight_ih_l0_reverse[8,3] weight_hh_l0_reverse[8,2] "
                          "weight_ih_l1[8,4] weight_hh_l1[8,2] weight_ih_l1_reverse[8,4] weight_hh_l1_reverse[8,2]");
    ASSERT_STATE_AND_FREE(skf_nn_multihead_attention(4, 2),
                          "in_proj_weight[12,4] in_proj_bias[12] out_proj.weight[4,4] out_proj.bias[4]");
    ASSERT_STATE_AND_FREE(skf_nn_multihead_attention(4, 2, .key_width = 3, .no_bias = true),
                          "q_proj_weight[4,4] k_proj_weight[4,3] v_proj_weight[4,4] out_proj.weight[4,4]");
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

TEST(a_cell_has_input_forget_cell_and_output_gates)
{
    skf_module *m = skf_nn_lstm_cell(1, 1);
    set_tensor(m, "weight_ih", SKF_FLOATS(0.1F, 0.2F, 0.3F, 0.4F));
    set_tensor(m, "weight_hh", SKF_FLOATS(1, -1, 2, -2));
    set_tensor(m, "bias_ih", SKF_FLOATS(1, 0, 0, 0));
    set_tensor(m, "bias_hh", SKF_FLOATS(0, 0, 0, 3));
    skf_nn_lstm_state state = {skf_full(SKF_DIMS(1, 1), 0.5), skf_full(SKF_DIMS(1, 1), -1)};
    const skf_tensor y = skf_nn_lstm_forward(m, skf_full(SKF_DIMS(1, 1), 2), &state);
    const double c = -sigmoid(0.4 - 0.5) + sigmoid(0.2 + 0.5 + 1) * tanh(0.6 + 1);
    ASSERT_NEAR(state.c, 1e-6, c);
    ASSERT_NEAR(state.h, 1e-6, sigmoid(0.8 - 1 + 3) * tanh(c));
    ASSERT_CLOSE(y, state.h, 0);
    skf_module_free(m);
}

/* Runs a cell that shares one layer and direction's weights over x [3, N, in]. */
static skf_tensor by_cell(skf_module *both, const char *suffix, skf_tensor x, bool backwards, skf_nn_lstm_state *state)
{
    char name[16], source[48], target[48];
    snprintf(name, sizeof name, "cell%s", suffix);
    skf_module *cell = skf_module_add(both, name, skf_nn_lstm_cell(skf_size(x, -1), 2));
    const char *const stems[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    for (int i = 0; i < 4; i++) {
        snprintf(source, sizeof source, "lstm.%s%s", stems[i], suffix);
        snprintf(target, sizeof target, "%s.%s", name, stems[i]);
        skf_module_tie(both, target, source);
    }
    skf_tensor outputs[3];
    for (int i = 0; i < 3; i++)
        outputs[backwards ? 2 - i : i] = skf_nn_lstm_forward(cell, skf_select(x, 0, backwards ? 2 - i : i), state);
    return skf_stack(outputs, 3, 0);
}

TEST(an_lstm_is_its_cells_stacked_in_both_directions)
{
    skf_module *both = skf_module_new(NULL, 0);
    skf_module *lstm =
        skf_module_add(both, "lstm", skf_nn_lstm(5, 2, .layers = 2, .bidirectional = true, .batch_first = true));
    const skf_tensor x = skf_randn(SKF_DIMS(3, 6, 5), .requires_grad = true);
    const skf_nn_lstm_state first = {skf_randn(SKF_DIMS(4, 6, 2)), skf_randn(SKF_DIMS(4, 6, 2))};
    skf_nn_lstm_state last = first;
    const skf_tensor y = skf_transpose(skf_nn_lstm_forward(lstm, skf_transpose(x, 0, 1), &last), 0, 1);

    const char *const suffixes[] = {"_l0", "_l0_reverse", "_l1", "_l1_reverse"};
    skf_tensor expected = x, halves[2];
    for (int i = 0; i < 4; i++) {
        skf_nn_lstm_state state = {skf_select(first.h, 0, i), skf_select(first.c, 0, i)};
        halves[i % 2] = by_cell(both, suffixes[i], expected, i % 2, &state);
        ASSERT_CLOSE(skf_select(last.h, 0, i), state.h, 1e-6);
        ASSERT_CLOSE(skf_select(last.c, 0, i), state.c, 1e-6);
        if (i % 2)
            expected = skf_cat(halves, 2, -1);
    }
    ASSERT_CLOSE(y, expected, 1e-6);
    ASSERT_CLOSE(skf_gradient(skf_sum(y), x), skf_gradient(skf_sum(expected), x), 1e-6);
    skf_module_free(both);
}

TEST(an_lstm_continues_from_its_state_and_takes_one_sequence)
{
    skf_module *m = skf_nn_lstm(3, 4, .layers = 2, .dropout = 0.5);
    const skf_tensor x = skf_randn(SKF_DIMS(6, 2, 3)), dropped = skf_forward(m, x);
    skf_module_train(m, false);
    const skf_tensor whole = skf_forward(m, x);
    ck_assert_double_gt(skf_item(skf_max(skf_abs(skf_sub(dropped, whole)))), 1e-3);
    skf_nn_lstm_state state = {0};
    skf_nn_lstm_forward(m, skf_narrow(x, 0, 0, 4), &state);
    ASSERT_CLOSE(skf_nn_lstm_forward(m, skf_narrow(x, 0, 4, 2), &state), skf_narrow(whole, 0, 4, 2), 1e-6);
    ASSERT_CLOSE(skf_nn_lstm_forward(m, skf_select(x, 1, 1), NULL), skf_select(whole, 1, 1), 1e-6);

    skf_nn_lstm_forward(m, skf_ones(SKF_DIMS(6, 1, 3)), &state);
    ASSERT_ERROR(SKF_ESHAPE, "h is [2, 2, 4], but this input needs [2, 1, 4]");
    skf_forward(m, skf_ones(SKF_DIMS(6, 2, 5)));
    ASSERT_ERROR(SKF_ESHAPE, "must be [T, N, 3]");
    skf_forward(m, skf_ones(SKF_DIMS(0, 2, 3)));
    ASSERT_ERROR(SKF_ESHAPE, "no steps");
    skf_nn_attention_forward(m, x, x, x, SKF_NONE);
    ASSERT_ERROR(SKF_EINVAL, "kind is lstm");
    skf_module_free(m);
}

static skf_tensor project_head(skf_module *m, skf_tensor x, int part, int head)
{
    const skf_tensor weight = skf_narrow(skf_module_tensor(m, "in_proj_weight"), 0, 6 * part + 3 * head, 3);
    return skf_linear(x, weight, skf_narrow(skf_module_tensor(m, "in_proj_bias"), 0, 6 * part + 3 * head, 3));
}

/* Two heads of width 3 over [N, T, 6], one at a time. */
static skf_tensor by_heads(skf_module *m, skf_tensor query, skf_tensor memory, skf_tensor allowed)
{
    skf_tensor heads[2];
    for (int head = 0; head < 2; head++) {
        const skf_tensor q = project_head(m, query, 0, head), k = project_head(m, memory, 1, head);
        const skf_tensor scores = skf_div(skf_matmul(q, skf_transpose(k, 1, 2)), skf_scalar(sqrt(3)));
        const skf_tensor weights = skf_softmax(skf_masked_fill(scores, skf_logical_not(allowed), -INFINITY), -1);
        heads[head] = skf_matmul(weights, project_head(m, memory, 2, head));
    }
    return skf_forward(skf_module_child(m, "out_proj"), skf_cat(heads, 2, -1));
}

TEST(causal_self_attention_is_its_heads_side_by_side)
{
    skf_module *m = skf_nn_multihead_attention(6, 2, .causal = true, .batch_first = true, .dropout = 0.5);
    skf_module_train(m, false);
    ASSERT_VALUES(skf_vector_norm(skf_module_tensor(m, "out_proj.bias")), 0);
    skf_init_normal_(skf_module_tensor(m, "in_proj_bias"), 0, 1);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 4, 6), .requires_grad = true), y = skf_forward(m, x);
    const skf_tensor expected = by_heads(m, x, x, skf_tril(skf_ones(SKF_DIMS(4, 4), .dtype = SKF_BOOL), 0));
    ASSERT_CLOSE(y, expected, 1e-5);
    ASSERT_CLOSE(skf_gradient(skf_sum(y), x), skf_gradient(skf_sum(expected), x), 1e-5);
    ASSERT_CLOSE(skf_forward(m, skf_select(x, 0, 1)), skf_select(expected, 0, 1), 1e-5);
    skf_forward(m, skf_ones(SKF_DIMS(6)));
    ASSERT_ERROR(SKF_ESHAPE, "[N, T, width]");
    skf_module_free(m);
}

TEST(cross_attention_takes_time_first_and_a_mask)
{
    skf_module *m = skf_nn_multihead_attention(6, 2);
    skf_init_normal_(skf_module_tensor(m, "in_proj_bias"), 0, 1);
    const skf_tensor query = skf_randn(SKF_DIMS(3, 2, 6)), memory = skf_randn(SKF_DIMS(5, 2, 6));
    const skf_tensor allowed = skf_triu(skf_ones(SKF_DIMS(3, 5), .dtype = SKF_BOOL), 1);
    const skf_tensor expected = by_heads(m, skf_transpose(query, 0, 1), skf_transpose(memory, 0, 1), allowed);
    ASSERT_CLOSE(skf_nn_attention_forward(m, query, memory, memory, allowed), skf_transpose(expected, 0, 1), 1e-5);
    skf_module_free(m);
}
