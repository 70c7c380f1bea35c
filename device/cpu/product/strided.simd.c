/* skiff's own loops for strided products: a matrix times a vector, and tiles of registers. */
#include "device/cpu/product/strided.h"
#include "device/cpu/arch/vectors.h"

enum {
    GROUP = 4,        /* lines of a matrix that meet a vector together */
    LINE_BLOCK = 64,  /* elements of a result vector that stay with one thread */
    TILE_ROWS = 6,    /* by two vectors */
    BLOCK_ROWS = 192, /* that share a packed panel of b */
    PANEL_DEPTH = 128,
    MULTIPLIES_PER_TOUCH = 8,
};

#define SKF__TEMPLATE "device/cpu/product/strided.inc"
#include "device/cpu/arch/instantiate.h"

void SKF__SIMD(product_loops)(const skf__product_args *args)
{
    PICK(multiply, args->dtype)(args);
}
