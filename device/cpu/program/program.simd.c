/* The program kernel: each worker takes its tiles through all of the instructions, and their sums are joined. */
#include "device/allocator.h"
#include "device/cpu/product/block.h"
#include "device/cpu/program/lanes.h"
#include "device/cpu/program/schedule.h"
#include "device/kernels/map.h"

#include <stdlib.h>

/* The values for a block's rows are a tile of one row, whose columns run across the block. */
typedef struct {
    int64_t rows, columns;
    int64_t chunk, column; /* of its start, within the job */
    bool across;
} tile;

/* The part of an operand under a tile. `pitch` and `stride` count the elements between its rows and its columns. */
typedef struct {
    char *data;
    int64_t pitch, stride;
} window;

/* Where a job starts. */
typedef struct {
    int64_t position[SKF_MAX_RANK];
    char *starts[SKF__PROGRAM_OPERANDS];
} origin;

typedef struct {
    const skf__tile_schedule *schedule;
    char *room;
    origin origins[2];   /* of this job and the next, by turns */
    int64_t *position;   /* of the tile */
    char *const *starts; /* of the job, in each operand */
    const char *ends[SKF__PROGRAM_OPERANDS];
    /* The bytes from one job to the next, by the outermost axis whose position changes. */
    int64_t moves[SKF_MAX_RANK][SKF__PROGRAM_OPERANDS];
    bool flat[SKF__PROGRAM_OPERANDS]; /* a tile of it lies in memory just as the instructions want one */
    const void **values;              /* of each instruction; element -1 stands for an input that is absent */
    const char *loaded[SKF__MOST_INSTRUCTIONS];
    /* The next job's memory is fetched a little after each instruction, so that it arrives while they compute. */
    int64_t spans[SKF__PROGRAM_OPERANDS]; /* the bytes under a job, or 0 for an operand that is not fetched */
    struct {
        const char *next, *end;
    } fetches[SKF__PROGRAM_OPERANDS];
    int32_t fetch_count;
    int64_t share, instructions; /* the bytes for each instruction, and the number of those in a job */
} worker;

enum { LINE_BYTES = 64, CACHED_BYTES = 1 << 18 };

SKF__INLINE window window_of(const worker *w, int32_t index, const tile *t)
{
    const skf__tile_schedule *s = w->schedule;
    const skf__program_operand *operand = &s->args->operands[index];
    const int64_t along = operand->strides[s->args->rank - 1], across = s->across < 0 ? 0 : operand->strides[s->across];
    if (t->across)
        return (window){w->starts[index], t->columns * across, across};
    return (window){skf__element(w->starts[index], operand->dtype, t->column * along),
                    s->rows > 1 ? across : t->columns * along, along};
}

SKF__INLINE void fetch_ahead(worker *w, int64_t wanted)
{
    for (int64_t left = wanted; left > 0 && w->fetch_count > 0;) {
        __typeof__(&w->fetches[0]) fetch = &w->fetches[w->fetch_count - 1];
        const int64_t bytes = skf__min((left + LINE_BYTES - 1) & -LINE_BYTES, fetch->end - fetch->next);
        for (int64_t offset = 0; offset < bytes; offset += LINE_BYTES)
            __builtin_prefetch(fetch->next + offset, 0, 2);
        fetch->next += bytes;
        left -= bytes;
        w->fetch_count -= fetch->next == fetch->end;
    }
}

static double identity_of(skf__reducer reducer)
{
    return reducer == SKF__REDUCE_MAX ? -INFINITY : reducer == SKF__REDUCE_MIN ? INFINITY : 0;
}

#define SKF__TEMPLATE "device/cpu/program/tiles.inc"
#include "device/cpu/arch/instantiate.h"

