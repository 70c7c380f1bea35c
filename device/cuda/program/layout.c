/* Chooses a program's form and divides its domain into jobs. Nothing here calls CUDA. */
#include "device/cuda/program/layout.h"

#include "core/hash.h"
#include "core/shape.h"
#include "device/cuda/runtime/plans.h"

enum {
    THREADS_PER_PROCESSOR = 2048,
    PACKS_EACH = 4,  /* for a thread to sum, which pays for joining its team's sums */
    FEWEST_ROWS = 8, /* of a slice, which pay for writing its sums of columns */
    MOST_EACH = 512, /* rows or packs that a thread adds in one run, which bounds the error in f64 */
    WARP = 32,
};

/* The reductions in a program. */
typedef struct {
    bool of_rows;           /* a SKF__STEP_REDUCE */
    int32_t keep_columns;   /* accumulating steps with a result for each column */
    int32_t across_columns; /* the other accumulating steps */
    uint32_t accumulated;   /* a bit for each operand of those */
} census;

static census take_census(const skf__program_args *args)
{
    census found = {0};
    for (const skf__step *step = args->steps; step < args->steps + args->step_count; step++) {
        found.of_rows |= step->kind == SKF__STEP_REDUCE;
        if (step->kind != SKF__STEP_ACCUMULATE)
            continue;
        found.accumulated |= 1U << step->code;
        ++*(args->operands[step->code].strides[args->rank - 1] ? &found.keep_columns : &found.across_columns);
    }
    return found;
}

static uint8_t moving_axes(const int64_t *strides, int32_t rank)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < rank - 1; axis++)
        axes |= (uint32_t)(strides[axis] != 0) << axis;
    return (uint8_t)axes;
}

/* Sums of columns have no other way to stay small, so they decide. Otherwise the sum over the most axes does. */
static uint8_t walked_axes(const skf__program_args *args, const census *found)
{
    const uint32_t outer = (1U << (args->rank - 1)) - 1;
    uint32_t walked = found->keep_columns ? outer : 0;
    for (int32_t i = 0; i < args->operand_count; i++) {
        const int64_t *strides = args->operands[i].strides;
        const uint32_t summed = outer & ~(uint32_t)moving_axes(strides, args->rank);
        if (!(found->accumulated >> i & 1))
            continue;
        if (strides[args->rank - 1])
            walked &= summed;
        else if (!found->keep_columns && __builtin_popcount(summed) > __builtin_popcount(walked))
            walked = summed;
    }
    return (uint8_t)walked;
}

/* Sixteen bytes of the narrowest float, unless that many lanes would take too many registers. */
static uint8_t pack_width(const skf__program_args *args, const census *found)
{
    enum { MOST_WIDE_OPERANDS = 12, MOST_WIDE_SUMS = 2 };
    const int64_t length = args->shape[args->rank - 1];
    if (args->compute == SKF_F64)
        return length % 2 == 0 ? 2 : 1;
    bool low = false;
    for (int32_t i = 0; i < args->operand_count; i++)
        low |= skf__is_low(args->operands[i].dtype) && args->operands[i].strides[args->rank - 1] == 1;
    const bool roomy = args->operand_count <= MOST_WIDE_OPERANDS && found->keep_columns <= MOST_WIDE_SUMS;
    return low && roomy && length % 8 == 0 ? 8 : length % 4 == 0 ? 4 : 1;
}

static skf__access access_of(const skf__program_operand *operand, int32_t rank, int64_t width)
{
    const int64_t size = (int64_t)skf__dtype_size(operand->dtype), alignment = skf__min(size * width, 16);
    if (operand->strides[rank - 1] == 0)
        return SKF__ACCESS_REPEATED;
    bool packed = operand->strides[rank - 1] == 1 && (uintptr_t)operand->data % (uintptr_t)alignment == 0;
    for (int32_t axis = 0; axis < rank - 1; axis++)
        packed &= operand->strides[axis] * size % alignment == 0;
    return packed ? SKF__ACCESS_PACKED : SKF__ACCESS_STRIDED;
}

static int64_t power_of_two_for(int64_t count, int64_t limit)
{
    int64_t power = 1;
    while (power < limit && power < count)
        power *= 2;
    return power;
}

