/* The inner loops of a product's whole tiles on NEON, of six rows by four registers.
 *
 * They are assembly because they need all 32 registers, and because a core that runs in order needs each load several
 * instructions ahead of its use. The sums are operands 0 to 23, row by row, and v0 to v7 hold the factors. A loop is
 * entered in its middle, so that the loads for the next turn are never made after the last. */
#ifndef SKF_DEVICE_CPU_ARCH_NEON_TILES_H
#define SKF_DEVICE_CPU_ARCH_NEON_TILES_H

/* Strides are in bytes. SKF__TILE_START reads these into x9 to x15. */
typedef struct {
    int64_t turns;
    const void *b;
    int64_t b_step;
    const void *ahead;
    int64_t ahead_step, a_stride;
    const void *a;
} skf__tile_walk;

/* clang-format off */

#define SKF__TILE_START \
    "ldp x9, x10, [%24]\n ldp x11, x12, [%24, 16]\n ldp x13, x14, [%24, 32]\n ldr x15, [%24, 48]\n" \
    ".irp sum, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23\n" \
    "movi \\sum\\().16b, 0\n" \
    ".endr\n"

#define SKF__TILE_ROW(row) "=&w"((row)[0]), "=&w"((row)[1]), "=&w"((row)[2]), "=&w"((row)[3])
#define SKF__TILE_OPERANDS(sums, walk) \
    : SKF__TILE_ROW((sums)[0]), SKF__TILE_ROW((sums)[1]), SKF__TILE_ROW((sums)[2]), \
      SKF__TILE_ROW((sums)[3]), SKF__TILE_ROW((sums)[4]), SKF__TILE_ROW((sums)[5]) \
    : "r"(walk) \
    : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", \
      "x15", "cc", "memory"

/* Each adds register b times one lane of register a to a sum. */
#define SKF__FLOATS(sum, b, a, lane) "fmla %" #sum ".4s, v" #b ".4s, v" #a ".s[" #lane "]\n"
#define SKF__BYTES(sum, b, a, lane) "sdot %" #sum ".4s, v" #b ".16b, v" #a ".4b[" #lane "]\n"

#define SKF__PREFETCH "prfm pldl2keep, [x12]\n add x12, x12, x13\n"

/* Where a lies in rows, v0 to v5 hold four steps of a row each, and the registers of b take turns in v6 and v7. */
#define SKF__COLUMN(ADD, b, lane, s0, s1, s2, s3, s4, s5) \
    ADD(s0, b, 0, lane) ADD(s1, b, 1, lane) ADD(s2, b, 2, lane) ADD(s3, b, 3, lane) ADD(s4, b, 4, lane) ADD(s5, b, 5, lane)
#define SKF__THREE_COLUMNS(ADD, lane) \
    "ldr q7, [x10, 16]\n" SKF__COLUMN(ADD, 6, lane, 0, 4, 8, 12, 16, 20) \
    "ldr q6, [x10, 32]\n" SKF__COLUMN(ADD, 7, lane, 1, 5, 9, 13, 17, 21) \
    "ldr q7, [x10, 48]\n add x10, x10, x11\n" SKF__COLUMN(ADD, 6, lane, 2, 6, 10, 14, 18, 22)
#define SKF__LAST_COLUMN(ADD, lane) SKF__COLUMN(ADD, 7, lane, 3, 7, 11, 15, 19, 23)
#define SKF__STEP(ADD, lane, AHEAD) SKF__THREE_COLUMNS(ADD, lane) AHEAD "ldr q6, [x10]\n" SKF__LAST_COLUMN(ADD, lane)
#define SKF__TILE_BY_ROWS(ADD, AHEAD) \
    SKF__TILE_START \
    "add x5, x15, x14\n add x6, x5, x14\n add x7, x6, x14\n add x8, x7, x14\n add x14, x8, x14\n" \
    "ldr q0, [x15], 16\n ldr q1, [x5], 16\n ldr q2, [x6], 16\n ldr q3, [x7], 16\n ldr q4, [x8], 16\n ldr q5, [x14], 16\n" \
    "ldr q6, [x10]\n" \
    "b 2f\n" \
    "1:\n" \
    AHEAD "ldr q6, [x10]\n" \
    ADD(3, 7, 0, 3) "ldr q0, [x15], 16\n" \
    ADD(7, 7, 1, 3) "ldr q1, [x5], 16\n" \
    ADD(11, 7, 2, 3) "ldr q2, [x6], 16\n" \
    ADD(15, 7, 3, 3) "ldr q3, [x7], 16\n" \
    ADD(19, 7, 4, 3) "ldr q4, [x8], 16\n" \
    ADD(23, 7, 5, 3) "ldr q5, [x14], 16\n" \
    "2:\n" \
    SKF__STEP(ADD, 0, AHEAD) SKF__STEP(ADD, 1, AHEAD) SKF__STEP(ADD, 2, AHEAD) SKF__THREE_COLUMNS(ADD, 3) \
    "subs x9, x9, 1\n b.ne 1b\n" \
    SKF__LAST_COLUMN(ADD, 3)

