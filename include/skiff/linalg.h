/** @file
 * Einstein sums, and linear algebra on floating-point square matrices [..., n, n]. Matrices of f16 or bf16 are
 * factored in f32. */
#ifndef SKIFF_LINALG_H
#define SKIFF_LINALG_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Sums products of 1 to 32 operands, as an equation such as "bij,bjk->bik" says. Each letter names an axis, and `...`
 * the axes that have none; both broadcast. A letter that an operand repeats takes its diagonal. Without `->`, the
 * result has `...` and then the letters that occur once, in alphabetical order. Dtypes promote, and must not all be
 * SKF_BOOL. The result is never a view. */
skf_tensor skf_einsum(const char *equation, const skf_tensor *operands, size_t count);

/** The x for which `a x = b`. b is [..., n, columns], whose leading axes broadcast with a's, or vectors: [n], or a's
 * shape without its last axis. Both have one dtype. An exactly singular matrix is SKF_EINVAL. */
skf_tensor skf_solve(skf_tensor a, skf_tensor b);
/** The inverse of each matrix. An exactly singular one is SKF_EINVAL. */
skf_tensor skf_inverse(skf_tensor a);

/** Options of skf_cholesky() and skf_solve_triangular(). */
typedef struct {
    SKF__HEADER;
    bool upper; /**< read the upper triangle, and not the lower */
} skf_triangle_options;
/** The lower triangular L for which `L L^T = a`, or with `upper` its transpose. Only one triangle of the symmetric a is
 * read, and the gradient is symmetric. A matrix that is not positive definite is SKF_EINVAL. */
skf_tensor skf_cholesky_with(skf_tensor a, const skf_triangle_options *options);
/** skf_solve() for one triangle of a, with zeros in place of the other. */
skf_tensor skf_solve_triangular_with(skf_tensor a, skf_tensor b, const skf_triangle_options *options);
#define skf_cholesky(...) SKF__CALL1(skf_cholesky_with, skf_triangle_options, __VA_ARGS__, )
#define skf_solve_triangular(...) SKF__CALL2(skf_solve_triangular_with, skf_triangle_options, __VA_ARGS__, )

/** Options of skf_slogdet(). */
typedef struct {
    SKF__HEADER;
    skf_tensor *sign; /**< receives each determinant's sign, -1, 0 or 1, in a's dtype */
} skf_slogdet_options;
/** The logarithm of the magnitude of each determinant. For a singular matrix that is -infinity, and its gradient is
 * SKF_EGRAD. */
skf_tensor skf_slogdet_with(skf_tensor a, const skf_slogdet_options *options);
#define skf_slogdet(...) SKF__CALL1(skf_slogdet_with, skf_slogdet_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
