/* What PyTorch leaves open or cannot show about indexing: repeats, bad positions, aliasing and cost. */
#include "tests/test.h"

#define POSITIONS(...) \
    skf_from(((const int64_t[]){__VA_ARGS__}), SKF_DIMS(SKF_DIMS(__VA_ARGS__).rank), .dtype = SKF_I64)

static skf_tensor counting(int64_t rows, int64_t columns)
{
    return skf_clone(skf_reshape(skf_arange(0, (double)(rows * columns), 1), SKF_DIMS(rows, columns)));
}

TEST(the_last_of_a_repeated_position_wins_and_alone_gets_a_gradient)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(3), .requires_grad = true), positions = POSITIONS(2, 0, 2, 2);
    const skf_tensor values = skf_from(SKF_FLOATS(1, 2, 3, 4), SKF_DIMS(4), .requires_grad = true);
    const skf_tensor results[] = {skf_index_put(x, &positions, 1, values), skf_scatter(x, 0, positions, values)};
    for (int i = 0; i < 2; i++) {
        ASSERT_VALUES(results[i], 2, 0, 4);
        skf_backward(results[i], .grad = skf_from(SKF_FLOATS(10, 20, 30), SKF_DIMS(3)));
    }
    ASSERT_VALUES(skf_grad(values), 0, 20, 0, 60);
    ASSERT_VALUES(skf_grad(x), 0, 40, 0);
}

/* Enough for several threads and runs. */
TEST_LOOP(so_it_does_in_a_long_list, 3)
{
    const int64_t rows = 3000, width = (int64_t[]){1, 3, 70}[index];
    const skf_tensor list = counting(rows, width), x = skf_zeros(SKF_DIMS(10, width));
    const skf_tensor positions = skf_remainder(skf_arange(0, (double)rows, 1, .dtype = SKF_I64), skf_scalar(10));
    skf_set_requires_grad(list, true);
    const skf_tensor y = skf_index_put(x, &positions, 1, list);
    ASSERT_CLOSE(y, skf_narrow(list, 0, -10, 10), 0);
    const skf_tensor grad = skf_gradient(skf_sum(y), list);
    ASSERT_VALUES(skf_sum(skf_narrow(grad, 0, -10, 10)), 10 * (double)width);
    ASSERT_VALUES(skf_sum(grad), 10 * (double)width);
}

TEST_LOOP(many_terms_at_one_position_add_up_exactly, 2)
{
    const skf_dtype dtype = index ? SKF_BF16 : SKF_F32;
    const skf_tensor positions = skf_zeros(SKF_DIMS(1 << 17), .dtype = SKF_I64);
    const skf_tensor x = skf_full(SKF_DIMS(2), 1 << 24, .dtype = dtype);
    skf_index_put_(x, &positions, 1, skf_ones(SKF_DIMS(1), .dtype = dtype), .accumulate = true);
    ASSERT_VALUES(x, (1 << 24) + (1 << 17), 1 << 24);
}

TEST(a_position_out_of_range_is_named_and_writes_nothing)
{
    const skf_tensor x = counting(2, 3);
    skf_index(x, SKF_TENSORS(POSITIONS(0), POSITIONS(3)), 2);
    ASSERT_ERROR(SKF_EINVAL, "index: index 3 is out of range for axis 1 of input [2, 3]");
    skf_index_put_(x, SKF_TENSORS(POSITIONS(0, -3)), 1, skf_scalar(9));
    ASSERT_ERROR(SKF_EINVAL, "index_put_: index -3 is out of range for axis 0");
    skf_scatter_(x, 1, skf_reshape(POSITIONS(0, -1), SKF_DIMS(2, 1)), skf_scalar(9));
    ASSERT_ERROR(SKF_EINVAL, "scatter_: index -1 is out of range for an axis of length 3");
    ASSERT_VALUES(x, 0, 1, 2, 3, 4, 5);
}

static void index_by_pairs(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_square(skf_index(inputs[0], inputs + 1, 2));
}

TEST(a_checkpointed_function_checks_positions_and_keeps_those_of_its_first_run)
{
    const skf_tensor x = counting(2, 3), inputs[] = {x, POSITIONS(0, -1), POSITIONS(-1, 0)};
    skf_set_requires_grad(x, true);
    skf_tensor y;
    skf_recompute(index_by_pairs, inputs, 3, &y, 1);
    skf_fill_(inputs[2], 3);
    ASSERT_VALUES(skf_gradient(skf_sum(y), x), 0, 0, 4, 6, 0, 0);
    skf_recompute(index_by_pairs, inputs, 3, &y, 1);
    ASSERT_ERROR(SKF_EINVAL, "index 3 is out of range for an axis of length 3");
}

