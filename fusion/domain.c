/* Makes a built program ready for a kernel: few axes, in memory order, and each step in its sweep. */
#include "fusion/builder.h"

/* False if the axes of the rows stay apart. */
static bool merge_axes(skf__builder *b)
{
    skf__program_args *args = &b->args;
    int32_t axes[SKF_MAX_RANK], rank = 0; /* the innermost of those in each merged one */
    for (int32_t position = 0; position < b->shape.rank; position++) {
        const int32_t axis = b->order.axis[position];
        const int64_t length = b->shape.dim[axis];
        if (length == 1)
            continue;
        const bool in_row = b->row_axes >> axis & 1, after_row = rank > 0 && b->row_axes >> axes[rank - 1] & 1;
        bool merges = rank > 0 && in_row == after_row;
        for (int32_t i = 0; merges && i < args->operand_count; i++)
            merges = args->operands[i].strides[axes[rank - 1]] == args->operands[i].strides[axis] * length;
        if (!merges && after_row)
            return false;
        if (!merges)
            args->shape[rank++] = 1;
        args->shape[rank - 1] *= length;
        axes[rank - 1] = axis;
    }
    for (int32_t i = 0; i < args->operand_count; i++) {
        int64_t strides[SKF_MAX_RANK] = {0};
        for (int32_t axis = 0; axis < rank; axis++)
            strides[axis] = args->operands[i].strides[axes[axis]];
        memcpy(args->operands[i].strides, strides, sizeof strides);
    }
    args->rank = rank > 0 ? rank : 1;
    args->shape[0] = rank > 0 ? args->shape[0] : 1;
    return true;
}

static bool overwrites(const skf__program_args *args, const skf__step *step)
{
    return step->kind == SKF__STEP_STORE && args->operands[step->code].overwrites >= 0;
}

/* Also drops the formulas that nothing reads. Nothing reads a store either, so the steps between keep their order, and
 * only their numbers change. */
static void postpone_overwrites(skf__program_args *args)
{
    bool is_read[SKF__PROGRAM_STEPS] = {false};
    for (int32_t i = 0; i < args->step_count; i++)
        for (int32_t k = 0; k < skf__step_inputs(&args->steps[i]); k++)
            is_read[args->steps[i].in[k]] = true;
    skf__step postponed[SKF__PROGRAM_OPERANDS];
    uint8_t renumbered[SKF__PROGRAM_STEPS];
    int32_t kept = 0, count = 0;
    for (int32_t i = 0; i < args->step_count; i++) {
        skf__step step = args->steps[i];
        for (int32_t k = 0; k < skf__step_inputs(&step); k++)
            step.in[k] = renumbered[step.in[k]];
        renumbered[i] = (uint8_t)kept;
        if (step.kind != SKF__STEP_FORMULA || is_read[i])
            *(overwrites(args, &step) ? &postponed[count++] : &args->steps[kept++]) = step;
    }
    for (int32_t i = 0; i < count; i++) {
        int32_t *load = &args->operands[postponed[i].code].overwrites;
        *load = renumbered[*load];
        args->steps[kept] = postponed[i];
        args->steps[kept++].sweep = (uint8_t)(args->sweep_count - 1);
    }
    args->step_count = kept;
}

static bool is_per_row(const skf__program_args *args, const skf__step *step)
{
    if (step->kind == SKF__STEP_LOAD || step->kind == SKF__STEP_STORE)
        return args->operands[step->code].strides[args->rank - 1] == 0;
    bool per_row = step->kind != SKF__STEP_ACCUMULATE;
    for (int32_t k = 0; k < skf__step_inputs(step); k++)
        per_row &= args->steps[step->in[k]].per_row;
    return per_row || step->kind == SKF__STEP_REDUCE;
}

/* A formula runs in the first sweep that reads it, so that few values have to be held from one sweep to the next. */
static void delay_formulas(skf__program_args *args)
{
    uint8_t needed[SKF__PROGRAM_STEPS];
    memset(needed, UINT8_MAX, sizeof needed);
    for (int32_t i = args->step_count - 1; i >= 0; i--) {
        skf__step *step = &args->steps[i];
        if (step->kind < SKF__STEP_REDUCE && !step->per_row && needed[i] != UINT8_MAX)
            step->sweep = needed[i];
        for (int32_t k = 0; k < skf__step_inputs(step); k++)
            needed[step->in[k]] = (uint8_t)skf__min(needed[step->in[k]], step->sweep);
    }
}

bool skf__finish_program(skf__builder *b)
{
    skf__program_args *args = &b->args;
    if (!merge_axes(b)) {
        b->no_rows = b->changed = true;
        return false;
    }
    args->compute = b->compute;
    args->sweep_count = 1;
    for (int32_t i = 0; i < args->step_count; i++) {
        args->steps[i].per_row = is_per_row(args, &args->steps[i]);
        args->sweep_count = (int32_t)skf__max(args->sweep_count, args->steps[i].sweep + 1);
    }
    postpone_overwrites(args);
    delay_formulas(args);
    return true;
}