/* Whether an earlier operand has the other columns of the same rows, as the parts of a cat do. */
static bool is_fetched_already(const worker *w, int32_t index, int64_t pitch_bytes)
{
    const skf__program_operand *operands = w->schedule->args->operands;
    for (int32_t i = 0; i < index; i++)
        if (w->spans[i] > 0 &&
            llabs((int64_t)((uintptr_t)operands[i].data - (uintptr_t)operands[index].data)) < pitch_bytes)
            return true;
    return false;
}

static int64_t job_length(const skf__tile_schedule *s, int32_t axis)
{
    return axis == s->args->rank - 1 ? s->job_columns : axis == s->across ? s->rows : 1;
}

static void describe_operand(worker *w, int32_t index)
{
    const skf__tile_schedule *s = w->schedule;
    const skf__program_args *args = s->args;
    const skf__program_operand *operand = &args->operands[index];
    const int32_t last = args->rank - 1;
    const int64_t size = (int64_t)skf__dtype_size(operand->dtype), length = skf__min(s->job_columns, args->shape[last]);
    int64_t reach = 1, inner = 0;
    for (int32_t axis = last; axis >= 0; axis--) {
        const int64_t move = job_length(s, axis) * operand->strides[axis] * size;
        w->moves[axis][index] = move - inner;
        inner += (s->blocks[axis] - 1) * move;
        reach += (args->shape[axis] - 1) * operand->strides[axis];
    }
    w->ends[index] = skf__element(operand->data, operand->dtype, reach);
    const int64_t stride = operand->strides[last], pitch = s->rows > 1 ? operand->strides[s->across] : length * stride;
    w->flat[index] = stride == 1 && operand->dtype == args->compute &&
                     (s->rows == 1 || (s->columns == args->shape[last] && pitch == s->columns));
    const bool fetches = stride > 0 && pitch >= length * stride && pitch <= 4 * length && reach * size > CACHED_BYTES &&
                         operand->overwrites < 0 &&
                         !is_fetched_already(w, index, (s->rows > 1 ? pitch : stride) * size);
    w->spans[index] = fetches ? skf__round_up(s->rows * pitch * size, LINE_BYTES) : 0;
}

static void describe_operands(worker *w)
{
    const skf__tile_schedule *s = w->schedule;
    w->instructions = 0;
    for (int32_t i = 0; i < s->count; i++)
        w->instructions += s->code[i].per_row ? 0 : s->code[i].pieces;
    w->instructions *= skf__ceil_div(skf__min(s->job_columns, s->args->shape[s->args->rank - 1]), s->columns);
    for (int32_t i = 0; i < s->args->operand_count; i++)
        describe_operand(w, i);
}

static void prepare_rooms(worker *w)
{
    const skf__tile_schedule *s = w->schedule;
    /* Totals start at zero. So does padding, in which a subnormal number could be slow. */
    memset(w->room, 0, (size_t)s->workspace_bytes);
    for (int32_t i = 0; i < s->count; i++) {
        w->loaded[i] = NULL;
        w->values[i] = w->room + s->code[i].home;
        if (s->code[i].opcode == SKF__DO_CONSTANT)
            PICK(fill_constant, s->args->compute)(w->room + s->code[i].home, s->code[i].step->p, s->tile_bytes);
    }
}

static void find_origin(const skf__tile_schedule *s, int64_t job, origin *at)
{
    const skf__program_args *args = s->args;
    const int32_t last = args->rank - 1;
    for (int32_t axis = last; axis >= 0; job /= s->blocks[axis--])
        at->position[axis] = job % s->blocks[axis] * job_length(s, axis);
    for (int32_t i = 0; i < args->operand_count; i++) {
        int64_t offset = 0;
        for (int32_t axis = 0; axis <= last; axis++)
            offset += at->position[axis] * args->operands[i].strides[axis];
        at->starts[i] = skf__element(args->operands[i].data, args->operands[i].dtype, offset);
    }
}

