/* Turns a strided product the way that its kernels take it, and picks one. */
#include "device/cpu/product/strided.h"

#include "core/shape.h"
#include "device/cpu/arch/isa.h"
#include "device/cpu/runtime/blas.h"

/* Below these the library saves too little to be worth its tens of megabytes. */
enum { LIBRARY_MULTIPLIES = 1 << 20, LIBRARY_SIDE = 17 };

skf__product_loops SKF__COPIES(product_loops);

static skf__strided transposed(skf__strided m)
{
    return (skf__strided){m.data, m.column, m.row};
}

const char *skf__strided_product(skf__product_args args)
{
    if (args.columns > 1 && (args.rows == 1 || args.c.column != 1))
        args = (skf__product_args){args.dtype,         args.columns,       args.rows,          args.depth,
                                   transposed(args.b), transposed(args.a), transposed(args.c), args.accumulate};
    const bool is_large = skf__min(skf__min(args.rows, args.columns), args.depth) >= LIBRARY_SIDE &&
                          (double)args.rows * (double)args.columns * (double)args.depth >= LIBRARY_MULTIPLIES;
    if (is_large && skf__blas_product(&args))
        return "openblas";
    SKF__BEST(product_loops)(&args);
    return "strided";
}
