/* Gathering, scattering and embeddings. */
#include "tests/ops/inputs.h"

TEST_LOOP(gather_reads_along_either_axis, LAYOUT_COUNT *FLOAT_COUNT)
{
    const skf_dtype dtype = float_dtype(index / LAYOUT_COUNT);
    const skf_tensor leaf = as_leaf(as_dtype(counting(SKF_DIMS(3, 3)), dtype)),
                     x = in_layout(leaf, index % LAYOUT_COUNT);
    const skf_tensor positions = as_dtype(I64(SKF_DIMS(2, 2), 2, 2, 0, 1), index % 2 ? SKF_I32 : SKF_I64);
    const skf_tensor weights = as_dtype(F32(SKF_DIMS(2, 2), 1, 2, 3, 4), dtype);
    ASSERT_VALUES(skf_gather(x, 1, positions), 2, 2, 3, 4);
    ASSERT_VALUES(skf_gather(x, 0, positions), 6, 7, 0, 4);
    ASSERT_VALUES(pulled_back(skf_gather(x, -1, positions), leaf, weights), 0, 0, 3, 3, 4, 0, 0, 0, 0);
    ASSERT_VALUES(pulled_back(skf_gather(x, 0, positions), leaf, weights), 3, 0, 0, 0, 4, 0, 1, 2, 0);
}

TEST_LOOP(scatter_add_uses_the_corner_of_its_source, LAYOUT_COUNT)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3), .requires_grad = true),
                     source = LEAF(SKF_DIMS(2, 3), 1, 2, 3, 4, 5, 6);
    const skf_tensor y =
        skf_scatter_add(in_layout(x, index), 1, I64(SKF_DIMS(1, 2), 2, 2), in_layout(source, 3 - index));
    ASSERT_VALUES(y, 1, 1, 4, 1, 1, 1);
    ASSERT_VALUES(pulled_back(y, x, counting(SKF_DIMS(2, 3))), 0, 1, 2, 3, 4, 5);
    ASSERT_VALUES(pulled_back(y, source, counting(SKF_DIMS(2, 3))), 2, 2, 0, 0, 0, 0);
}

TEST_LOOP(slices_are_selected_and_added_along_any_axis, LAYOUT_COUNT * 3)
{
    const int axis = index / LAYOUT_COUNT;
    const skf_tensor values = skf_randint(SKF_DIMS(3, 4, 1500), 0, 9), x = in_layout(values, index % LAYOUT_COUNT);
    const skf_tensor positions = I64(SKF_DIMS(3), 2, 0, 2), selected = skf_index_select(x, axis, positions);
    const skf_tensor first = skf_narrow(values, axis, 0, 1), third = skf_narrow(values, axis, 2, 1);
    ASSERT_CLOSE(selected, skf_cat((const skf_tensor[]){third, first, third}, 3, axis), 0);
    const skf_tensor sums = skf_index_add(x, axis, positions, selected);
    skf_add_(first, first);
    skf_mul_(third, skf_scalar(3));
    ASSERT_CLOSE(sums, values, 0);
}

TEST(low_precision_scatters_sum_in_f32)
{
    const skf_tensor ones = skf_ones(SKF_DIMS(4096), .dtype = SKF_BF16),
                     zeros = skf_zeros(SKF_DIMS(4096), .dtype = SKF_I64);
    ASSERT_VALUES(skf_index_add(skf_zeros(SKF_DIMS(1), .dtype = SKF_BF16), 0, zeros, ones), 4096);
}

TEST_LOOP(embedding_sums_repeats_and_spares_the_padding_row, LAYOUT_COUNT)
{
    const skf_tensor weight = as_leaf(counting(SKF_DIMS(3, 2))),
                     tokens = in_layout(I64(SKF_DIMS(2, 2), 2, 0, 2, 1), index);
    const skf_tensor grad = as_leaf(counting(SKF_DIMS(2, 2, 2)));
    const skf_tensor y = skf_embedding(tokens, in_layout(weight, index), .has_padding = true);
    ASSERT_SHAPE(y, 2, 2, 2);
    ASSERT_VALUES(y, 4, 5, 0, 1, 4, 5, 2, 3);
    const skf_tensor weight_grad = skf_gradient(y, weight, .grad = grad, .create_graph = true);
    ASSERT_VALUES(weight_grad, 0, 0, 6, 7, 4, 6);
    ASSERT_VALUES(skf_gradient(skf_sum(weight_grad), grad), 1, 1, 0, 0, 1, 1, 1, 1);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_embedding(tokens, weight)), weight), 1, 1, 1, 1, 2, 2);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_embedding(tokens, weight, .padding_index = -1)), weight), 1, 1, 1, 1, 0, 0);
}

TEST(an_empty_index_gives_an_empty_result_and_a_zero_gradient)
{
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 1), .requires_grad = true),
                     none = skf_zeros(SKF_DIMS(0), .dtype = SKF_I64);
    ASSERT_SHAPE(skf_index_select(weight, 0, none), 0, 1);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_embedding(none, weight)), weight), 0, 0);
}

TEST(one_hot_marks_each_label)
{
    const skf_tensor marks = skf_one_hot(skf_transpose(I64(SKF_DIMS(2, 2), 0, 1, 2, 0), 0, 1), 3);
    ASSERT_SHAPE(marks, 2, 2, 3);
    ASSERT_VALUES(marks, 1, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 0);
}

TEST_LOOP(an_index_out_of_range_is_an_error, 3)
{
    const skf_tensor x = skf_ones(SKF_DIMS(3)), bad = I64(SKF_DIMS(3), 0,
                                                          index == 0   ? 3
                                                          : index == 1 ? -1
                                                                       : INT64_MIN,
                                                          1);
    skf_gather(x, 0, bad);
    ASSERT_ERROR(SKF_EINVAL, "gather: index");
    skf_scatter_add(x, 0, bad, x);
    ASSERT_ERROR(SKF_EINVAL, "scatter_add: index");
    skf_index_select(x, 0, bad);
    ASSERT_ERROR(SKF_EINVAL, "index_select: index");
    skf_embedding(bad, skf_ones(SKF_DIMS(3, 2)));
    ASSERT_ERROR(SKF_EINVAL, "out of range for an axis of length 3");
    skf_one_hot(bad, 3);
    ASSERT_ERROR(SKF_EINVAL, "one_hot: index");
    skf_index_select(skf_zeros(SKF_DIMS(0)), 0, bad);
    ASSERT_ERROR(SKF_EINVAL, "length 0");
}

TEST(bad_indexing_says_why)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3)), positions = skf_zeros(SKF_DIMS(3, 1), .dtype = SKF_I64);
    skf_gather(x, 0, x);
    ASSERT_ERROR(SKF_EDTYPE, "must hold integers");
    skf_gather(x, 1, positions);
    ASSERT_ERROR(SKF_ESHAPE, "index [3, 1]");
    skf_index_select(x, 1, positions);
    ASSERT_ERROR(SKF_ESHAPE, "a vector of indices");
    skf_scatter_add(x, 0, positions, x);
    ASSERT_ERROR(SKF_ESHAPE, "source [2, 3] must be at least [3, 1]");
    skf_embedding(x, positions);
    ASSERT_ERROR(SKF_EDTYPE, "come first");
    skf_embedding(positions, x, .padding_index = 2);
    ASSERT_ERROR(SKF_EINVAL, "padding_index 2");
    skf_one_hot(positions, 0);
    ASSERT_ERROR(SKF_EINVAL, "at least one class");
}
