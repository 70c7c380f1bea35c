/* Choosing the next token from its logits. */
#include "nn/models/sample.h"

#include "core/thread.h"
#include "nn/layers/build.h"

#include <inttypes.h>
#include <math.h>

#define LAST_AXIS .axes = SKF_DIMS(1), .keepdim = true

bool skf__check_sampling(const skf_sample_tokens_options *options, const char *who)
{
    if (!(options->temperature >= 0 && isfinite(options->temperature)))
        return skf__fail(SKF_EINVAL, who, "temperature is %g, but must be finite and not negative",
                         options->temperature);
    if (options->top_k < 0)
        return skf__fail(SKF_EINVAL, who, "top_k is %" PRId64 ", but must not be negative", options->top_k);
    return skf__check_probability(options->top_p, who, "top_p");
}

/* Sorts and keeps the `count` largest weights. `*tokens`, which is none while it would count 0, 1, ..., follows. */
static skf_tensor keep_largest(skf_tensor weights, int64_t count, skf_tensor *tokens)
{
    skf_tensor places;
    weights = skf_topk(weights, count, 1, .indices = &places);
    *tokens = skf_is_none(*tokens) ? places : skf_gather(*tokens, 1, places);
    return weights;
}

static skf_tensor keep_nucleus(skf_tensor p, double top_p, skf_tensor *tokens)
{
    /* The tokens below this floor together have less than 1 - top_p, so only the few above it need sorting. */
    const skf_tensor matters = skf_ge(p, skf_scalar((1 - top_p) / (double)skf_size(p, 1)));
    const double count = skf_item(skf_max(skf_sum(matters, LAST_AXIS)));
    p = keep_largest(p, count > 1 ? (int64_t)count : 1, tokens);
    return skf_where(skf_lt(skf_sub(skf_cumsum(p, 1), p), skf_scalar(top_p)), p, skf_scalar(0));
}

static skf_tensor sample(skf_tensor logits, const skf_sample_tokens_options *options, const char *who)
{
    const double top_p = skf__or_default(options->top_p, 1);
    const double temperature = skf__or_default(options->temperature, options->top_k != 0 || options->top_p != 0);
    const skf_tensor likeliest = skf_argmax(logits, 1), peak = skf_gather(logits, 1, skf_unsqueeze(likeliest, 1));
    if (skf_item(skf_all(skf_isfinite(peak))) == 0) {
        skf__raise(SKF_EINVAL, who, "a row of the logits holds a NaN, or its largest is infinite");
        return SKF__POISON;
    }
    if (temperature == 0 || top_p == 0)
        return likeliest;
    skf_tensor tokens = SKF_NONE;
    if (options->top_k > 0 && options->top_k < skf_size(logits, 1))
        logits = keep_largest(logits, options->top_k, &tokens);
    const skf_tensor below_peak = skf_sub(skf_to(logits, .dtype = SKF_F64), peak);
    skf_tensor p = skf_softmax(skf_div(below_peak, skf_scalar(temperature)), 1);
    if (top_p < 1)
        p = keep_nucleus(p, top_p, &tokens);
    const skf_tensor chosen = skf_multinomial(p, 1);
    return skf_select(skf_is_none(tokens) ? chosen : skf_gather(tokens, 1, chosen), 1, 0);
}

skf_tensor skf_sample_tokens_with(skf_tensor logits, const skf_sample_tokens_options *options)
{
    const char *who = "sample_tokens";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    const skf__tensor *t = options && skf__check_sampling(options, who) ? skf__resolve(logits, who) : NULL;
    if (!t)
        return SKF__POISON;
    if (t->shape.rank != 2 || t->numel == 0 || !skf__is_float(t->dtype)) {
        skf__raise(skf__is_float(t->dtype) ? SKF_ESHAPE : SKF_EDTYPE, who,
                   "logits are %s %s, but must be floating-point [N, vocabulary], and not empty",
                   skf__dtype_name(t->dtype), SKF__DIMS_TEXT(&t->shape));
        return SKF__POISON;
    }
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST | SKF__MODE_CHECK_FINITE, false);
    return skf__scope_return(scope, sample(logits, options, who));
}
