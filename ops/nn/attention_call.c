/* skf_attention(): its options, its cache, and the plain form that GPUs and exported graphs are given. */
#include "ops/dispatch/dispatch.h"
#include "ops/nn/attention.h"

#include <inttypes.h>
#include <math.h>

#define WHO "attention"

static bool check_options(const skf_attention_options *o)
{
    const int64_t longest = INT64_C(1) << 48;
    if (!(o->dropout >= 0 && o->dropout <= 1) || !isfinite(o->scale))
        return skf__fail(SKF_EINVAL, WHO, "dropout is %g and scale is %g, but they must be in 0..1 and finite",
                         o->dropout, o->scale);
    if (o->offset < 0 || o->window < 0 || o->offset > longest || o->window > longest)
        return skf__fail(SKF_EINVAL, WHO,
                         "offset is %" PRId64 " and window is %" PRId64 ", but both must be in 0..2^48", o->offset,
                         o->window);
    return o->causal || (o->offset == 0 && o->window == 0) ||
           skf__fail(SKF_EINVAL, WHO, "offset and window need .causal = true");
}

static bool check_cache(const skf__tensor *cache, const skf__tensor *fresh, const char *name)
{
    const int32_t rank = fresh->shape.rank;
    bool fits = rank >= 2 && cache->shape.rank == rank + 1 && cache->shape.dim[0] == 2;
    for (int32_t axis = 0; fits && axis < rank; axis++) {
        const int64_t room = cache->shape.dim[axis + 1];
        fits = axis == rank - 2 ? room >= fresh->shape.dim[axis] : room == fresh->shape.dim[axis];
    }
    if (!fits)
        return skf__fail(SKF_ESHAPE, WHO, "%s is %s, but the cache is %s; it must hold two of those, or longer ones",
                         name, SKF__DIMS_TEXT(&fresh->shape), SKF__DIMS_TEXT(&cache->shape));
    return !(fresh->requires_grad && skf__mode(SKF__MODE_GRAD)) ||
           skf__fail(SKF_EGRAD, WHO, "%s requires grad, which a cache would lose; call skf_set_grad(false)", name);
}

/* Writes the new keys and values to the end of the cache, and puts all of its own in their place. */
static bool join_cache(skf_tensor cache, skf_tensor both[2], int64_t *earlier)
{
    const skf__tensor *t = skf__resolve(cache, WHO), *k = skf__resolve(both[0], WHO), *v = skf__resolve(both[1], WHO);
    if (!t || !k || !v || !check_cache(t, k, "k") || !check_cache(t, v, "v"))
        return false;
    const int64_t fresh = skf_size(both[0], -2);
    if (skf_size(both[1], -2) != fresh)
        return skf__fail(SKF_ESHAPE, WHO, "k is %s and v is %s, but they must have one length",
                         SKF__DIMS_TEXT(&k->shape), SKF__DIMS_TEXT(&v->shape));
    *earlier = skf_size(cache, -2) - fresh;
    for (int32_t i = 0; i < 2; i++) {
        const skf_tensor all = skf_select(cache, 0, i);
        if (skf_copy_(skf_narrow(all, -2, *earlier, fresh), both[i]) != SKF_OK)
            return false;
        both[i] = all;
    }
    return true;
}

/* Drops the limits that hide no key. */
static void simplify(skf__attention_attrs *attrs, int64_t queries, int64_t keys)
{
    if (attrs->window >= queries + attrs->offset)
        attrs->window = 0;
    if (attrs->offset > 0 && attrs->offset >= keys - 1 && attrs->window == 0)
        *attrs = (skf__attention_attrs){attrs->scale, attrs->dropout, attrs->draw, .causal = false};
}

/* An offset or a window becomes a mask, and a group becomes an axis along which k and v broadcast. */
static skf_tensor attend_plainly(skf_tensor q, skf_tensor k, skf_tensor v, skf_tensor mask, int64_t group,
                                 skf__attention_attrs attrs)
{
    if (attrs.offset > 0 || attrs.window > 0) {
        const skf_tensor visible = skf__causal_mask(q, k, &attrs);
        const bool autocasts = skf__mode(SKF__MODE_AUTOCAST);
        skf__set_mode(SKF__MODE_AUTOCAST, false); /* which would round an added mask */
        mask = skf_is_none(mask)                ? visible
               : skf_dtype_of(mask) == SKF_BOOL ? skf_logical_and(mask, visible)
                                                : skf_where(visible, mask, skf_scalar(-INFINITY));
        skf__set_mode(SKF__MODE_AUTOCAST, autocasts);
        attrs.offset = attrs.window = 0;
        attrs.causal = false;
    }
    if (group == 1)
        return skf__attend(q, k, v, mask, attrs);
    if (!skf_is_none(mask) && skf_shape(mask).rank > 2)
        mask = skf__split_heads(mask, skf_size(mask, -3) == 1 ? 1 : group);
    const skf_tensor grouped = skf__split_heads(q, group), keys = skf_unsqueeze(k, -3), values = skf_unsqueeze(v, -3);
    return skf_flatten(skf__attend(grouped, keys, values, mask, attrs), -4, -3);
}

static skf_tensor attend(skf_tensor q, skf_tensor k, skf_tensor v, const skf_attention_options *options)
{
    skf_tensor both[2] = {k, v};
    int64_t earlier = 0;
    if (!skf_is_none(options->cache) && !join_cache(options->cache, both, &earlier))
        return SKF__POISON;
    const skf__tensor *inputs[4] = {skf__resolve(q, WHO), skf__resolve(both[0], WHO), skf__resolve(both[1], WHO)};
    if (!inputs[0] || !inputs[1] || !inputs[2] ||
        (!skf_is_none(options->mask) && !(inputs[3] = skf__resolve(options->mask, WHO))) ||
        !skf__check_attention(inputs))
        return SKF__POISON;
    skf__attention_attrs attrs = {.scale = skf__or_default(options->scale, 1 / sqrt((double)skf_size(q, -1))),
                                  .dropout = skf__or_default(options->dropout, 0),
                                  .causal = options->causal,
                                  .offset = options->causal ? options->offset + earlier : 0,
                                  .window = options->window};
    if (attrs.dropout > 0)
        attrs.draw = skf__next_draw();
    if (!skf__mode(SKF__MODE_TRACE)) /* whose graph may be run at other lengths */
        simplify(&attrs, skf_size(q, -2), skf_size(both[0], -2));
    if (inputs[0]->device->is_host && !skf__mode(SKF__MODE_TRACE))
        return skf__attend(q, both[0], both[1], options->mask, attrs);
    const int64_t group = skf__head_group(&inputs[0]->shape, &inputs[1]->shape, &inputs[2]->shape);
    return attend_plainly(q, both[0], both[1], options->mask, group, attrs);
}

skf_tensor skf_attention_with(skf_tensor q, skf_tensor k, skf_tensor v, const skf_attention_options *options)
{
    SKF__BLAME(WHO);
    options = SKF__READ_OPTIONS(options, WHO);
    if (!options || !check_options(options))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, attend(q, k, v, options));
}
