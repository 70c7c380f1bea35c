/* A program as the CPU runs it: instructions that each work on a tile, which is small enough to stay in the cache. */
#ifndef SKF_DEVICE_CPU_PROGRAM_SCHEDULE_H
#define SKF_DEVICE_CPU_PROGRAM_SCHEDULE_H

#include "device/kernels/program.h"

/* Tiles are padded to a multiple of this many elements, which is whole registers in any instruction set. */
enum { SKF__TILE_GRAIN = 16, SKF__MOST_INSTRUCTIONS = 4 * SKF__PROGRAM_STEPS };

typedef enum {
    /* These make a tile, or one value for each of its rows. */
    SKF__DO_LOAD,
    SKF__DO_LOAD_ONCE, /* of an operand that every row shares: it is loaded again only when its address changes */
    SKF__DO_CONSTANT,  /* filled before the first tile */
    SKF__DO_SPREAD,    /* repeats each row's value along the row */
    SKF__DO_RECALL,    /* finds the tile that an earlier sweep has left */
    SKF__DO_FORMULA,
    SKF__DO_ARITHMETIC, /* one of the four operations, of which an input may be a single number */
    SKF__DO_ROUND,
    SKF__DO_FINISH, /* turns a reduction's totals into its values */
    /* These make nothing that others read as a tile. */
    SKF__DO_REDUCE,
    SKF__DO_STORE,
    SKF__DO_ACCUMULATE,
} skf__opcode;

typedef struct {
    const skf__step *step;
    skf__opcode opcode;
    int16_t in[3];     /* earlier instructions */
    int16_t writes;    /* the operand whose memory may take the result at once, or -1 */
    int8_t single;     /* the input of SKF__DO_ARITHMETIC that is one number, or -1 */
    bool per_row;      /* it runs once for a block of rows, before their sweep */
    bool outlives;     /* a later sweep reads it, so it has a tile for each chunk of the row */
    int32_t last_read; /* the instruction that reads it last */
    int64_t home;      /* its room, in bytes from the start of a worker's workspace */
    int8_t pieces;     /* a slow formula runs in several, so that memory is fetched between them too */
} skf__instruction;

/* Where a SKF__STEP_ACCUMULATE adds up: dense f64 totals in each worker's workspace. */
typedef struct {
    int64_t count, strides[SKF_MAX_RANK];
} skf__totals;

/* A tile is `rows` neighbours along the axis `across`, by one chunk of their `columns`. A job is a run of chunks. */
typedef struct {
    const skf__program_args *args;
    int32_t across; /* -1 if there is only one row */
    int64_t rows, columns, tile_bytes;
    int64_t job_columns, jobs;
    int64_t blocks[SKF_MAX_RANK]; /* the jobs along each axis */
    int32_t count;
    skf__instruction code[SKF__MOST_INSTRUCTIONS];
    struct {
        int32_t first, first_tile, end;
    } sweeps[SKF__PROGRAM_SWEEPS];
    skf__totals totals[SKF__PROGRAM_OPERANDS];
    int64_t total_count;      /* over all of them */
    int64_t workspace_bytes;  /* of one worker */
    int64_t room_for_staging; /* a tile that no instruction owns */
} skf__tile_schedule;

void skf__schedule_tiles(const skf__program_args *args, skf__tile_schedule *schedule);

static inline int64_t skf__padded(int64_t count)
{
    return (count + SKF__TILE_GRAIN - 1) & -(int64_t)SKF__TILE_GRAIN;
}

#endif
