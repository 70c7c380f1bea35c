/* Builds one program from recipes: it follows deferred inputs back to computed ones, and picks what to write. */
#ifndef SKF_FUSION_BUILDER_H
#define SKF_FUSION_BUILDER_H

#include "device/kernels/program.h"
#include "fusion/recipe.h"

enum { SKF__MOST_VALUES = 96, SKF__MOST_PIECES = 8 };

/* Where in a buffer, in elements, each point of the domain lies. Axes of length 1 have no stride. */
typedef struct {
    int64_t offset, strides[SKF_MAX_RANK];
} skf__indexing;

/* One access to one buffer. Values are listed after those that they are made of. */
typedef struct {
    skf__buffer *buffer;
    skf__deferred *recipe; /* NULL if the buffer is computed, and so loaded */
    skf__indexing access;
    int32_t exact;    /* its step, before any rounding to its dtype */
    int16_t parts[3]; /* the values that it is made of, or -1 */
    int16_t first;    /* the first value of the same buffer */
    bool is_parameter;
    /* Of a buffer's first value: */
    bool written;
    skf__buffer *donor; /* an input that nothing needs afterwards, whose bytes become this output's */
    skf__tensor *fresh; /* or else new bytes */
} skf__value;

/* What an attempt has added so far, which a failed addition goes back to. */
typedef struct {
    int32_t values, steps, operands;
    uint32_t row_axes;
} skf__builder_mark;

typedef struct {
    /* Set by the caller, and changed by an attempt that asks for another: */
    skf_dims shape; /* the domain; a cat cuts it down to the length of its parts */
    skf__order order;
    skf_dtype compute;
    uint32_t whole_axes; /* that must not be cut */
    bool no_rows;        /* reductions stay outside, since the axes of their rows do not merge */
    /* Why an attempt has failed: */
    skf__buffer *blocker; /* this has to be computed first */
    bool changed;         /* or the fields above have changed */
    bool full;            /* the blocker is only for lack of room */
    bool shared;          /* the latest addition has used a value that was there */
    uint32_t row_axes;    /* the axes that reductions inside the program run over */
    int32_t value_count;
    skf__value values[SKF__MOST_VALUES];
    struct {
        int32_t value;
        bool is_output;
        int64_t offset;
    } operands[SKF__PROGRAM_OPERANDS]; /* beside args.operands, whose strides are by the domain's axes at first */
    skf__program_args args;
} skf__builder;

static inline skf__builder_mark skf__builder_here(const skf__builder *b)
{
    return (skf__builder_mark){b->value_count, b->args.step_count, b->args.operand_count, b->row_axes};
}

static inline void skf__builder_rewind(skf__builder *b, skf__builder_mark mark)
{
    b->value_count = mark.values;
    b->args.step_count = mark.steps;
    b->args.operand_count = mark.operands;
    b->row_axes = mark.row_axes;
    b->blocker = NULL;
    b->changed = b->shared = false;
}

/* The shape that a recipe's work runs over. */
static inline const skf_dims *skf__domain_of(const skf__deferred *recipe)
{
    return recipe->kind == SKF__RECIPE_REDUCTION ? &recipe->inputs[0]->shape : &recipe->spec.shape;
}

/* Makes the program write all of a deferred buffer, whose domain is the program's or a few of those side by side. False
 * if it cannot, perhaps with a blocker or a change. */
bool skf__add_output(skf__builder *b, skf__buffer *buffer);
/* The same for the part of a cat that starts here along its axis, and has the domain's shape. */
bool skf__add_part(skf__builder *b, skf__buffer *buffer, int64_t start);
/* Adds the store of a value that is in the program. False if there is no room. */
bool skf__store_value(skf__builder *b, int32_t value);

/* Also writes the values inside the program that are better kept than computed again. */
bool skf__keep_values(skf__builder *b);
/* Lets outputs take over the memory of inputs that nothing needs afterwards. */
void skf__find_donors(skf__builder *b);

/* Orders and merges the domain's axes, and gives each step its sweep. False, with a change, if the rows do not merge.
 */
bool skf__finish_program(skf__builder *b);

#endif
