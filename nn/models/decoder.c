/* Causal language models: a body and a head, which the loss and the cached step run apart. */
#include "core/thread.h"
#include "nn/kv_cache.h"
#include "nn/layers/weight.h"
#include "nn/models/transformer.h"

#include <inttypes.h>

static skf_module *head_of(const skf_module *m)
{
    return m->children[((const skf__decoder *)m->state)->head];
}

/* Whether the head's weight can stand for it. A wrapper or a hook has to see it run. */
static bool is_plain(const skf_module *head)
{
    return skf__is_embedding(head) || (skf__is_linear(head) && head->hook_count == 0);
}

static skf_tensor logits_of(skf_module *m, skf_tensor hidden)
{
    return skf__is_embedding(head_of(m)) ? skf_nn_head(head_of(m), hidden) : skf_forward(head_of(m), hidden);
}

void skf__decoder_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = logits_of(self, ((const skf__decoder *)self->state)->body(self, inputs));
}

const skf__decoder *skf__decoder_of(const skf_module *m, const char *who)
{
    return skf__check_layer(m, skf__decoder_forward, who, "a causal model from skf_nn_pretrained or skf_nn_gpt2")
               ? m->state
               : NULL;
}

static skf_tensor run_first_child(skf_module *self, const skf_tensor *inputs)
{
    return skf__forward_child(self, 0, inputs, SKF__DECODER_INPUTS);
}

skf_module *skf__decoder_with_head(const char *kind, skf__decoder sizes, const char *name, skf_module *body,
                                   skf_module *head, const char *tied)
{
    sizes.body = run_first_child;
    sizes.head = 1;
    skf_module *m = skf__layer_of_many(kind, skf__decoder_forward, SKF__DECODER_INPUTS, 1, &sizes, sizeof sizes);
    skf_module_add(m, name, body);
    skf_module_add(m, "lm_head", head);
    if (m && tied && !m->incomplete)
        m->incomplete = skf__is_poison(skf_module_tie(m, "lm_head.weight", tied));
    return skf__finish(m);
}

bool skf__locate_tokens(const skf_tensor *inputs, int64_t context, skf_tensor *positions, skf_tensor *mask,
                        const char *who)
{
    const skf__tensor *ids = skf__resolve(inputs[SKF__STREAM], who);
    if (!ids)
        return false;
    const bool masks = !skf_is_none(inputs[SKF__MASK]), caches = !skf_is_none(inputs[SKF__CACHE]);
    if (ids->shape.rank == 0 || ((masks || caches) && ids->shape.rank != 2))
        return skf__fail(SKF_ESHAPE, who, "token ids are %s, but must be [N, T]", SKF__DIMS_TEXT(&ids->shape));
    const int64_t count = ids->shape.dim[ids->shape.rank - 1];
    const int64_t length = caches ? skf_size(inputs[SKF__CACHE], -2) : count;
    if (length < count)
        return skf__fail(SKF_ESHAPE, who, "the cache has no room for %" PRId64 " tokens; extend it first", count);
    /* Padding takes no position, so with a mask and a cache it is the embedding that finds one too many. */
    if (context > 0 && (masks && caches ? count : length) > context)
        return skf__fail(SKF_ESHAPE, who,
                         "token ids are %s, which makes %" PRId64
                         " positions, but there are at most the context, %" PRId64,
                         SKF__DIMS_TEXT(&ids->shape), length, context);
    *mask = skf__key_mask(inputs[SKF__MASK], ids->shape.dim[0], length, who);
    if (masks) {
        const skf_tensor seen = skf_cumsum(skf_to(skf_flatten(*mask, 1, 3), .dtype = SKF_I64), 1);
        *positions = skf_maximum(skf_sub(skf_narrow(seen, 1, length - count, count), skf_scalar(1)), skf_scalar(0));
    } else {
        *positions =
            skf_arange((double)(length - count), (double)length, 1, .dtype = SKF_I64, .device = ids->device->name);
    }
    return !skf__is_poison(*positions);
}

const skf__tensor *skf__final_parameter(const skf_module *m, const skf_module *head)
{
    for (size_t i = m->child_count; i-- > 0;) {
        const skf__tensor *found = m->children[i] == head ? NULL : skf__final_parameter(m->children[i], head);
        if (found)
            return found;
    }
    for (size_t i = m->member_count; i-- > 0;)
        if (!m->members[i].is_buffer)
            return m->members[i].tensor;
    return NULL;
}

