/* Products and linear algebra. */
#include "op.h"

OP(matmul, skf_matmul(x[0], x[1]));
OP(einsum_attention, skf_einsum("bqhd,bkhd->bhqk", x, 2));
OP(einsum_bilinear, skf_einsum("bn,anm,bm->ba", x, 3));
OP(einsum_dots, skf_einsum("bi,bi->b", x, 2));
OP(solve, skf_solve(x[0], x[1]));
OP(solve_triangular, skf_solve_triangular(x[0], x[1]));
OP(inverse, skf_inverse(x[0]));
OP(cholesky, skf_cholesky(x[0]));
OP(slogdet, skf_slogdet(x[0]));