/* Enough parts of `count` to make `wanted`, if each can have `fewest`. */
static int64_t parts_of(int64_t count, int64_t wanted, int64_t fewest, int64_t most)
{
    return skf__max(skf__min(wanted, count / fewest), skf__ceil_div(count, most));
}

static void divide_domain(skf__program_layout *l, const census *found, int64_t threads)
{
    const skf__program_args *args = l->args;
    const int64_t packs = args->shape[args->rank - 1] / l->form.width;
    int64_t others = 1;
    l->rows = 1;
    for (int32_t axis = 0; axis < args->rank - 1; axis++)
        *(l->form.walked >> axis & 1 ? &l->rows : &others) *= args->shape[axis];

    /* Only a thread's first pack has its sums of columns in registers. */
    const bool plenty = others * l->rows * packs >= threads * PACKS_EACH;
    const int64_t each = plenty && !found->keep_columns ? PACKS_EACH : 1;
    const int64_t largest = found->keep_columns && !found->of_rows ? WARP : SKF__PROGRAM_BLOCK;
    l->team = l->form.has_teams ? power_of_two_for(skf__ceil_div(packs, each), largest) : 1;

    const int64_t teams = skf__ceil_div(threads, l->team * others), rounds = skf__ceil_div(packs, l->team);
    const bool one_round = !found->of_rows && (found->keep_columns || !l->form.has_teams); /* in each segment */
    l->slices = parts_of(l->rows, one_round ? skf__ceil_div(teams, rounds) : teams,
                         found->keep_columns ? FEWEST_ROWS : 1, MOST_EACH);
    const int64_t parts = found->of_rows ? 1 : parts_of(rounds, skf__ceil_div(teams, l->slices), PACKS_EACH, MOST_EACH);
    l->span = (one_round ? 1 : skf__ceil_div(rounds, parts)) * l->team * l->form.width;
    l->segments = skf__ceil_div(args->shape[args->rank - 1], l->span);
    l->jobs = others * l->slices * l->segments;
}

static skf__partial_sums arrange_sums(const skf__program_layout *l, const int64_t *kept, bool per_slice)
{
    const skf__program_args *args = l->args;
    const int32_t last = args->rank - 1;
    skf__partial_sums sums = {0};
    int64_t stride = 1;
    for (int32_t axis = last; axis >= 0; axis--) {
        sums.strides[axis] = kept[axis] ? stride : 0;
        stride *= kept[axis] ? args->shape[axis] : 1;
    }
    sums.results = stride;
    for (int32_t axis = last; axis >= 0; axis--) {
        if (kept[axis] || (per_slice && l->form.walked >> axis & 1))
            continue;
        sums.strides[axis] = stride;
        stride *= axis == last ? l->segments : args->shape[axis];
    }
    sums.slice_stride = stride;
    sums.terms = stride / sums.results * (per_slice ? l->slices : 1);
    return sums;
}

void skf__lay_out_program(const skf__program_args *args, int32_t processors, bool vectors, skf__program_layout *layout)
{
    const census found = take_census(args);
    skf__program_form *form = &layout->form;
    layout->args = args;
    *form = (skf__program_form){.rank = (uint8_t)args->rank,
                                .width = vectors ? pack_width(args, &found) : 1,
                                .walked = walked_axes(args, &found),
                                .has_teams = found.of_rows || found.across_columns};
    divide_domain(layout, &found, (int64_t)processors * THREADS_PER_PROCESSOR);

    int64_t largest = skf__max(skf__max(layout->jobs, layout->rows), layout->segments * layout->span);
    for (int32_t i = 0; i < args->operand_count; i++) {
        const skf__program_operand *operand = &args->operands[i];
        skf__partial_sums *sums = &layout->sums[i];
        const int64_t *strides = operand->strides;
        form->operands[i].access = (uint8_t)access_of(operand, args->rank, form->width);
        sums->terms = 0;
        if (found.accumulated >> i & 1) {
            form->operands[i].access = strides[args->rank - 1] ? SKF__ACCESS_PACKED : SKF__ACCESS_REPEATED;
            form->operands[i].per_slice = !(moving_axes(strides, args->rank) & form->walked);
            *sums = arrange_sums(layout, strides, form->operands[i].per_slice);
            strides = sums->strides;
        }
        form->operands[i].axes = moving_axes(strides, args->rank);
        int64_t reach = 0;
        for (int32_t axis = 0; axis < args->rank; axis++)
            reach += (args->shape[axis] - 1) * operand->strides[axis];
        largest = skf__max(largest, sums->terms ? sums->terms * sums->results : reach);
    }
    form->long_indices = largest > INT32_MAX;
}

