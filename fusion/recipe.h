/* A recipe is a call that has not run yet, holding the values that its inputs had. An input may be deferred too, but
 * only within a pattern, so recipes are at most three deep. */
#ifndef SKF_FUSION_RECIPE_H
#define SKF_FUSION_RECIPE_H

#include "core/op.h"

enum { SKF__RECIPE_INPUTS = 3 };

typedef struct {
    skf__recipe base;
    skf__call call; /* its arrays and attrs are those below; a norm's inputs are x and the coefficients */
    skf__tensor *inputs[SKF__RECIPE_INPUTS];
    skf__spec spec;
    /* What an activation after a norm leaves for the backward pass, once it has run and let go of its input: */
    skf__tensor *coefficients; /* of the norm that was its whole input */
    skf__tensor *bits;         /* ReLU's mask after a residual add */
    size_t bytes;
    max_align_t attrs[];
} skf__deferred;

/* The recipe of a tensor that is all of a buffer still to be computed by an op of this class, or NULL. */
static inline skf__deferred *skf__pending(const skf__tensor *t, skf__fusion_class fusion)
{
    skf__deferred *recipe = t && skf__is_deferred(t) ? (skf__deferred *)t->storage->buffer->recipe : NULL;
    return recipe && recipe->call.op->fusion == fusion && skf__is_whole(t) ? recipe : NULL;
}

static inline double skf__activation_parameter(const skf__call *call)
{
    return call->op->attrs_size ? *(const double *)call->attrs : 0;
}

/* Gives output 0 of the call a recipe with these inputs. */
bool skf__attach_recipe(const skf__call *call, skf__tensor *const *inputs, int32_t count);
/* Hands the bytes of a new, dense tensor to a deferred buffer of that size, which is then computed. */
void skf__fulfil(skf__buffer *buffer, skf__tensor *value);

#endif