/* The last job is followed by itself. */
static void find_next_origin(const worker *w, const origin *at, origin *next)
{
    const skf__tile_schedule *s = w->schedule;
    memcpy(next->position, at->position, sizeof at->position);
    int32_t axis = s->args->rank - 1;
    for (; axis >= 0 && (next->position[axis] += job_length(s, axis)) >= s->args->shape[axis]; axis--)
        next->position[axis] = 0;
    for (int32_t i = 0; i < s->args->operand_count; i++)
        next->starts[i] = at->starts[i] + (axis < 0 ? 0 : w->moves[axis][i]);
}

static void list_fetches(worker *w, const origin *next)
{
    int64_t bytes = 0;
    w->fetch_count = 0;
    for (int32_t i = w->schedule->args->operand_count - 1; i >= 0; i--) {
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): each operand has been described */
        if (w->spans[i] > 0 && next->starts[i] != w->starts[i]) {
            w->fetches[w->fetch_count].next = next->starts[i];
            w->fetches[w->fetch_count++].end = next->starts[i] + w->spans[i];
            bytes += w->spans[i];
        }
    }
    w->share = bytes > 0 ? skf__ceil_div(bytes, skf__max(w->instructions, 1)) : 0;
}

static void run_job(worker *w)
{
    const skf__tile_schedule *s = w->schedule;
    const skf__program_args *args = s->args;
    const int32_t last = args->rank - 1;
    const int64_t rows = s->across < 0 ? 1 : skf__min(s->rows, args->shape[s->across] - w->position[s->across]);
    const int64_t start = w->position[last], length = skf__min(s->job_columns, args->shape[last] - start);
    void (*const run)(worker *, int32_t, int32_t, const tile *) = PICK(run_instructions, args->compute);
    for (int32_t sweep = 0; sweep < args->sweep_count; sweep++) {
        const int32_t first = s->sweeps[sweep].first_tile, end = s->sweeps[sweep].end;
        if (s->sweeps[sweep].first < first)
            run(w, s->sweeps[sweep].first, first, &(tile){.rows = 1, .columns = rows, .across = true});
        for (tile t = {.rows = rows}; first < end && t.column < length; t.column += s->columns, t.chunk++) {
            t.columns = skf__min(s->columns, length - t.column);
            w->position[last] = start + t.column;
            run(w, first, end, &t);
        }
    }
}

static void run_jobs(worker *w, int64_t first, int64_t end)
{
    origin *origins = w->origins;
    find_origin(w->schedule, first, &origins[first & 1]);
    for (int64_t job = first; job < end; job++) {
        origin *next = &origins[~job & 1];
        find_next_origin(w, &origins[job & 1], next);
        w->position = origins[job & 1].position;
        w->starts = origins[job & 1].starts;
        list_fetches(w, next);
        run_job(w);
    }
}

/* Threads take parts of the jobs as they become free. Each part has totals of its own, so no sum depends on who ran it.
 */
typedef struct {
    const skf__tile_schedule *schedule;
    int64_t parts, *next_part;
    char *workspace;
    double *totals; /* [parts][total_count] */
} team;

static void hand_over_totals(const worker *w, double *totals)
{
    const skf__tile_schedule *s = w->schedule;
    for (const skf__instruction *instruction = s->code; instruction < s->code + s->count; instruction++) {
        if (instruction->opcode != SKF__DO_ACCUMULATE)
            continue;
        const int64_t count = s->totals[instruction->step->code].count;
        memcpy(totals, w->room + instruction->home, (size_t)count * sizeof *totals);
        memset(w->room + instruction->home, 0, (size_t)count * sizeof *totals);
        totals += count;
    }
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const team *all = context;
    const skf__tile_schedule *s = all->schedule;
    const void *values[1 + SKF__MOST_INSTRUCTIONS];
    values[0] = NULL;
    worker w; /* too large to zero */
    w.schedule = s;
    w.room = all->workspace + begin * s->workspace_bytes;
    w.values = values + 1;
    describe_operands(&w);
    prepare_rooms(&w);
    /* With one part each, a thread keeps the share that may be in its cache. */
    for (int64_t part = all->next_part ? skf__take_job(all->next_part) : begin;
         part < (all->next_part ? all->parts : end); part = all->next_part ? skf__take_job(all->next_part) : part + 1) {
        run_jobs(&w, skf__part_start(s->jobs, 1, all->parts, part), skf__part_start(s->jobs, 1, all->parts, part + 1));
        hand_over_totals(&w, all->totals + part * s->total_count);
    }
}

