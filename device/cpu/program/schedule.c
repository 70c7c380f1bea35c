/* Cuts a program's domain into tiles, turns its steps into instructions, and gives those their room. */
#include "device/cpu/program/schedule.h"

#include "core/shape.h"

enum {
    TILE_BYTES = 4096,  /* the few that are in use at once fit in the first-level cache */
    FEW_ELEMENTS = 128, /* in a tile, which then costs more to set up than to compute */
    CROSSING_ROWS = 16, /* a cache line of an operand that is dense across the rows */
    CHUNKS_PER_JOB = 2, /* where a row need not stay with one worker */
    SLOW_FORMULA = 4,
    LINE_BYTES = 64,
};

static bool has_step(const skf__program_args *args, skf__step_kind kind)
{
    for (int32_t i = 0; i < args->step_count; i++)
        if (args->steps[i].kind == kind)
            return true;
    return false;
}

/* An axis along which some operand is dense although it is not so along the rows, or -1. */
static int32_t crossing_axis(const skf__program_args *args)
{
    const int32_t last = args->rank - 1;
    for (int32_t i = 0; i < args->operand_count; i++)
        for (int32_t axis = 0; axis < last && args->operands[i].strides[last] >= CROSSING_ROWS; axis++)
            if (args->operands[i].strides[axis] == 1)
                return axis;
    return -1;
}

static void choose_tiles(skf__tile_schedule *s)
{
    const skf__program_args *args = s->args;
    const int32_t last = args->rank - 1, crossing = crossing_axis(args);
    const int64_t length = args->shape[last], most = TILE_BYTES / (int64_t)skf__dtype_size(args->compute);
    s->across = crossing >= 0 ? crossing : last - 1;
    for (int32_t axis = last - 2; axis >= 0 && crossing < 0 && args->shape[s->across] * length < FEW_ELEMENTS; axis--)
        s->across = args->shape[axis] > args->shape[s->across] ? axis : s->across;
    const int64_t widest = crossing >= 0 ? most / CROSSING_ROWS : most + most / 4;
    s->columns =
        length <= widest ? length : skf__padded(skf__ceil_div(length, skf__ceil_div(length, skf__min(widest, most))));
    s->rows = s->across < 0 ? 1 : skf__max(most / s->columns, crossing >= 0 ? CROSSING_ROWS : 1);
    /* A tile of whole registers can be written where it belongs. */
    const int64_t grain = SKF__TILE_GRAIN / skf__min(s->columns & -s->columns, SKF__TILE_GRAIN);
    if (s->rows > grain || (s->columns == length && grain * length <= 2 * most))
        s->rows = skf__max(s->rows / grain, 1) * grain;
    s->rows = s->across < 0 ? 1 : skf__min(s->rows, args->shape[s->across]);
    s->tile_bytes = skf__padded(s->rows * s->columns) * (int64_t)skf__dtype_size(args->compute);
    s->job_columns = has_step(args, SKF__STEP_REDUCE) ? length : CHUNKS_PER_JOB * s->columns;
    s->jobs = 1;
    for (int32_t axis = 0; axis <= last; axis++) {
        s->blocks[axis] = skf__ceil_div(args->shape[axis], axis == last        ? s->job_columns
                                                           : axis == s->across ? s->rows
                                                                               : 1);
        s->jobs *= s->blocks[axis];
    }
}

typedef struct {
    skf__tile_schedule *schedule;
    int32_t sweep;
    int16_t own[SKF__PROGRAM_STEPS];  /* the instruction that first made each step's value, or -1 */
    int16_t tile[SKF__PROGRAM_STEPS]; /* the one that has it as a tile in this sweep, or -1 */
} writer;

static int16_t append(const writer *w, skf__opcode opcode, int32_t step, bool per_row, const int16_t in[3])
{
    skf__tile_schedule *s = w->schedule;
    const int32_t index = s->count++;
    s->code[index] = (skf__instruction){&s->args->steps[step], opcode,     {in[0], in[1], in[2]}, -1, -1, per_row,
                                        .last_read = index,    .pieces = 1};
    for (int32_t i = 0; i < 3; i++)
        if (in[i] >= 0)
            s->code[in[i]].last_read = index;
    return (int16_t)index;
}

#define FROM(instruction) ((const int16_t[]){instruction, -1, -1})

static bool is_shared_by_rows(const skf__tile_schedule *s, const skf__step *load)
{
    return s->rows > 1 && s->args->operands[load->code].strides[s->across] == 0;
}

