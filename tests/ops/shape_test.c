/* Joining, cutting, repeating, padding and resizing. */
#include "tests/ops/inputs.h"

TEST_LOOP(cat_joins_any_layouts_and_dtypes, LAYOUT_COUNT)
{
    const skf_tensor a = LEAF(SKF_DIMS(2, 1), 1, 2), c = LEAF(SKF_DIMS(2, 2), 5, 6, 7, 8);
    const skf_tensor parts[] = {a, I64(SKF_DIMS(2, 1), 3, 4), skf_zeros(SKF_DIMS(2, 0)), in_layout(c, index), a};
    const skf_tensor joined = skf_cat(parts, 5, -1);
    ASSERT_VALUES(joined, 1, 3, 5, 6, 1, 2, 4, 7, 8, 2);
    ASSERT_VALUES(pulled_back(joined, a, counting(SKF_DIMS(2, 5))), 4, 14);
    ASSERT_VALUES(pulled_back(joined, c, counting(SKF_DIMS(2, 5))), 2, 3, 7, 8);
}

TEST(cat_and_pad_keep_channels_last)
{
    const skf_tensor x = in_layout(skf_rand(SKF_DIMS(2, 3, 4, 4)), 1);
    const int64_t before = skf_counter(SKF_RELAYOUTS);
    ck_assert_int_eq(skf_strides(skf_cat((const skf_tensor[]){x, x}, 2, 1)).dim[1], 1);
    ck_assert_int_eq(skf_strides(skf_pad(x, SKF_DIMS(1, 1), SKF_DIMS(1, 1), .border = SKF_BORDER_REFLECT)).dim[1], 1);
    ck_assert_int_eq(skf_counter(SKF_RELAYOUTS), before);
}

TEST(hundreds_of_parts_round_trip)
{
    enum { COUNT = 300 };
    const skf_tensor x = as_leaf(counting(SKF_DIMS(2, COUNT))), weights = skf_rand(SKF_DIMS(2, COUNT));
    skf_tensor parts[COUNT];
    ck_assert_int_eq(skf_split(x, 1, NULL, parts, COUNT), SKF_OK);
    const skf_tensor joined = skf_cat(parts, COUNT, 1);
    ck_assert_int_eq(skf_unbind(joined, -1, parts, COUNT), SKF_OK);
    ASSERT_VALUES(parts[7], 7, COUNT + 7);
    const skf_tensor stacked = skf_stack(parts, COUNT, 1);
    ASSERT_CLOSE(stacked, x, 0);
    ASSERT_CLOSE(pulled_back(stacked, x, weights), weights, 0);
}

TEST(split_gives_views_and_zeros_for_unused_parts)
{
    const skf_tensor x = counting(SKF_DIMS(5)), leaf = as_leaf(skf_clone(x));
    const int64_t lengths[] = {2, 0, 3};
    skf_tensor parts[3];
    skf_split(x, 0, lengths, parts, 3);
    skf_fill_(parts[2], 9);
    ASSERT_VALUES(x, 0, 1, 9, 9, 9);
    skf_split(leaf, 0, lengths, parts, 3);
    const skf_tensor grad = skf_gradient(skf_sum(skf_square(parts[2])), leaf, .create_graph = true);
    ASSERT_VALUES(grad, 0, 0, 4, 6, 8);
    ASSERT_VALUES(skf_gradient(skf_sum(grad), leaf), 0, 0, 2, 2, 2);
}

TEST_LOOP(tile_and_flip_rearrange, LAYOUT_COUNT)
{
    const skf_tensor leaf = LEAF(SKF_DIMS(2, 2), 1, 2, 3, 4), x = in_layout(leaf, index);
    ASSERT_VALUES(skf_tile(x, SKF_DIMS(2)), 1, 2, 1, 2, 3, 4, 3, 4);
    ASSERT_VALUES(skf_tile(x, SKF_DIMS(2, 2)), 1, 2, 1, 2, 3, 4, 3, 4, 1, 2, 1, 2, 3, 4, 3, 4);
    ASSERT_SHAPE(skf_tile(x, SKF_DIMS(3, 0, 1)), 3, 0, 2);
    ASSERT_VALUES(pulled_back(skf_tile(x, SKF_DIMS(2, 1)), leaf, counting(SKF_DIMS(4, 2))), 4, 6, 8, 10);
    ASSERT_VALUES(skf_flip(x, SKF_DIMS(0)), 3, 4, 1, 2);
    ASSERT_VALUES(skf_flip(x, SKF_DIMS(0, -1)), 4, 3, 2, 1);
    ASSERT_VALUES(pulled_back(skf_flip(x, SKF_DIMS(1)), leaf, counting(SKF_DIMS(2, 2))), 1, 0, 3, 2);
    ASSERT_CLOSE(skf_flip(skf_arange(0, 5000, 1), SKF_DIMS(0)), skf_arange(4999, -1, -1), 0);
}

