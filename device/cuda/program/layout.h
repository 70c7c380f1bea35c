/* How a program is spread over a GPU's threads: the form that its source depends on, and the sizes that it is passed.
 *
 * A team of threads does one job: a segment of the columns, in each row of one slice. A slice takes every so-many
 * positions of the walked axes, and its sums stay in registers meanwhile. Each other outer axis has a job for each
 * position. A program without sums has a thread for each pack of `width` columns. */
#ifndef SKF_DEVICE_CUDA_PROGRAM_LAYOUT_H
#define SKF_DEVICE_CUDA_PROGRAM_LAYOUT_H

#include "core/cache.h"
#include "device/kernels/program.h"

enum { SKF__PROGRAM_BLOCK = 256 }; /* threads */

/* How an operand lies along the row. */
typedef enum { SKF__ACCESS_REPEATED, SKF__ACCESS_PACKED, SKF__ACCESS_STRIDED } skf__access;

/* With the steps, but for their p and q, this is all that the source depends on. A set has a bit for each outer axis.
 */
typedef struct {
    uint8_t rank, width;
    uint8_t walked;
    bool has_teams; /* or else a team is one thread */
    bool long_indices;
    struct {
        uint8_t access; /* a skf__access */
        uint8_t axes;   /* those along which it moves */
        bool per_slice; /* a sum that is written once for each slice, rather than for each row */
    } operands[SKF__PROGRAM_OPERANDS];
} skf__program_form;

/* What an accumulating step writes in place of its operand: doubles, as [terms, results]. */
typedef struct {
    int64_t terms, results;
    int64_t slice_stride, strides[SKF_MAX_RANK]; /* the last is between columns, or else between segments */
    double *data;                                /* for the caller to allocate */
} skf__partial_sums;

typedef struct {
    const skf__program_args *args;
    skf__program_form form;
    int64_t team;                                  /* threads; a power of two */
    int64_t jobs, segments, span;                  /* `span` is the columns of a segment */
    int64_t rows, slices;                          /* of the walked axes */
    skf__partial_sums sums[SKF__PROGRAM_OPERANDS]; /* `terms` is zero for other operands */
} skf__program_layout;

/* `vectors` allows a width above 1. */
void skf__lay_out_program(const skf__program_args *args, int32_t processors, bool vectors, skf__program_layout *layout);
skf__cache_key skf__program_key(const skf__program_layout *layout);

/* A kernel's one argument is a list of these, as prelude.cuh's Word. */
typedef union {
    int64_t integer;
    double wide;
    float narrow;
    void *address;
} skf__word;

/* The list starts with these. A count that is divided by takes two words. */
enum {
    SKF__WORD_TEAM_BITS,
    SKF__WORD_JOBS,
    SKF__WORD_SPAN,
    SKF__WORD_ROWS,
    SKF__WORD_TURNS, /* the most rows in a slice */
    SKF__WORD_SEGMENTS,
    SKF__WORD_SLICES = SKF__WORD_SEGMENTS + 2,
    SKF__WORD_SHAPE = SKF__WORD_SLICES + 2,
    SKF__MOST_WORDS =
        SKF__WORD_SHAPE + 2 * SKF_MAX_RANK + SKF__PROGRAM_OPERANDS * (2 + SKF_MAX_RANK) + 2 * SKF__PROGRAM_STEPS,
};

/* Then each operand has its address, its stride between slices and its strides. */
static inline int32_t skf__operand_word(const skf__program_args *args, int32_t operand)
{
    return SKF__WORD_SHAPE + 2 * args->rank + operand * (2 + args->rank);
}

/* Then each step has its p and q. */
static inline int32_t skf__step_word(const skf__program_args *args, int32_t step)
{
    return skf__operand_word(args, args->operand_count) + 2 * step;
}

void skf__fill_words(const skf__program_layout *layout, skf__word words[SKF__MOST_WORDS]);

#endif