/* A program of more words than a key has is folded into it, so two are then confused with a chance of 2^-64. */
static void add_word(skf__cache_key *key, int32_t *count, const uint8_t bytes[8])
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    int64_t *place = &key->word[1 + (*count)++ % (SKF__KEY_WORDS - 1)];
    *place = (int64_t)skf__mix((uint64_t)*place, word);
}

skf__cache_key skf__program_key(const skf__program_layout *layout)
{
    const skf__program_args *args = layout->args;
    const skf__program_form *form = &layout->form;
    skf__cache_key key = {{SKF__KEY_PROGRAM}};
    int32_t count = 0;
    add_word(&key, &count,
             (uint8_t[8]){form->rank, form->width, form->walked, form->long_indices, (uint8_t)args->compute,
                          (uint8_t)args->operand_count, (uint8_t)args->step_count, (uint8_t)args->sweep_count});
    for (int32_t i = 0; i < args->operand_count; i++)
        add_word(&key, &count,
                 (uint8_t[8]){(uint8_t)args->operands[i].dtype, form->operands[i].access, form->operands[i].axes,
                              form->operands[i].per_slice});
    for (const skf__step *s = args->steps; s < args->steps + args->step_count; s++)
        add_word(&key, &count,
                 (uint8_t[8]){s->kind, s->code, s->reducer, s->in[0], s->in[1], s->in[2], s->sweep, s->per_row});
    return key;
}

static int64_t bits_for(int64_t count)
{
    return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0;
}

/* The count, then the multiplier and the shift that divide 31 bits by it. */
static void put_divisor(skf__word *words, int64_t count)
{
    const uint64_t shift = (uint64_t)bits_for(count), by = (uint64_t)count;
    words[0].integer = count;
    words[1].integer =
        count > INT32_MAX ? 0 : (int64_t)(((((uint64_t)1 << shift) - by) << 32) / by + 1 + (shift << 32));
}

void skf__fill_words(const skf__program_layout *layout, skf__word words[SKF__MOST_WORDS])
{
    const skf__program_args *args = layout->args;
    words[SKF__WORD_TEAM_BITS].integer = bits_for(layout->team);
    words[SKF__WORD_JOBS].integer = layout->jobs;
    words[SKF__WORD_SPAN].integer = layout->span;
    words[SKF__WORD_ROWS].integer = layout->rows;
    words[SKF__WORD_TURNS].integer = skf__ceil_div(layout->rows, layout->slices);
    put_divisor(&words[SKF__WORD_SEGMENTS], layout->segments);
    put_divisor(&words[SKF__WORD_SLICES], layout->slices);
    for (int32_t axis = 0; axis < args->rank; axis++)
        put_divisor(&words[SKF__WORD_SHAPE + 2 * axis], args->shape[axis]);
    for (int32_t i = 0; i < args->operand_count; i++) {
        const skf__partial_sums *sums = layout->sums[i].terms ? &layout->sums[i] : NULL;
        skf__word *own = &words[skf__operand_word(args, i)];
        own[0].address = sums ? sums->data : args->operands[i].data;
        own[1].integer = sums ? sums->slice_stride : 0;
        memcpy(&own[2], sums ? sums->strides : args->operands[i].strides, (size_t)args->rank * sizeof *own);
    }
    for (int32_t i = 0; i < args->step_count; i++) {
        const skf__step *step = &args->steps[i];
        const bool wide = args->compute == SKF_F64 || step->kind == SKF__STEP_REDUCE;
        skf__word *own = &words[skf__step_word(args, i)];
        own[0] = wide ? (skf__word){.wide = step->p} : (skf__word){.narrow = (float)step->p};
        own[1] = wide ? (skf__word){.wide = step->q} : (skf__word){.narrow = (float)step->q};
    }
}