/* Each position's next id, and SKF_IGNORE where it has none. */
static skf_tensor following_ids(skf_tensor ids, skf_tensor mask)
{
    const skf_dims before = SKF_DIMS(-1), after = SKF_DIMS(1);
    ids = skf_to(ids, .dtype = SKF_I64);
    if (skf_is_none(mask))
        return skf_pad(ids, before, after, .value = SKF_IGNORE);
    const skf_tensor real = skf_to(mask, .dtype = SKF_BOOL), ignored = skf_scalar(SKF_IGNORE);
    return skf_where(real, skf_pad(skf_where(real, ids, ignored), before, after, .value = SKF_IGNORE), ignored);
}

skf_tensor skf_lm_loss_with(skf_module *model, skf_tensor ids, skf_tensor targets, const skf_lm_loss_options *options)
{
    const char *who = "lm_loss";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    const skf__decoder *decoder = options ? skf__decoder_of(model, who) : NULL;
    if (!decoder)
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    const skf_tensor hidden = decoder->body(model, (const skf_tensor[]){ids, options->mask, SKF_NONE});
    if (skf_is_none(targets))
        targets = following_ids(ids, options->mask);
    const skf_loss_options *loss =
        SKF__OPTIONS(skf_loss_options, .reduction = options->reduction, .label_smoothing = options->label_smoothing);
    if (is_plain(head_of(model)))
        return skf__scope_return(scope, skf_nn_head_loss_with(head_of(model), hidden, targets, loss));
    skf_tensor logits = logits_of(model, hidden);
    for (int32_t axis = skf_shape(logits).rank - 1; axis > 1; axis--) /* classes go on axis 1 */
        logits = skf_transpose(logits, axis - 1, axis);
    return skf__scope_return(scope, skf_cross_entropy_with(logits, targets, loss));
}

/* [N, width], from [N, T, width]. */
static skf_tensor at_last_token(skf_tensor hidden, skf_tensor mask)
{
    if (skf_is_none(mask))
        return skf_select(hidden, 1, -1);
    const skf_tensor last = skf_argmax(skf_cumsum(skf_to(skf_to(mask, .dtype = SKF_BOOL), .dtype = SKF_I64), 1), 1);
    const skf_tensor index = skf_expand(skf_reshape(last, SKF_DIMS(-1, 1, 1)), SKF_DIMS(-1, 1, skf_size(hidden, -1)));
    return skf_select(skf_gather(hidden, 1, index), 1, 0);
}

skf_tensor skf_lm_next_with(skf_module *model, skf_kv_cache *cache, skf_tensor ids, const skf_lm_next_options *options)
{
    const char *who = "lm_next";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    const skf__decoder *d = options && skf__given(cache, who, "the cache") ? skf__decoder_of(model, who) : NULL;
    const skf__tensor *tokens = d ? skf__resolve(ids, who) : NULL;
    if (!tokens || skf_error() != SKF_OK)
        return SKF__POISON;
    if (tokens->shape.rank != 2 || tokens->numel == 0) {
        skf__raise(SKF_ESHAPE, who, "token ids are %s, but must be [N, T] and not empty",
                   SKF__DIMS_TEXT(&tokens->shape));
        return SKF__POISON;
    }
    const skf__tensor *like = skf__final_parameter(model, head_of(model));
    skf_dtype dtype = like ? like->dtype : SKF_F32;
    if (skf__mode(SKF__MODE_AUTOCAST) && dtype != SKF_F64)
        dtype = skf__self()->modes.amp_dtype;
    const int64_t before = skf_kv_cache_length(cache);
    const skf_scope scope = skf_scope_begin();
    skf_set_grad(false);
    const skf_dims keys = SKF_DIMS(d->layers, tokens->shape.dim[0], d->key_heads, tokens->shape.dim[1], d->head_width);
    const skf_tensor entries = skf_kv_cache_extend(cache, keys, .mask = options->mask, .dtype = dtype,
                                                   .device = (like ? like : tokens)->device->name);
    const skf_tensor hidden = d->body(model, (const skf_tensor[]){ids, skf_kv_cache_mask(cache), entries});
    const skf_tensor logits = skf__scope_return(scope, logits_of(model, at_last_token(hidden, options->mask)));
    if (skf_error() == SKF_OK)
        return logits;
    skf__kv_cache_rewind(cache, before);
    return SKF__POISON;
}
