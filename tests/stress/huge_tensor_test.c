/* Tensors of more than 2^31 elements, where a 32-bit index or count would wrap. */
#include "tests/test.h"

#define ROWS ((int64_t)(1 << 15) + 3)
#define COLUMNS ((int64_t)(1 << 16) + 1)
#define COUNT (ROWS * COLUMNS)
#define MARKED (COUNT - 2)
_Static_assert(MARKED > INT32_MAX, "the mark lies past what 32 bits reach");

static skf_tensor element(skf_tensor t, int64_t position)
{
    const int64_t width = skf_size(t, -1);
    return skf_select(skf_shape(t).rank == 1 ? t : skf_select(t, 0, position / width), 0, position % width);
}

/* Ones, but for a 5 near the end. */
static skf_tensor marked(skf_dims shape, skf_dtype dtype)
{
    const skf_tensor t = skf_ones(shape, .dtype = dtype);
    SKF_SCOPED;
    skf_fill_(element(t, MARKED), 5);
    return t;
}

/* t is `usual` everywhere but at the mark. Drops it. */
static void assert_marked(skf_tensor t, double usual, double mark)
{
    SKF_SCOPED;
    ASSERT_VALUES(element(t, MARKED), mark);
    ASSERT_VALUES(skf_sum(skf_eq(t, skf_scalar(usual))), COUNT - 1);
    skf_drop(t);
}

static const skf_dtype dtypes[] = {SKF_U8, SKF_BF16};

TEST_LOOP(elementwise_ops_reach_every_element, 2)
{
    const skf_tensor x = marked(SKF_DIMS(COUNT), dtypes[index]);
    assert_marked(skf_add(x, x), 2, 10);
    assert_marked(skf_clamp(x, 2, 4), 2, 4);
    assert_marked(skf_gt(x, skf_scalar(1)), 0, 1);
    assert_marked(skf_to(x, .dtype = SKF_F16), 1, 5);
    skf_mul_(x, skf_scalar(3));
    assert_marked(x, 3, 15);
}

TEST(broadcasts_and_strided_copies_reach_every_element)
{
    const skf_tensor x = marked(SKF_DIMS(ROWS, COLUMNS), SKF_U8);
    assert_marked(skf_add(x, skf_full(SKF_DIMS(ROWS, 1), 2, .dtype = SKF_U8)), 3, 7);
    assert_marked(skf_mul(x, skf_full(SKF_DIMS(COLUMNS), 2, .dtype = SKF_U8)), 2, 10);
    assert_marked(skf_reorder(x, SKF_DIMS(1, 0)), 1, 5);
    assert_marked(skf_cat((skf_tensor[]){skf_narrow(x, 0, 0, 1), skf_narrow(x, 0, 1, ROWS - 1)}, 2, 0), 1, 5);
    const skf_tensor last_row = skf_index_select(x, 0, skf_full(SKF_DIMS(1), ROWS - 1, .dtype = SKF_I64));
    ASSERT_VALUES(skf_sum(last_row), COLUMNS + 4);
}

TEST_LOOP(reductions_see_every_element, 2)
{
    const skf_tensor x = marked(SKF_DIMS(ROWS, COLUMNS), dtypes[index]), flat = skf_flatten(x, 0, 1);
    if (dtypes[index] == SKF_U8) {
        ASSERT_VALUES(skf_sum(x), COUNT + 4);
        ASSERT_VALUES(element(skf_sum(x, .axes = SKF_DIMS(0)), COLUMNS - 2), ROWS + 4);
        ASSERT_VALUES(element(skf_sum(x, .axes = SKF_DIMS(1)), ROWS - 1), COLUMNS + 4);
    } else {
        ASSERT_VALUES(skf_sum(x), 0x1p31); /* the nearest bf16 */
        ASSERT_VALUES(skf_mean(x), 1);
    }
    ASSERT_VALUES(skf_max(x), 5);
    ASSERT_VALUES(skf_argmax(flat, 0), MARKED);
    ASSERT_VALUES(element(skf_argmax(x, 0), COLUMNS - 2), ROWS - 1);
    ASSERT_VALUES(skf_any(skf_gt(x, skf_scalar(1))), 1);
}

TEST(f32_is_summed_without_losing_its_small_terms)
{
    const skf_tensor x = marked(SKF_DIMS(COUNT), SKF_F32);
    ASSERT_NEAR(skf_sum(x), 1e-6, COUNT + 4);
    skf_sub_(x, skf_scalar(1));
    ASSERT_VALUES(skf_sum(x), 4);
    ASSERT_NEAR(skf_mul(skf_mean(x), skf_scalar(COUNT)), 1e-6, 4);
    ASSERT_VALUES(skf_argmax(x, 0), MARKED);
}

TEST(a_gradient_reaches_the_far_end)
{
    const skf_tensor x = marked(SKF_DIMS(COUNT), SKF_BF16);
    skf_set_requires_grad(x, true);
    const skf_tensor clamped = skf_clamp(x, 2, 9), total = skf_sum(clamped);
    skf_drop(clamped);
    assert_marked(skf_gradient(total, x), 0, 1);
}

TEST(a_checkpoint_holds_it)
{
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor initial = marked(SKF_DIMS(ROWS, COLUMNS), SKF_BF16), held = skf_module_add_buffer(m, "x", initial);
    skf_drop(initial);
    skf_module_add_buffer(m, "y", skf_full(SKF_DIMS(1), 7, .dtype = SKF_U8)); /* lies past 2^32 bytes */
    skf_save(temp_path("huge.safetensors"), m);
    skf_fill_(held, 0);
    skf_fill_(skf_module_tensor(m, "y"), 0);
    skf_load(temp_path("huge.safetensors"), m);
    assert_marked(skf_detach(held), 1, 5);
    ASSERT_VALUES(skf_module_tensor(m, "y"), 7);
    skf_module_free(m);
}

TEST(an_npy_file_holds_it)
{
    const skf_tensor x = marked(SKF_DIMS(COUNT), SKF_U8);
    skf_npy_write(temp_path("huge.npy"), x);
    skf_drop(x);
    assert_marked(skf_npy_read(temp_path("huge.npy")), 1, 5);
}