/* Where a lies in columns, v0 and v1 hold one step of the upper four and the lower two rows, and v4 to v7 hold b. */
#define SKF__UPPER(b, s0, s1, s2, s3) \
    SKF__FLOATS(s0, b, 0, 0) SKF__FLOATS(s1, b, 0, 1) SKF__FLOATS(s2, b, 0, 2) SKF__FLOATS(s3, b, 0, 3)
#define SKF__LOWER(b, s4, s5) SKF__FLOATS(s4, b, 1, 0) SKF__FLOATS(s5, b, 1, 1)
#define SKF__TILE_BY_COLUMNS \
    SKF__TILE_START \
    "ldr q0, [x15]\n ldp q4, q5, [x10]\n ldp q6, q7, [x10, 32]\n" \
    "b 2f\n" \
    "1:\n" \
    "ldr q0, [x15]\n" \
    SKF__LOWER(4, 16, 20) "ldr q4, [x10]\n" \
    SKF__LOWER(5, 17, 21) "ldr q5, [x10, 16]\n" \
    SKF__LOWER(6, 18, 22) "ldr q6, [x10, 32]\n" \
    SKF__LOWER(7, 19, 23) "ldr q7, [x10, 48]\n" \
    "2:\n" \
    SKF__UPPER(4, 0, 4, 8, 12) "ldr d1, [x15, 16]\n" \
    SKF__UPPER(5, 1, 5, 9, 13) SKF__PREFETCH \
    SKF__UPPER(6, 2, 6, 10, 14) "add x15, x15, x14\n add x10, x10, x11\n" \
    SKF__UPPER(7, 3, 7, 11, 15) \
    "subs x9, x9, 1\n b.ne 1b\n" \
    SKF__LOWER(4, 16, 20) SKF__LOWER(5, 17, 21) SKF__LOWER(6, 18, 22) SKF__LOWER(7, 19, 23)

/* clang-format on */

SKF__INLINE int64_t skf__start_tile(skf__floats sums[][4], const float *a, int64_t a_row, int64_t a_step,
                                    const float *b, int64_t b_step, int64_t depth, const char *ahead,
                                    int64_t ahead_step)
{
    if (a_step == 1 && depth >= SKF__LANES) {
        const skf__tile_walk walk = {depth / SKF__LANES, b, 4 * b_step, ahead, ahead_step, 4 * a_row, a};
        __asm__(SKF__TILE_BY_ROWS(SKF__FLOATS, SKF__PREFETCH) SKF__TILE_OPERANDS(sums, &walk));
        return walk.turns * SKF__LANES;
    }
    if (a_row == 1 && depth > 0) {
        const skf__tile_walk walk = {depth, b, 4 * b_step, ahead, ahead_step, 4 * a_step, a};
        __asm__(SKF__TILE_BY_COLUMNS SKF__TILE_OPERANDS(sums, &walk));
        return depth;
    }
    return 0;
}

SKF__INLINE int64_t skf__start_tile_of_terms(skf__integers sums[][4], const void *a, int64_t a_row, const void *b,
                                             int64_t depth)
{
    if (depth < SKF__LANES)
        return 0;
    const skf__tile_walk walk = {depth / SKF__LANES, b, sizeof sums[0], .a_stride = 4 * a_row, a};
    __asm__(SKF__ALLOW_DOTPROD SKF__TILE_BY_ROWS(SKF__BYTES, "") SKF__TILE_OPERANDS(sums, &walk));
    return walk.turns * SKF__LANES;
}

#endif
