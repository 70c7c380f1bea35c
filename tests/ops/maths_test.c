/* What linear algebra, the ops on images and boxes, and the CTC loss refuse, and what they do at their edges. */
#include "tests/test.h"

#define MATRIX(rows, columns, ...) skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(rows, columns))
#define LABELS(...)                                                                                     \
    skf_to(skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(sizeof((float[]){__VA_ARGS__}) / sizeof(float))), \
           .dtype = SKF_I64)

/* Two identities, of which the second has `value` in the middle of its diagonal. */
static skf_tensor with_pivot(int64_t size, double value)
{
    const skf_tensor both = skf_tile(skf_eye(size, size), SKF_DIMS(2, 1, 1));
    skf_fill_(skf_select(skf_select(skf_select(both, 0, 1), 0, size / 2), 0, size / 2), value);
    return both;
}

TEST_LOOP(a_singular_or_indefinite_matrix_is_named, 2)
{
    const int64_t size = index ? 40 : 3;
    const skf_tensor singular = with_pivot(size, 0), b = skf_ones(SKF_DIMS(size));
    skf_solve(singular, b);
    ASSERT_ERROR(SKF_EINVAL, "solve: matrix 1 of 2 is singular");
    skf_solve_triangular(singular, b);
    ASSERT_ERROR(SKF_EINVAL, "solve_triangular: matrix 1 of 2 is singular");
    skf_inverse(singular);
    ASSERT_ERROR(SKF_EINVAL, "inverse: matrix 1 of 2 is singular");
    for (int i = 0; i < 3; i++) {
        skf_cholesky(with_pivot(size, (double[]){0, -1, NAN}[i]));
        ASSERT_ERROR(SKF_EINVAL, index ? "matrix 1 of 2 is not positive definite: its leading minor of order 21"
                                       : "matrix 1 of 2 is not positive definite: its leading minor of order 2");
    }
    skf_tensor sign;
    skf_set_requires_grad(singular, true);
    const skf_tensor logarithm = skf_slogdet(singular, .sign = &sign);
    ASSERT_VALUES(sign, 1, 0);
    ASSERT_VALUES(logarithm, 0, -INFINITY);
    skf_backward(skf_sum(logarithm));
    ASSERT_ERROR(SKF_EGRAD, "singular");
}

TEST(cholesky_reads_one_triangle)
{
    ASSERT_VALUES(skf_cholesky(MATRIX(2, 2, 4, NAN, 2, 10)), 2, 0, 1, 3);
    ASSERT_VALUES(skf_cholesky(MATRIX(2, 2, 4, 2, NAN, 10), .upper = true), 2, 1, 0, 3);
}

TEST(a_bad_equation_says_what_is_wrong)
{
    static const struct {
        const char *equation, *message;
        skf_status status;
    } cases[] = {
        {"ij,jk", "axis 0 of operand 1, [2, 3], is j, which has length 3", SKF_ESHAPE},
        {"ii,jk", "repeats i on axes of different lengths", SKF_ESHAPE},
        {"i,jk", "names 1 axes of operand 0, which is [2, 3]", SKF_ESHAPE},
        {"ij", "is for fewer operands than the 2 given", SKF_EINVAL},
        {"ij,ij,ij", "is for more operands", SKF_EINVAL},
        {"ij,ij->ii", "has i twice", SKF_EINVAL},
        {"ij,ij->k", "has k, which no operand has", SKF_EINVAL},
        {"i1,ij", "character 1", SKF_EINVAL},
    };
    const skf_tensor x[] = {skf_ones(SKF_DIMS(2, 3)), skf_ones(SKF_DIMS(2, 3))};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        skf_einsum(cases[i].equation, x, 2);
        ASSERT_ERROR(cases[i].status, cases[i].message);
    }
}

TEST(an_einstein_sum_is_no_view_and_multiplies_in_the_cheap_order)
{
    const skf_tensor x = MATRIX(2, 2, 1, 2, 3, 4), transposed = skf_einsum("ij->ji", &x, 1);
    skf_fill_(x, 0);
    ASSERT_VALUES(transposed, 1, 3, 2, 4);
    /* From the left, this would make a matrix of 2^40 elements. */
    const skf_tensor v = skf_ones(SKF_DIMS(1 << 20));
    ASSERT_VALUES(skf_einsum("i,j,i,j->", (const skf_tensor[]){v, v, v, v}, 4), 0x1p40);
}