TEST(subscripts_that_do_not_fit_are_refused)
{
    const skf_tensor x = counting(2, 3);
    skf_index(x, SKF_TENSORS(POSITIONS(0, 1), POSITIONS(0, 1, 2)), 2);
    ASSERT_ERROR(SKF_ESHAPE, "indices of shapes [2] and [3] do not broadcast");
    skf_index(x, SKF_TENSORS(SKF_NONE, SKF_NONE, POSITIONS(0)), 3);
    ASSERT_ERROR(SKF_ESHAPE, "the indices cover 3 axes");
    skf_index(x, SKF_TENSORS(skf_ones(SKF_DIMS(3), .dtype = SKF_BOOL)), 1);
    ASSERT_ERROR(SKF_ESHAPE, "mask [3] does not match input [2, 3]");
    skf_index_put(x, SKF_TENSORS(POSITIONS(0)), 1, skf_ones(SKF_DIMS(2)));
    ASSERT_ERROR(SKF_ESHAPE, "values [2] do not broadcast to the indexed part [1, 3]");
    skf_masked_scatter(x, skf_gt(x, skf_scalar(2)), skf_ones(SKF_DIMS(2)));
    ASSERT_ERROR(SKF_ESHAPE, "3 true elements, but the source has only 2");
    skf_repeat_interleave(x, POSITIONS(1, -1), 0);
    ASSERT_ERROR(SKF_EINVAL, "none can be negative");
    skf_repeat_interleave(x, POSITIONS(1, 2), 0, .output_size = 4);
    ASSERT_ERROR(SKF_EINVAL, "output_size is 4, but the repeats add up to 3");
    skf_bitwise_and(x, skf_scalar(1));
    ASSERT_ERROR(SKF_EDTYPE, "not f32");
}

TEST(a_scalar_is_one_position_or_one_value)
{
    const skf_tensor x = counting(2, 3), big = skf_zeros(SKF_DIMS(2), .dtype = SKF_I64);
    ASSERT_VALUES(skf_index(x, SKF_TENSORS(skf_scalar(-1), POSITIONS(2, 0)), 2), 5, 3);
    skf_index_put_(big, SKF_TENSORS(skf_scalar(1)), 1, skf_scalar(INT64_MAX));
    ASSERT_VALUES(skf_bitwise_and(big, skf_scalar(255)), 0, 255);
    skf_index_put(skf_zeros(SKF_DIMS(2), .dtype = SKF_U8), SKF_TENSORS(skf_scalar(1)), 1, skf_scalar(256));
    ASSERT_ERROR(SKF_EDTYPE, "256");
}

TEST(a_target_can_be_its_own_source_and_index)
{
    const skf_tensor x = POSITIONS(1, 2, 3, 0);
    skf_scatter_(x, 0, x, x);
    ASSERT_VALUES(x, 0, 1, 2, 3);
    skf_index_put_(x, SKF_TENSORS(POSITIONS(3, 2, 1, 0)), 1, x);
    ASSERT_VALUES(x, 3, 2, 1, 0);
}

TEST(a_write_in_place_goes_straight_to_a_strided_view)
{
    const skf_tensor x = counting(3, 4), view = skf_transpose(skf_slice(x, 1, 0, 4, 2), 0, 1);
    const skf_tensor rows = POSITIONS(1), values = skf_from(SKF_FLOATS(-1, -2, -3), SKF_DIMS(1, 3));
    skf_fill_(view, 0); /* gives x bytes of its own */
    const int64_t kernels = skf_counter(SKF_KERNELS);
    skf_index_put_(view, &rows, 1, values);
    ck_assert_int_eq(skf_counter(SKF_KERNELS), kernels + 1);
    ASSERT_VALUES(x, 0, 1, -1, 3, 0, 5, -2, 7, 0, 9, -3, 11);
}

TEST(an_excluded_element_takes_no_share_of_a_tie)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2), .requires_grad = true);
    const skf_tensor source = skf_from(SKF_FLOATS(0, -1, 0), SKF_DIMS(3), .requires_grad = true);
    skf_backward(skf_sum(skf_scatter_reduce(x, 0, POSITIONS(0, 0, 0), source, SKF_SCATTER_AMAX, .exclude_self = true)));
    ASSERT_VALUES(skf_grad(source), 0.5, 0, 0.5);
    ASSERT_VALUES(skf_grad(x), 0, 1);
}

static void multiply_in(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_scatter_reduce(inputs[0], 0, POSITIONS(0, 0, 1, 1, 2, 2, 2), inputs[1], SKF_SCATTER_PROD);
}

TEST(a_product_has_two_derivatives_among_zeros)
{
    const skf_tensor inputs[] = {skf_from(SKF_FLOATS(2, 0, 3), SKF_DIMS(3), .requires_grad = true),
                                 skf_from(SKF_FLOATS(0, 5, 0, 7, 0, 0, 0), SKF_DIMS(7), .requires_grad = true)};
    ck_assert_int_eq(skf_check_gradients(multiply_in, inputs, 2, .order = 2), SKF_OK);
}

TEST(a_search_agrees_with_a_sort_about_nan)
{
    const skf_tensor sorted = skf_sort(skf_from(SKF_FLOATS(NAN, 2, NAN, NAN, 1), SKF_DIMS(5)), 0);
    ASSERT_VALUES(sorted, 1, 2, NAN, NAN, NAN);
    ASSERT_VALUES(skf_searchsorted(sorted, skf_from(SKF_FLOATS(0, 2, INFINITY, NAN), SKF_DIMS(4))), 0, 1, 2, 5);
}

static void select_positive(skf_module *module, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)module;
    outputs[0] = skf_masked_select(inputs[0], skf_gt(inputs[0], skf_scalar(0)));
}

TEST(an_export_refuses_a_shape_that_depends_on_values)
{
    skf_module *empty = skf_module_new(NULL, 0);
    skf_onnx_export_many(temp_path("x.onnx"), empty, select_positive, SKF_TENSORS(counting(2, 3)), 1, 1);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "skf_masked_select reads a value that changes with the input");
    skf_module_free(empty);
}
