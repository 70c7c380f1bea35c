/* Saving and reading the memory of L-BFGS, whose pairs vary in number. */
#include "train/checkpoint/lbfgs.h"

#include "core/memory.h"

#include <stdio.h>

enum { PAIRS, LENGTH, SCALE, TRAINED, NUMBERS };

static skf__part pair_name(size_t index)
{
    skf__part name;
    snprintf(name.text, sizeof name.text, "%zu", index);
    return name;
}

bool skf__list_lbfgs(const skf__lbfgs_memory *memory, const char *part,
                     bool (*add)(void *file, char *name, skf__tensor *t), void *file)
{
    if (!memory->move)
        return true;
    const double numbers[NUMBERS] = {(double)memory->count, (double)memory->move->numel, memory->scale,
                                     memory->trained};
    SKF__OWNED skf__tensor *summary = skf__doubles(numbers, NUMBERS, skf__cpu());
    SKF__OWNED skf__tensor *curvatures =
        skf__empty(&SKF_DIMS((int64_t)memory->count), SKF_F64, skf__cpu(), skf__row_major());
    for (size_t i = 0; curvatures && i < memory->count; i++) {
        ((double *)skf__access(curvatures))[i] = memory->pairs[i].curvature;
        if (!add(file, skf__state_name(part, "moves", pair_name(i).text), memory->pairs[i].move) ||
            !add(file, skf__state_name(part, "changes", pair_name(i).text), memory->pairs[i].change))
            return false;
    }
    return add(file, skf__state_name(part, "memory", NULL), summary) &&
           add(file, skf__state_name(part, "curvatures", NULL), curvatures) &&
           add(file, skf__state_name(part, "last_move", NULL), memory->move) &&
           add(file, skf__state_name(part, "last_gradient", NULL), memory->gradient);
}

static bool read_vector(const skf__loading *loading, skf__state_key at, double length, skf__tensor **vector)
{
    *vector = skf__read_state(loading, at, &SKF_DIMS((int64_t)length), true);
    return *vector && ((*vector)->dtype == SKF_F32 || (*vector)->dtype == SKF_F64 || skf__state_damaged(loading, at));
}

static bool read_pairs(const skf__loading *loading, const char *part, const double *numbers, skf__lbfgs_memory *memory)
{
    const skf__state_key at = {part, "curvatures", NULL};
    const size_t count = (size_t)numbers[PAIRS];
    SKF__OWNED skf__tensor *curvatures = NULL;
    if (!read_vector(loading, at, numbers[PAIRS], &curvatures) || !SKF__RESERVE(memory->pairs, memory->capacity, count))
        return false;
    if (curvatures->dtype != SKF_F64 || !skf__within(skf__access(curvatures), curvatures->numel, DBL_MIN, DBL_MAX))
        return skf__state_damaged(loading, at);
    for (size_t i = 0; i < count; i++) {
        skf__lbfgs_pair *pair = &memory->pairs[memory->count++];
        *pair = (skf__lbfgs_pair){.curvature = ((const double *)skf__access(curvatures))[i]};
        const skf__part name = pair_name(i);
        if (!read_vector(loading, (skf__state_key){part, "moves", name.text}, numbers[LENGTH], &pair->move) ||
            !read_vector(loading, (skf__state_key){part, "changes", name.text}, numbers[LENGTH], &pair->change))
            return false;
    }
    return true;
}

bool skf__read_lbfgs(const skf__loading *loading, const char *part, skf__lbfgs_memory *memory)
{
    const skf__state_key at = {part, "memory", NULL};
    SKF__OWNED skf__tensor *summary = skf__read_state(loading, at, &SKF_DIMS(NUMBERS), false);
    if (!summary)
        return skf_error() == SKF_OK;
    const double *numbers = skf__access(summary);
    if (summary->dtype != SKF_F64 || !skf__within(numbers, NUMBERS, 0, DBL_MAX) ||
        numbers[PAIRS] > SKF__LONGEST_HISTORY || numbers[LENGTH] > 0x1p53)
        return skf__state_damaged(loading, at);
    memory->scale = numbers[SCALE];
    memory->trained = numbers[TRAINED];
    return read_vector(loading, (skf__state_key){part, "last_move", NULL}, numbers[LENGTH], &memory->move) &&
           read_vector(loading, (skf__state_key){part, "last_gradient", NULL}, numbers[LENGTH], &memory->gradient) &&
           read_pairs(loading, part, numbers, memory);
}