TEST(a_point_that_is_not_finite_reads_an_edge_or_nothing)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, 2, 3), SKF_DIMS(1, 1, 3));
    const skf_tensor grid = skf_from(SKF_FLOATS(NAN, INFINITY, -INFINITY, 1e30F), SKF_DIMS(1, 4, 1));
    for (skf_grid_mode mode = SKF_GRID_LINEAR; mode <= SKF_GRID_CUBIC; mode++) {
        ASSERT_VALUES(skf_grid_sample(x, grid, .mode = mode, .align_corners = true), 1, 0, 0, 0);
        ASSERT_VALUES(skf_grid_sample(x, grid, .mode = mode, .align_corners = true, .padding = SKF_GRID_BORDER), 1, 3,
                      1, 3);
    }
}

TEST(a_vast_box_costs_no_more_than_its_image_and_a_bad_one_is_named)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 1, 4, 4));
    /* Five of 2^28 samples along each axis are within a cell of the image. */
    const skf_tensor vast = skf_roi_align(x, MATRIX(1, 5, 0, -0x1p27F, -0x1p27F, 0x1p27F, 0x1p27F), .size = 1);
    ASSERT_NEAR(skf_mul(vast, skf_scalar(0x1p56)), 1e-6, 25);
    skf_roi_align(x, MATRIX(1, 5, 1, 0, 0, 2, 2), .size = 1);
    ASSERT_ERROR(SKF_EINVAL, "box 0 is of image 1, but the batch has 1");
    skf_roi_align(x, MATRIX(1, 5, 0, 0, NAN, 2, 2), .size = 1);
    ASSERT_ERROR(SKF_EINVAL, "box 0 has a coordinate of nan");
}

/* The one sample is at (1/4, 1/2), where the cells weigh 3/8, 1/8, 3/8 and 1/8. */
TEST(a_max_bin_takes_the_largest_weighted_cell)
{
    const skf_tensor x = skf_from(SKF_FLOATS(8, 16, -8, 40, -8, -16, -8, -40), SKF_DIMS(1, 2, 2, 2));
    ASSERT_VALUES(skf_roi_align(x, MATRIX(1, 5, 0, -0.25F, 0, 0.75F, 1), .size = 1, .max = true), 5, -2);
}

TEST(a_written_limit_of_zero_keeps_no_box)
{
    const skf_tensor boxes = MATRIX(3, 4, 0, 0, 2, 2, 0, 0, 2, 1, 5, 5, 6, 6), scores = skf_arange(0, 3, 1);
    ASSERT_VALUES(skf_nms(boxes, scores, 0.5), 2, 1, 0);
    ASSERT_VALUES(skf_nms(boxes, scores, 0.49), 2, 1);
    ASSERT_SHAPE(skf_nms(boxes, scores, 0.5, .limit = 0), 0);
}

TEST(a_written_label_of_zero_is_ignored_beside_the_usual_one)
{
    const skf_tensor x = MATRIX(3, 2, -1, -2, -3, -4, -5, -6), labels = LABELS(0, 1, SKF_IGNORE);
    ASSERT_VALUES(skf_nll_loss(x, labels, .reduction = SKF_REDUCE_NONE), 1, 4, 0);
    ASSERT_VALUES(skf_nll_loss(x, labels, .reduction = SKF_REDUCE_NONE, .ignore_index = 0), 0, 4, 0);
    skf_cross_entropy(x, x, .ignore_index = 1);
    ASSERT_ERROR(SKF_EDTYPE, "with ignore_index, the target must hold integers");
}

/* Of the four paths of two steps, all but two blanks spell one label, and none spells it twice. */
TEST(ctc_sums_the_paths_that_spell_the_target)
{
    const skf_tensor x = skf_to(skf_log(MATRIX(2, 2, 0.5F, 0.5F, 0.25F, 0.75F)), .requires_grad = true);
    const skf_tensor loss = skf_ctc_loss(x, LABELS(1));
    ASSERT_NEAR(loss, 1e-6, -log(7.0 / 8));
    for (int recorded = 0; recorded < 2; recorded++)
        ASSERT_NEAR(skf_gradient(loss, x, .retain_graph = true, .create_graph = recorded), 1e-6, -3.0 / 7, -4.0 / 7,
                    -1.0 / 7, -6.0 / 7);
    ASSERT_VALUES(skf_ctc_loss(x, LABELS(1, 1)), INFINITY);
    ASSERT_VALUES(skf_gradient(skf_ctc_loss(x, LABELS(1, 1), .zero_infinity = true), x), 0, 0, 0, 0);
    skf_ctc_loss(x, LABELS(0));
    ASSERT_ERROR(SKF_EINVAL, "label 0 of target 0 is 0, but must be one of the 2 classes, and not the blank");
    skf_ctc_loss(x, LABELS(1), .input_lengths = LABELS(3));
    ASSERT_ERROR(SKF_EINVAL, "input length 0 is 3, but there are 2 steps");
}