TEST(a_tiled_tensor_is_a_copy)
{
    const skf_tensor x = F32(SKF_DIMS(1), 1), tiled = skf_tile(x, SKF_DIMS(3));
    skf_fill_(skf_narrow(tiled, 0, 0, 1), 5);
    ASSERT_VALUES(tiled, 5, 1, 1);
    ASSERT_VALUES(x, 1);
}

TEST(triangles_zero_even_infinities)
{
    const skf_tensor x = LEAF(SKF_DIMS(1, 2, 3), 1, INFINITY, 3, 4, 5, 6);
    ASSERT_VALUES(skf_tril(x, 0), 1, 0, 0, 4, 5, 0);
    ASSERT_VALUES(skf_triu(x, 1), 0, INFINITY, 3, 0, 0, 6);
    ASSERT_VALUES(skf_tril(x, INT64_MIN), 0, 0, 0, 0, 0, 0);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_tril(x, -1)), x), 0, 0, 0, 1, 0, 0);
    ck_assert_int_eq(skf_dtype_of(skf_triu(skf_ones(SKF_DIMS(2, 2), .dtype = SKF_BOOL), 0)), SKF_BOOL);
}

TEST(each_border_pads_and_crops)
{
    const skf_tensor x = F32(SKF_DIMS(3), 1, 2, 3);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(2), SKF_DIMS(1), .value = 7), 7, 7, 1, 2, 3, 7);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(2), SKF_DIMS(2), .border = SKF_BORDER_REFLECT), 3, 2, 1, 2, 3, 2, 1);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(4), SKF_DIMS(1), .border = SKF_BORDER_REPLICATE), 1, 1, 1, 1, 1, 2, 3, 3);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(3), SKF_DIMS(1), .border = SKF_BORDER_CIRCULAR), 1, 2, 3, 1, 2, 3, 1);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(-1), SKF_DIMS(1)), 2, 3, 0);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(-1), SKF_DIMS(2), .border = SKF_BORDER_REFLECT), 2, 3, 2, 1);
    ASSERT_VALUES(skf_pad(x, SKF_DIMS(-1), SKF_DIMS(1), .border = SKF_BORDER_CIRCULAR), 2, 3, 2);
    ASSERT_VALUES(skf_pad(skf_zeros(SKF_DIMS(0)), SKF_DIMS(1), SKF_DIMS(1), .value = 4), 4, 4);
    ASSERT_VALUES(skf_pad(I64(SKF_DIMS(2, 1), 1, 2), SKF_DIMS(1, 0), SKF_DIMS(0, 1)), 0, 0, 1, 0, 2, 0);
}

/* A linear map's gradient is its transpose, <y, w> = <x, dx>, and that gradient's own gradient is the map. */
static void assert_transposes(skf_tensor y, skf_tensor x)
{
    const skf_tensor w = skf_randn(skf_shape(y), .dtype = SKF_F64, .requires_grad = true);
    const skf_tensor grad = skf_gradient(y, x, .grad = w, .create_graph = true);
    ASSERT_CLOSE(skf_sum(skf_mul(x, grad)), skf_sum(skf_mul(y, w)), 1e-11);
    ASSERT_CLOSE(pulled_back(grad, w, skf_detach(x)), y, 1e-12);
}

TEST_LOOP(padding_many_axes_is_padding_each_in_turn, LAYOUT_COUNT * 4)
{
    const skf_border border = (skf_border)(index / LAYOUT_COUNT);
    const skf_dims before = SKF_DIMS(1, 0, 2, -1, 3), after = SKF_DIMS(1, 2, 0, 2, 1);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 3, 3, 4, 5), .dtype = SKF_F64, .requires_grad = true);
    skf_tensor expected = x;
    for (int axis = 0; axis < 5; axis++) {
        const skf_tensor moved = skf_contiguous(skf_transpose(expected, axis, -1));
        expected = skf_transpose(
            skf_pad(moved, SKF_DIMS(before.dim[axis]), SKF_DIMS(after.dim[axis]), .border = border), axis, -1);
    }
    const skf_tensor y = skf_pad(in_layout(x, index % LAYOUT_COUNT), before, after, .border = border);
    ASSERT_CLOSE(y, expected, 0);
    assert_transposes(y, x);
}

TEST_LOOP(upsampling_places_its_samples, FLOAT_COUNT)
{
    const skf_tensor x = as_dtype(F32(SKF_DIMS(1, 1, 3), 0, 8, 24), float_dtype(index));
    ASSERT_VALUES(skf_upsample(x, .scale = 2), 0, 0, 8, 8, 24, 24);
    ASSERT_VALUES(skf_upsample(x, .size = SKF_DIMS(4)), 0, 0, 8, 24);
    ASSERT_VALUES(skf_upsample(x, .size = SKF_DIMS(4), .mode = SKF_UPSAMPLE_NEAREST_EXACT), 0, 8, 8, 24);
    ASSERT_VALUES(skf_upsample(x, .scale = 2, .mode = SKF_UPSAMPLE_LINEAR), 0, 2, 6, 12, 20, 24);
    ASSERT_VALUES(skf_upsample(x, .size = SKF_DIMS(5), .mode = SKF_UPSAMPLE_LINEAR, .align_corners = true), 0, 4, 8, 16,
                  24);
    ASSERT_VALUES(skf_upsample(x, .scale = 0.5, .mode = SKF_UPSAMPLE_LINEAR), 4);
    ASSERT_VALUES(skf_upsample(x, .size = SKF_DIMS(1), .mode = SKF_UPSAMPLE_LINEAR), 8);
    const skf_tensor leaf = as_leaf(x);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_upsample(leaf, .size = SKF_DIMS(4))), leaf), 2, 1, 1);
}

