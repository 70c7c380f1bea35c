/* A recipe is a call that has not run yet, holding the values that its inputs had. Those may be deferred too. */
#ifndef SKF_FUSION_RECIPE_H
#define SKF_FUSION_RECIPE_H

#include "core/op.h"
#include "device/kernels/reduce.h"

enum { SKF__RECIPE_INPUTS = 8 };

/* All but the first can be part of a program. */
typedef enum { SKF__RECIPE_KERNEL, SKF__RECIPE_FORMULA, SKF__RECIPE_REDUCTION, SKF__RECIPE_CAT } skf__recipe_kind;

typedef struct {
    skf__reducer reducer;
    uint32_t reduced, dropped; /* axes of the input; the result lacks the second set */
    double divisor;
    bool root;
} skf__reduction;

typedef struct {
    skf__recipe base;
    skf__recipe_kind kind;
    const char *name; /* of the op that asked for it; static */
    /* Its arrays and attrs are those below, and a norm's inputs are x and the coefficients. Formulas and cats have no
     * op. */
    skf__call call;
    skf__tensor *inputs[SKF__RECIPE_INPUTS]; /* NULL for a formula's constant, and for a cat's zeros */
    skf__spec spec;
    skf_dtype compute; /* SKF_F32 or SKF_F64; none for a formula of truths, which either will do for */
    int32_t formula;
    union {
        struct {
            double parameters[2], constants[3];
        };
        skf__reduction reduction;
        struct {
            int32_t cat_axis;
            int64_t cat_lengths[SKF__RECIPE_INPUTS];
        };
    };
    int16_t depth;       /* of the recipes below it */
    int16_t uses;        /* programs that have computed it without writing it */
    bool due;            /* see fusion/due.h */
    bool from_reduction; /* it is a reduction, or a formula of one that has as many elements */
    bool lined_up;       /* a formula whose inputs all lie in memory as its result will */
    /* What an activation after a norm leaves for the backward pass, once it has run and let go of its input: */
    skf__tensor *coefficients; /* of the norm that was its whole input */
    skf__tensor *bits;         /* ReLU's mask after a residual add */
    size_t bytes;
    max_align_t attrs[];
} skf__deferred;

/* The recipe behind any part of a deferred tensor, or NULL. */
static inline skf__deferred *skf__recipe_of(const skf__tensor *t)
{
    return t && skf__is_deferred(t) ? (skf__deferred *)t->storage->buffer->recipe : NULL;
}

/* The same for a tensor that is all of its buffer. A write that is still to be made is its own thread's affair. */
static inline skf__deferred *skf__whole_recipe(const skf__tensor *t)
{
    return t && skf__is_deferred(t) && !t->storage->buffer->writer && skf__is_whole(t) ? skf__recipe_of(t) : NULL;
}

static inline bool skf__runs_kernel_of(const skf__deferred *recipe, skf__fusion_class fusion)
{
    return recipe && recipe->kind == SKF__RECIPE_KERNEL && recipe->call.op->fusion == fusion;
}

/* The recipe of a tensor that is all of a buffer still to be computed by the kernel of an op of this class, or NULL. */
static inline skf__deferred *skf__pending(const skf__tensor *t, skf__fusion_class fusion)
{
    skf__deferred *recipe = skf__whole_recipe(t);
    return skf__runs_kernel_of(recipe, fusion) ? recipe : NULL;
}

/* Gives output 0 of the call a recipe that holds these inputs, and runs its op's kernel unless the caller changes its
 * kind. NULL after an error. */
skf__deferred *skf__attach_recipe(const skf__call *call, skf__tensor *const *inputs, int32_t count);

/* Whether a computed buffer's bytes could become another's, once nothing else needs them. */
bool skf__can_donate(const skf__buffer *buffer);
/* Hands the bytes of one buffer to a deferred one of that size, which is then computed. */
void skf__take_bytes(skf__buffer *buffer, skf__buffer *source);
/* Lets go of what a computed buffer's recipe held. */
void skf__retire_recipe(skf__buffer *buffer);
/* Both, for a new, dense tensor. */
void skf__fulfil(skf__buffer *buffer, skf__tensor *value);

#endif