/* Loads wait until they are needed, and are repeated in each sweep. */
static int16_t as_tile(writer *w, int32_t index)
{
    skf__tile_schedule *s = w->schedule;
    const skf__step *step = &s->args->steps[index];
    if (w->tile[index] >= 0)
        return w->tile[index];
    if (step->kind == SKF__STEP_CONSTANT)
        return w->tile[index] = w->own[index];
    if (step->per_row)
        return w->tile[index] = append(w, SKF__DO_SPREAD, index, false, FROM(w->own[index]));
    if (step->kind == SKF__STEP_LOAD)
        return w->tile[index] =
                   append(w, is_shared_by_rows(s, step) ? SKF__DO_LOAD_ONCE : SKF__DO_LOAD, index, false, FROM(-1));
    s->code[w->own[index]].outlives = true;
    s->code[w->own[index]].writes = -1;
    return w->tile[index] = append(w, SKF__DO_RECALL, index, false, FROM(w->own[index]));
}

static bool is_arithmetic(const skf__step *step)
{
    return step->kind == SKF__STEP_FORMULA && (step->code == SKF__FORMULA_ADD || step->code == SKF__FORMULA_SUB ||
                                               step->code == SKF__FORMULA_MUL || step->code == SKF__FORMULA_DIV);
}

static bool is_one_number(const skf__tile_schedule *s, const skf__step *step)
{
    return step->kind == SKF__STEP_CONSTANT || (step->per_row && s->rows == 1);
}

/* Lets the instruction that makes a stored tile write it in its place, unless that would be too early. */
static void write_at_once(const writer *w, const skf__step *store, int16_t maker)
{
    skf__instruction *code = w->schedule->code;
    const int32_t overwritten = w->schedule->args->operands[store->code].overwrites;
    const bool computes = code[maker].opcode == SKF__DO_FORMULA || code[maker].opcode == SKF__DO_ARITHMETIC;
    const int32_t load = overwritten < 0 ? -1 : w->tile[overwritten];
    if (computes && code[maker].writes < 0 && (load < 0 || code[load].last_read <= maker))
        code[maker].writes = store->code;
}

static void write_step(writer *w, int32_t index)
{
    static const skf__opcode opcodes[] = {
        [SKF__STEP_LOAD] = SKF__DO_LOAD,
        [SKF__STEP_CONSTANT] = SKF__DO_CONSTANT,
        [SKF__STEP_FORMULA] = SKF__DO_FORMULA,
        [SKF__STEP_ROUND] = SKF__DO_ROUND,
        [SKF__STEP_REDUCE] = SKF__DO_REDUCE,
        [SKF__STEP_STORE] = SKF__DO_STORE,
        [SKF__STEP_ACCUMULATE] = SKF__DO_ACCUMULATE,
    };
    skf__tile_schedule *s = w->schedule;
    const skf__step *steps = s->args->steps, *step = &steps[index];
    const bool per_row = step->per_row && step->kind != SKF__STEP_REDUCE;
    int16_t in[3] = {-1, -1, -1};
    int8_t single = -1;
    for (int32_t i = 0; i < skf__step_inputs(step); i++) {
        if (!per_row && single < 0 && is_arithmetic(step) && is_one_number(s, &steps[step->in[i]]))
            single = (int8_t)i;
        in[i] = (int16_t)(per_row || single == i ? w->own[step->in[i]] : as_tile(w, step->in[i]));
    }
    w->own[index] = append(w, is_arithmetic(step) ? SKF__DO_ARITHMETIC : opcodes[step->kind], index, per_row, in);
    s->code[w->own[index]].single = single;
    if (!per_row && step->kind == SKF__STEP_FORMULA && skf__formula_cost(step->code) > SLOW_FORMULA)
        s->code[w->own[index]].pieces = SLOW_FORMULA;
    if (!step->per_row)
        w->tile[index] = w->own[index];
}

