/* Work and memory grow no faster than the job, where values share buffers and where graphs have long histories. */
#include "autograd/graph_task.h"
#include "core/handle.h"
#include "tests/test.h"

#include <pthread.h>

enum { ROWS = 64, ROW_BYTES = 32 * 32 * 4, KINDS = 8 };

static skf_tensor keep_gradient(skf_tensor grad, void *kept)
{
    *(skf_tensor *)kept = skf_keep(grad);
    return SKF_NONE;
}

static void pass_on(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)context;
    outputs[0] = inputs[0];
}

static void scale(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_mul(inputs[0], inputs[1]);
}

/* A value with the elements of `row`, by way of something that could share its buffer. */
static skf_tensor derived(skf_tensor row, int which)
{
    const skf_tensor eye = skf_eye(32, 32), w = skf_ones(SKF_DIMS(32, 32), .requires_grad = true);
    skf_tensor y = SKF_NONE;
    switch (which) {
    case 0:
        return skf_flatten(row, 0, 1);
    case 1:
        return skf_clone(row);
    case 2:
        return skf_add(row, skf_zeros(SKF_DIMS(32, 32)));
    case 3:
        return skf_matmul(row, eye);
    case 4:
        skf_custom(&row, 1, &y, 1, .forward = pass_on);
        return y;
    case 5:
        skf_recompute(scale, ((skf_tensor[]){row, w}), 2, &y, 1);
        return y;
    case 6: {
        skf_add_hook(w, keep_gradient, &y);
        skf_backward(w, .grad = row);
        const skf_tensor scoped = skf_escape(y);
        skf_drop(y);
        return scoped;
    }
    default:
        skf_autocast(.dtype = SKF_BF16);
        return skf_matmul(row, skf_mul(eye, w));
    }
}

TEST_LOOP(a_value_from_a_row_does_not_hold_the_whole_buffer, KINDS)
{
    const skf_tensor buffer = skf_detach(skf_ones(SKF_DIMS(ROWS, 32, 32), .requires_grad = true));
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    skf_tensor kept[ROWS];
    for (int i = 0; i < ROWS; i++) {
        SKF_SCOPED;
        kept[i] = skf_escape(derived(skf_select(buffer, 0, i), index));
        skf_fill_(skf_select(buffer, 0, i), 2);
    }
    ck_assert_int_le(skf_counter(SKF_LIVE_BYTES) - before, 6 * ROWS * ROW_BYTES);
    ASSERT_VALUES(skf_mean(skf_detach(kept[ROWS / 2])), 1);
}

TEST(a_recurrence_over_rows_never_copies_its_buffer)
{
    const skf_tensor buffer = skf_detach(skf_full(SKF_DIMS(ROWS, 32, 32), 0.5, .requires_grad = true));
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    skf_reset_peak_bytes();
    double expected = 0.5;
    for (int i = 1; i < ROWS; i++) {
        SKF_SCOPED;
        const skf_tensor next = skf_tanh(skf_flatten(skf_select(buffer, 0, i - 1), 0, 1));
        skf_copy_(skf_select(buffer, 0, i), skf_reshape(next, SKF_DIMS(32, 32)));
        expected = tanh(expected);
    }
    ck_assert_int_le(skf_counter(SKF_PEAK_BYTES) - before, (int64_t)4 * ROW_BYTES);
    ASSERT_NEAR(skf_mean(skf_select(buffer, 0, ROWS - 1)), 1e-6, expected);
}

static skf_tensor row_of(skf_tensor x, int row, int which)
{
    if (which == 0)
        return skf_select(x, 0, row);
    return which == 1 ? skf_index_select(x, 0, skf_full(SKF_DIMS(1), row, .dtype = SKF_I64))
                      : skf_gather(x, 0, skf_full(SKF_DIMS(1, 32, 32), row, .dtype = SKF_I64));
}

TEST_LOOP(the_rows_of_a_tensor_fill_one_gradient, 3)
{
    const skf_tensor x = skf_ones(SKF_DIMS(ROWS, 32, 32), .requires_grad = true);
    skf_tensor total = skf_sum(skf_slice(x, 0, 0, ROWS, 2));
    for (int i = 0; i < ROWS; i++)
        total = skf_add(total, skf_sum(row_of(x, i, index)));
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    const skf_tensor grad = skf_gradient(total, x);
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, 3 * ROWS * ROW_BYTES / 2);
    ASSERT_VALUES(skf_mean(skf_narrow(grad, 0, 0, 4), .axes = SKF_DIMS(1, 2)), 2, 1, 2, 1);
}

static skf__edge edge_of(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "test");
    return (skf__edge){tensor->node, tensor->slot};
}

static size_t nodes_searched(skf_tensor output, skf_tensor input)
{
    const skf__edge root = edge_of(output), wanted = edge_of(input);
    skf__graph_task task = {0};
    ck_assert(skf__graph_task_make(&task, &root, 1, &wanted, 1));
    skf__graph_task_free(&task);
    return task.count;
}

TEST(a_gradient_does_not_search_what_is_older_than_its_input)
{
    const skf_tensor start = skf_ones(SKF_DIMS(1), .dtype = SKF_F64, .requires_grad = true);
    skf_tensor h = start;
    for (int i = 0; i < 100; i++) {
        const skf_tensor loss = skf_sum(skf_square(h)), fresh = skf_ones(SKF_DIMS(1), .requires_grad = true);
        ck_assert_uint_le(nodes_searched(loss, h), 4);
        ck_assert_uint_le(nodes_searched(skf_mul(h, fresh), fresh), 4);
        h = skf_sub(h, skf_mul(skf_gradient(loss, h, .create_graph = true), skf_scalar(0.001)));
    }
    ASSERT_NEAR(skf_gradient(h, start), 1e-12, pow(0.998, 100));
}

static void *square_kept(void *kept)
{
    skf_assign(kept, skf_square(*(skf_tensor *)kept));
    return NULL;
}

TEST(a_graph_that_a_new_thread_continues_is_still_searched)
{
    const skf_tensor x = skf_neg(skf_neg(skf_full(SKF_DIMS(1), 3, .requires_grad = true)));
    skf_tensor y = skf_keep(x);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, square_kept, &y), 0);
    pthread_join(thread, NULL);
    ASSERT_VALUES(skf_gradient(skf_neg(y), x), -6);
    skf_drop(y);
}

TEST(inputs_of_any_age_get_their_gradients_in_one_pass)
{
    const skf_tensor x = skf_full(SKF_DIMS(1), 3, .requires_grad = true), y = skf_square(x), z = skf_mul(y, x);
    const skf_tensor inputs[] = {y, x, y, skf_neg(z)};
    skf_tensor results[4];
    skf_backward_many(&z, 1, .inputs = inputs, .results = results, .input_count = 4, .allow_unused = true);
    skf_fill_(results[0], 0);
    ASSERT_VALUES(results[1], 27);
    ASSERT_VALUES(results[2], 3);
    ck_assert(skf_is_none(results[3]));
}
