/* Products of matrices that lie in either order, in f32 or f64, with no workspace. */
#ifndef SKF_DEVICE_CPU_PRODUCT_STRIDED_H
#define SKF_DEVICE_CPU_PRODUCT_STRIDED_H

#include "skiff/tensor.h"

/* Element (i, j) is at i * row + j * column, and one of the two is 1. */
typedef struct {
    void *data;
    int64_t row, column;
} skf__strided;

/* c = a b, or c += a b. No size is zero. */
typedef struct {
    skf_dtype dtype;
    int64_t rows, columns, depth;
    skf__strided a, b, c;
    bool accumulate;
} skf__product_args;

/* By OpenBLAS if it is large and the library loads, and otherwise by skiff's own loops. Returns the name of the kernel.
 */
const char *skf__strided_product(skf__product_args args);

/* Those loops. c is one column, or has dense rows. */
typedef void skf__product_loops(const skf__product_args *args);

#endif