TEST_LOOP(resizing_many_axes_is_resizing_each_in_turn, LAYOUT_COUNT * 4)
{
    const int variant = index / LAYOUT_COUNT;
    skf_upsample_options *options = SKF__OPTIONS(
        skf_upsample_options, .size = SKF_DIMS(4, 7, 9),
        .mode = variant == 3 ? SKF_UPSAMPLE_LINEAR : (skf_upsample_mode)variant, .align_corners = variant == 3);
    const skf_dims size = SKF_DIMS(9, 3, 20);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 3 + index % 2 * 130, 4, 7, 9), .dtype = SKF_F64, .requires_grad = true);
    skf_set_layout_autotune(index % LAYOUT_COUNT != 0);
    skf_tensor expected = x;
    for (int axis = 0; axis < 3; axis++) {
        options->size.dim[axis] = size.dim[axis];
        expected = skf_upsample_with(expected, options);
    }
    const skf_tensor y = skf_upsample_with(in_layout(x, index % LAYOUT_COUNT), options);
    ASSERT_CLOSE(y, expected, 1e-12);
    assert_transposes(y, x);
}

TEST(upsampling_takes_channels_last_axes_and_bytes)
{
    const skf_tensor x = as_dtype(counting(SKF_DIMS(1, 1, 2, 2)), SKF_U8);
    const skf_tensor y = skf_upsample(x, .scales = {1, 2}, .data_format = SKF_NHWC);
    ASSERT_SHAPE(y, 1, 1, 4, 2);
    ASSERT_VALUES(y, 0, 1, 0, 1, 2, 3, 2, 3);
}

TEST(bad_shapes_say_why)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3)), image = skf_ones(SKF_DIMS(1, 1, 2, 2));
    skf_tensor parts[2] = {x, skf_ones(SKF_DIMS(3, 3))};
    skf_cat(parts, 2, 1);
    ASSERT_ERROR(SKF_ESHAPE, "cat: parts [2, 3] and [3, 3] differ");
    skf_stack(parts, 2, 0);
    ASSERT_ERROR(SKF_ESHAPE, "stack");
    skf_cat(parts, 0, 0);
    ASSERT_ERROR(SKF_EINVAL, "at least one");
    skf_cat(NULL, 1, 0);
    ASSERT_ERROR(SKF_EINVAL, "parts is NULL");
    ck_assert_int_eq(skf_split(x, 1, NULL, parts, 2), SKF_ESHAPE);
    ASSERT_ERROR(SKF_ESHAPE, "2 parts of equal length");
    skf_split(x, 1, (const int64_t[]){-1, 4}, parts, 2);
    ASSERT_ERROR(SKF_ESHAPE, "the given lengths");
    skf_unbind(x, 1, parts, 2);
    ASSERT_ERROR(SKF_ESHAPE, "unbind");
    skf_tile(x, SKF_DIMS(INT64_MAX));
    ASSERT_ERROR(SKF_ELIMIT, "tile");
    skf_tril(skf_ones(SKF_DIMS(3)), 0);
    ASSERT_ERROR(SKF_ESHAPE, "tril");
    skf_pad(x, SKF_DIMS(3), SKF_DIMS(0), .border = SKF_BORDER_REFLECT);
    ASSERT_ERROR(SKF_ESHAPE, "too many to reflect");
    skf_pad(x, SKF_DIMS(-2), SKF_DIMS(-2));
    ASSERT_ERROR(SKF_ESHAPE, "crop more");
    skf_pad(x, SKF_DIMS(1, 1), SKF_DIMS(1));
    ASSERT_ERROR(SKF_ESHAPE, "equally many");
    skf_pad(x, SKF_DIMS(INT64_MAX), SKF_DIMS(INT64_MAX));
    ASSERT_ERROR(SKF_ELIMIT, "pad");
    skf_upsample(image);
    ASSERT_ERROR(SKF_EINVAL, "exactly one");
    skf_upsample(image, .size = SKF_DIMS(4));
    ASSERT_ERROR(SKF_ESHAPE, "2 spatial axes");
    skf_upsample(image, .scale = NAN);
    ASSERT_ERROR(SKF_EINVAL, "positive scale");
    skf_upsample(x, .scale = 2);
    ASSERT_ERROR(SKF_ESHAPE, "upsample: input [2, 3]");
}
