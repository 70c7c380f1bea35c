/* Products and linear algebra. */
#include "op.h"

OP(matmul, skf_matmul(x[0], x[1]));
