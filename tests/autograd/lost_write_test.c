/* A write to a reshape's copy is an error if nothing reads it, and skf_view writes to the original. */
#include "tests/test.h"

static skf_tensor counting(void)
{
    return skf_from(SKF_FLOATS(1, 2, 3, 4, 5, 6), SKF_DIMS(2, 3));
}

enum { COPIES = 5, WRITES = 6, READS = 9 };

static skf_tensor copy_of(skf_tensor x, int which)
{
    return which == 0   ? skf_reshape(x, SKF_DIMS(3, 2))
           : which == 1 ? skf_flatten(x, 0, 1)
           : which == 2 ? skf_contiguous(x)
           : which == 3 ? skf_reorder(x, SKF_DIMS(1, 0))
                        : skf_flatten(skf_transpose(x, 0, 1), 0, 1);
}

static skf_status write_to(skf_tensor t, int which)
{
    switch (which) {
    case 0:
        return skf_fill_(skf_slice(t, 0, 0, 16, 5), 1);
    case 1:
        return skf_mul_(t, t);
    case 2:
        skf_add_(t, skf_scalar(1));
        return skf_add_(skf_narrow(t, 0, 0, 1), skf_narrow(t, 0, 1, 1));
    case 3:
        return skf_uniform_(skf_detach(t), 0, 1);
    case 4:
        return skf_sub_(t, skf_mean(t));
    default:
        return skf_mul_(t, skf_ones(SKF_DIMS(1), .requires_grad = true));
    }
}

TEST_LOOP(a_write_that_nothing_reads_is_an_error, COPIES *WRITES)
{
    const skf_tensor x = counting();
    {
        SKF_SCOPED;
        ck_assert_int_eq(write_to(copy_of(x, index / WRITES), index % WRITES), SKF_OK);
    }
    ASSERT_ERROR(SKF_EINVAL, "skf_view");
    ASSERT_VALUES(x, 1, 2, 3, 4, 5, 6);
}

static void read_from(skf_tensor t, int which)
{
    float values[6];
    if (which == 0)
        skf_read(t, values, sizeof values);
    else if (which == 1)
        skf_item(skf_select(skf_select(t, 0, 0), 0, 0));
    else if (which == 2)
        skf_add(t, t); /* which waits, and is never computed */
    else if (which == 3)
        skf_clone(t);
    else if (which == 4)
        skf_flatten(t, 0, 1);
    else if (which == 5)
        skf_copy_(skf_zeros(SKF_DIMS(3, 2)), t);
    else if (which == 6)
        skf_set_requires_grad(t, true);
    else if (which == 7)
        skf_backward(skf_ones(SKF_DIMS(3, 2), .requires_grad = true), .grad = t);
    else {
        skf_module *m = skf_module_new(NULL, 0);
        skf_module_add_buffer(m, "mask", t);
        skf_module_free(m);
    }
}

TEST_LOOP(a_copy_that_is_written_and_used_is_a_tensor_like_any_other, READS)
{
    {
        SKF_SCOPED;
        const skf_tensor t = skf_reshape(counting(), SKF_DIMS(3, 2));
        skf_fill_(t, 1);
        read_from(t, index);
        skf_set_grad(false);
        skf_fill_(t, 2); /* as the last step of a loop does */
    }
    ASSERT_OK();
}

static void relu_of_flat(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_flatten(inputs[0], 0, 1);
    skf_relu_(outputs[0]);
}

TEST(only_the_callers_own_reshapes_are_watched)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, -2), SKF_DIMS(1, 2), .requires_grad = true);
    {
        SKF_SCOPED;
        skf_fill_(skf_clone(counting()), 0);
        skf_fill_(skf_tile(counting(), SKF_DIMS(2, 1)), 0);
        skf_tensor y;
        skf_recompute(relu_of_flat, &x, 1, &y, 1);
        skf_backward(y, .grad = skf_ones(SKF_DIMS(2)));
    }
    ASSERT_OK();
    ASSERT_VALUES(skf_grad(x), 1, 0);
}

TEST(a_view_in_another_shape_writes_to_the_original)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(3, 3));
    skf_fill_(skf_slice(skf_view(x, SKF_DIMS(-1)), 0, 0, 9, 4), 1);
    ASSERT_VALUES(x, 1, 0, 0, 0, 1, 0, 0, 0, 1);
    const skf_tensor y = skf_zeros(SKF_DIMS(4, 2)), split = skf_view(skf_transpose(y, 0, 1), SKF_DIMS(2, 2, 2));
    skf_fill_(skf_select(skf_select(split, 0, 1), 1, 0), 7);
    ASSERT_VALUES(y, 0, 7, 0, 0, 0, 7, 0, 0);
    float memory[4] = {0};
    skf_fill_(skf_narrow(skf_view(skf_wrap(memory, SKF_DIMS(2, 2)), SKF_DIMS(4)), 0, 2, 1), 5);
    ck_assert_float_eq(memory[2], 5);
    ASSERT_VALUES(skf_view(skf_expand(skf_full(SKF_DIMS(1), 3), SKF_DIMS(2, 2)), SKF_DIMS(4)), 3, 3, 3, 3);
    ASSERT_SHAPE(skf_view(skf_zeros(SKF_DIMS(0, 3)), SKF_DIMS(3, 0, 2)), 3, 0, 2);
}

TEST(a_view_says_which_axes_cannot_merge)
{
    const skf_tensor x = skf_narrow(skf_zeros(SKF_DIMS(2, 4, 1, 6)), 1, 0, 3);
    ASSERT_SHAPE(skf_view(x, SKF_DIMS(2, 9, 2)), 2, 9, 2);
    skf_view(x, SKF_DIMS(6, 6));
    ASSERT_ERROR(SKF_ESHAPE, "view: shape [6, 6] merges axes 0 and 1 of input [2, 3, 1, 6]");
    skf_view(skf_narrow(x, 3, 0, 5), SKF_DIMS(2, 15));
    ASSERT_ERROR(SKF_ESHAPE, "merges axes 1 and 3");
    skf_view(x, SKF_DIMS(5, -1));
    ASSERT_ERROR(SKF_ESHAPE, "view: input [2, 3, 1, 6] has 36 elements");
}