static void write_sweep(writer *w)
{
    skf__tile_schedule *s = w->schedule;
    const skf__program_args *args = s->args;
    s->sweeps[w->sweep].first = s->count;
    for (int32_t i = 0; i < args->step_count; i++) {
        w->tile[i] = -1;
        if (args->steps[i].kind == SKF__STEP_REDUCE && args->steps[i].sweep == w->sweep - 1)
            w->own[i] = append(w, SKF__DO_FINISH, i, true, FROM(w->own[i]));
    }
    for (int32_t i = 0; i < args->step_count; i++) {
        const skf__step *step = &args->steps[i];
        if (step->sweep == w->sweep && step->per_row && step->kind != SKF__STEP_REDUCE && w->own[i] < 0)
            write_step(w, i);
    }
    s->sweeps[w->sweep].first_tile = s->count;
    for (int32_t i = 0; i < args->step_count; i++) {
        const skf__step *step = &args->steps[i];
        if (step->sweep == w->sweep && (!step->per_row || step->kind == SKF__STEP_REDUCE) &&
            step->kind != SKF__STEP_LOAD)
            write_step(w, i);
    }
    s->sweeps[w->sweep].end = s->count;
    for (int32_t i = s->sweeps[w->sweep].first_tile; i < s->count; i++)
        if (s->code[i].opcode == SKF__DO_STORE)
            write_at_once(w, s->code[i].step, s->code[i].in[0]);
}

/* A room has a line to spare for a register that reaches past its end. Rooms are an odd number of lines apart, so that
 * they spread over the cache's sets. */
static int64_t take_room(skf__tile_schedule *s, int64_t bytes)
{
    const int64_t home = s->workspace_bytes;
    s->workspace_bytes += ((skf__ceil_div(bytes, LINE_BYTES) + 1) | 1) * LINE_BYTES;
    return home;
}

static int64_t describe_totals(skf__tile_schedule *s, int32_t operand)
{
    skf__totals *totals = &s->totals[operand];
    totals->count = 1;
    for (int32_t axis = s->args->rank - 1; axis >= 0; axis--) {
        totals->strides[axis] = s->args->operands[operand].strides[axis] ? totals->count : 0;
        totals->count *= totals->strides[axis] ? s->args->shape[axis] : 1;
    }
    s->total_count += totals->count;
    return totals->count;
}

/* Whether its room is free for another once it has been read. */
static bool is_temporary(const skf__instruction *instruction)
{
    const skf__opcode opcode = instruction->opcode;
    return !instruction->per_row && !instruction->outlives && opcode < SKF__DO_FINISH && opcode != SKF__DO_LOAD_ONCE &&
           opcode != SKF__DO_RECALL;
}

static int64_t lasting_bytes(skf__tile_schedule *s, const skf__instruction *instruction)
{
    switch (instruction->opcode) {
    case SKF__DO_STORE:
    case SKF__DO_RECALL:
        return 0;
    case SKF__DO_ACCUMULATE:
        return describe_totals(s, instruction->step->code) * (int64_t)sizeof(double);
    case SKF__DO_CONSTANT:
    case SKF__DO_LOAD_ONCE:
        return s->tile_bytes;
    default:
        return instruction->outlives ? skf__ceil_div(s->job_columns, s->columns) * s->tile_bytes
                                     : skf__padded(s->rows) * (int64_t)sizeof(double);
    }
}

/* The room that was freed last is taken first, since it is in the cache. An instruction may write over its input. */
static void give_rooms(skf__tile_schedule *s)
{
    int64_t vacant[SKF__MOST_INSTRUCTIONS];
    int32_t vacancies = 0;
    s->room_for_staging = take_room(s, s->tile_bytes);
    for (int32_t i = 0; i < s->count; i++) {
        skf__instruction *instruction = &s->code[i];
        const int16_t *in = instruction->in;
        for (int32_t k = 0; k < 3; k++)
            if (in[k] >= 0 && s->code[in[k]].last_read == i && is_temporary(&s->code[in[k]]) &&
                (k == 0 || in[k] != in[0]) && (k < 2 || in[k] != in[1]))
                vacant[vacancies++] = s->code[in[k]].home;
        if (is_temporary(instruction))
            instruction->home = vacancies > 0 ? vacant[--vacancies] : take_room(s, s->tile_bytes);
        else
            instruction->home = take_room(s, lasting_bytes(s, instruction));
    }
}

void skf__schedule_tiles(const skf__program_args *args, skf__tile_schedule *s)
{
    s->args = args;
    s->count = 0;
    s->total_count = s->workspace_bytes = 0;
    choose_tiles(s);
    writer w = {.schedule = s};
    for (int32_t i = 0; i < args->step_count; i++)
        w.own[i] =
            (int16_t)(args->steps[i].kind == SKF__STEP_CONSTANT ? append(&w, SKF__DO_CONSTANT, i, true, FROM(-1)) : -1);
    for (; w.sweep < args->sweep_count; w.sweep++)
        write_sweep(&w);
    give_rooms(s);
}
