/* The one matcher that picks tuned kernels over programs. Such a kernel computes its input as it reads.
 *
 *   forward    activation(norm(a) + norm(b)), with any part left out, written once or read by a pool
 *              a + b, read by a layer norm
 *              activation(conv or linear)
 *   backward   activation_backward(g + h, or a pool's gradient), with any part left out, read by a norm's backward
 */
#ifndef SKF_FUSION_PATTERNS_H
#define SKF_FUSION_PATTERNS_H

#include "device/kernels/pool.h"
#include "fusion/recipe.h"

/* A channel norm's data, from its input [N, C, ...] and its coefficients. */
static inline skf__grid skf__grid_of(const skf__tensor *x, const skf__tensor *coefficients)
{
    const int64_t samples = coefficients->shape.dim[0], channels = x->shape.dim[1];
    return (skf__grid){x->dtype, samples, x->numel / (samples * channels), channels};
}

/* For a formula whose inputs are lined up with `out`: sets a bit of `spared` for each deferred input that a pattern can
 * take, and computes those that would keep it from matching. */
bool skf__prepare_pattern(int32_t formula, bool has_parameters, skf__tensor *const *inputs, const skf__tensor *out,
                          uint32_t *spared);

/* Whether a recipe is the first forward pattern, with a norm; and whether it is the last. */
bool skf__has_tuned_kernel(const skf__deferred *recipe);
bool skf__has_epilogue(const skf__deferred *recipe);
/* Computes a buffer whose recipe is either. */
bool skf__run_pattern(skf__buffer *buffer);
/* Runs a recipe's op on computed inputs, under the modes of its call. For a product, see skf__call.epilogue. */
bool skf__run_recipe_kernel(const skf__deferred *recipe, skf__tensor *out, int32_t epilogue, skf__tensor *plain);

/* Whether a deferred tensor is the first forward pattern, and if so its parts. */
bool skf__match_normed(const skf__tensor *t, skf__normed *value);

/* The recipe of a deferred sum of two computed tensors that have its layout, or NULL. */
const skf__deferred *skf__match_sum(const skf__tensor *t);
/* The computed f16 or bf16 tensor, in t's layout, of which t is a deferred cast, or else t. Borrowed. */
skf__tensor *skf__before_widening(skf__tensor *t);

typedef struct {
    skf__norm_gradient gradient;
    skf__pool_backward_args pool;
    skf__tensor *stored; /* owned: where the kernel writes the gradient, if others are likely to need it */
    skf__tensor *spent;  /* borrowed: what the kernel reads its gradient from, if nothing will read that again */
} skf__gradient_match;

/* Describes the gradient of a norm's output to its backward kernel, computing whatever fits no pattern. `last_use`
 * says that nothing else can reach `grad`. */
bool skf__match_gradient(skf__tensor *grad, bool last_use, const skf__grid *grid, const skf__tensor *coefficients,
                         skf__gradient_match *match);
/* Ends the match, after a kernel that succeeded or not. Returns `ran`. */
bool skf__finish_gradient(const skf__tensor *grad, skf__gradient_match *match, bool ran);

/* Exchanges the memory of two computed buffers of one size, which no recorded step knows. */
void skf__swap_bytes(skf__buffer *a, skf__buffer *b);

/* The attrs of an op of class SKF__FUSE_POOL_BACKWARD start with a skf__pooling; its inputs are grad and taps. */

#endif
