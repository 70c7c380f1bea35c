/* Samples of Einstein sums and of linear algebra. */
#include "tests/samples/sample.h"

SAMPLE(einsum, skf_einsum("bhqd,bkhd->bhqk", x, 2), REAL(2, 3, 7, 5), REAL(2, 6, 3, 5));
SAMPLE(einsum, skf_einsum("...ij,jk,k...->i...", x, 3), REAL(2, 4, 5), REAL(5, 3), REAL(3, 1));
SAMPLE(einsum, skf_einsum("biji,bj", x, 2), REAL(2, 4, 3, 4), REAL(2, 3));
SAMPLE(einsum, skf_einsum("bi,bj->bji", x, 2), REAL(6, 5), REAL(6, 7));

/* Gives the diagonals the magnitude of their rows, so that each matrix is well conditioned, and with one triangle
 * mirrored is positive definite. Scaling by a sign and a power of two rounds in no dtype. */
static skf_tensor dominant(skf_tensor a)
{
    const int64_t size = skf_size(a, -1);
    if (size > 17 || size != skf_size(a, -2)) /* the sweep over long axes */
        return skf_narrow(a, -1, 0, 0);
    const skf_tensor diagonal = skf_eye(size, size, .dtype = SKF_BOOL, .device = skf_device_of(a));
    return skf_where(diagonal, a, skf_mul(a, skf_scalar(size > 4 ? -1.0 / 64 : -1.0 / 8)));
}

static skf_tensor symmetric(skf_tensor a)
{
    return skf_add(skf_tril(a, 0), skf_transpose(skf_tril(a, -1), -1, -2));
}

/* Reversed rows make each step of the elimination choose a pivot. */
#define PIVOTED(a) skf_flip(dominant(a), SKF_DIMS(-2))
#define SQUARE(...) RANGE(1, 2, __VA_ARGS__)

SAMPLE(solve, skf_solve(PIVOTED(x[0]), x[1]), SQUARE(2, 1, 4, 4), REAL(3, 4, 9));
SAMPLE(solve, skf_solve(PIVOTED(x[0]), x[1]), SQUARE(2, 17, 17), REAL(2, 17));
SAMPLE(solve_triangular, skf_solve_triangular(dominant(x[0]), x[1]), SQUARE(2, 4, 4), REAL(2, 4, 3));
SAMPLE(solve_triangular, skf_solve_triangular(dominant(x[0]), x[1], .upper = true), SQUARE(17, 17), REAL(2, 17, 3));
SAMPLE(inverse, skf_inverse(PIVOTED(x[0])), SQUARE(3, 4, 4));
SAMPLE(slogdet, skf_slogdet(PIVOTED(x[0])), SQUARE(3, 4, 4));
SAMPLE(cholesky, skf_cholesky(symmetric(dominant(x[0]))), SQUARE(3, 4, 4));
SAMPLE(cholesky, skf_cholesky(symmetric(dominant(x[0])), .upper = true), SQUARE(17, 17));