/* Adds up the parts' totals, in their order, and stores them. `sums` is the first part's. */
static bool store_totals(skf__device *device, const team *all, const skf__step *step, double *sums)
{
    const skf__tile_schedule *s = all->schedule;
    const skf__totals *totals = &s->totals[step->code];
    const skf__program_operand *operand = &s->args->operands[step->code];
    for (int64_t part = 1; part < all->parts; part++)
        for (int64_t i = 0; i < totals->count; i++)
            sums[i] += sums[part * s->total_count + i];
    for (int64_t i = 0; (step->p != 1 || step->q != 0) && i < totals->count; i++)
        sums[i] = skf__reduced(sums[i], step->p, step->q);
    skf__map_args copy = {.compute = SKF_F64, .out = {operand->data, operand->dtype}, .in = {{sums, SKF_F64}}};
    for (int32_t axis = 0; axis < s->args->rank; axis++) {
        if (totals->strides[axis] == 0 && (copy.rank > 0 || axis < s->args->rank - 1))
            continue;
        copy.shape[copy.rank] = totals->strides[axis] ? s->args->shape[axis] : 1;
        copy.out.strides[copy.rank] = operand->strides[axis];
        copy.in[0].strides[copy.rank++] = totals->strides[axis];
    }
    return SKF__SIMD(map)(device, &copy);
}

bool SKF__SIMD(program)(skf__device *device, const skf__program_args *args)
{
    enum { STEPS_PER_THREAD = 1 << 17, ELEMENTS_PER_TOTAL = 4, PART_ELEMENTS = 1 << 16, PARTS_PER_WORKER = 24 };
    skf__tile_schedule schedule;
    skf__schedule_tiles(args, &schedule);
    int64_t elements = 1;
    for (int32_t axis = 0; axis < args->rank; axis++)
        elements *= args->shape[axis];
    int64_t workers = skf__min(schedule.jobs, elements / (STEPS_PER_THREAD / (args->step_count + 4)));
    if (schedule.total_count > 0) /* each worker has its own */
        workers = skf__min(workers, elements / (ELEMENTS_PER_TOTAL * schedule.total_count));
    workers = workers > 1 ? skf__min(workers, skf__cpu_threads()) : 1;
    const int64_t part_elements = skf__max(PART_ELEMENTS, 64 * schedule.total_count);
    const int64_t most_parts = skf__min(skf__min(elements / part_elements, schedule.jobs), PARTS_PER_WORKER * workers);
    const int64_t parts = workers > 1 && most_parts >= 4 * workers ? most_parts : workers;
    const size_t room_bytes = (size_t)(workers * schedule.workspace_bytes);
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, room_bytes + (size_t)(parts * schedule.total_count) * sizeof(double));
    if (!memory.data)
        return false;
    int64_t next_part = 0;
    double *sums = (double *)((char *)memory.data + room_bytes);
    const team all = {&schedule, parts, parts > workers ? &next_part : NULL, memory.data, sums};
    skf__parallel_for(workers, SKF__WHOLE_THREAD, run_workers, &all);
    for (const skf__instruction *instruction = schedule.code; instruction < schedule.code + schedule.count;
         instruction++) {
        if (instruction->opcode != SKF__DO_ACCUMULATE)
            continue;
        if (!store_totals(device, &all, instruction->step, sums))
            return false;
        sums += schedule.totals[instruction->step->code].count;
    }
    return true;
}
