/* What neon_tiles.h and neon.h add for products, for the instruction sets that leave those loops to the compiler. */
#ifndef SKF_DEVICE_CPU_ARCH_COMPILED_TILES_H
#define SKF_DEVICE_CPU_ARCH_COMPILED_TILES_H

/* Whether one lane of a register is a factor at no cost, so that a single load serves several steps of a product. */
enum { SKF__BY_LANE = false };

SKF__INLINE skf__floats skf__multiply_add_lane(skf__floats sum, skf__floats factors, int32_t lane, skf__floats row)
{
    return skf__multiply_add(sum, factors[lane], row);
}

/* May set the sums of a whole tile to its first few steps, and returns how many. The operands are as in skf__block.
 * `ahead` is prefetched, and moves on by `ahead_step` bytes at each step. */
SKF__INLINE int64_t skf__start_tile(skf__floats sums[][SKF__REGISTERS / 8], const float *a, int64_t a_row,
                                    int64_t a_step, const float *b, int64_t b_step, int64_t depth, const char *ahead,
                                    int64_t ahead_step)
{
    (void)sums, (void)a, (void)a_row, (void)a_step, (void)b, (void)b_step, (void)depth, (void)ahead, (void)ahead_step;
    return 0;
}

/* The same for skf__add_terms(), where a lies in rows and b is a panel. A step is one lane's terms. */
SKF__INLINE int64_t skf__start_tile_of_terms(skf__integers sums[][SKF__REGISTERS / 8], const void *a, int64_t a_row,
                                             const void *b, int64_t depth)
{
    (void)sums, (void)a, (void)a_row, (void)b, (void)depth;
    return 0;
}

#endif
