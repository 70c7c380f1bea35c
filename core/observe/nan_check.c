/* Searches outputs and gradients for NaNs and infinities, and names the op that made them. */
#include "core/observe/nan_check.h"

enum { HAS_NAN = 1, HAS_PLUS_INFINITY = 2, HAS_MINUS_INFINITY = 4, HAS_INFINITY = 6 };

/* A value is not finite if all its exponent bits are set. */
#define SEARCH(name, Bits)                                                \
    static uint32_t name(const void *data, int64_t count, Bits exponent)  \
    {                                                                     \
        const Bits sign = (Bits)((Bits)1 << (8 * sizeof(Bits) - 1));      \
        uint32_t found = 0;                                               \
        for (int64_t i = 0; i < count; i++) {                             \
            Bits bits;                                                    \
            memcpy(&bits, (const Bits *)data + i, sizeof bits);           \
            if (SKF__UNLIKELY((bits & exponent) == exponent))             \
                found |= bits == exponent            ? HAS_PLUS_INFINITY  \
                         : bits == (exponent | sign) ? HAS_MINUS_INFINITY \
                                                     : HAS_NAN;           \
        }                                                                 \
        return found;                                                     \
    }
SEARCH(search16, uint16_t)
SEARCH(search32, uint32_t)
SEARCH(search64, uint64_t)

static uint32_t search(const void *data, skf_dtype dtype, int64_t count)
{
    const size_t size = skf__dtype_size(dtype);
    const uint64_t exponent = (UINT64_C(1) << (8 * size - 1)) - (UINT64_C(1) << (skf__dtype_digits(dtype) - 1));
    return size == 8   ? search64(data, count, exponent)
           : size == 4 ? search32(data, count, (uint32_t)exponent)
                       : search16(data, count, (uint16_t)exponent);
}

bool skf__find_nonfinite(const skf__tensor *t, uint32_t *found)
{
    if (!t || !skf__is_float(t->dtype) || t->numel == 0)
        return true;
    if (t->is_scalar) {
        *found |= search(&t->scalar, SKF_F64, 1);
        return true;
    }
    SKF__OWNED skf__tensor *copy = NULL;
    const void *values = skf__values_on_host(t, &copy);
    if (values)
        *found |= search(values, t->dtype, t->numel);
    return values != NULL;
}

static const char *nonfinite_name(uint32_t found)
{
    return found & HAS_NAN ? "a NaN" : "an infinity";
}

/* These write a constant of the caller's, or stand for an empty window, so their infinities are meant. */
static bool places_infinities(const skf__op *op)
{
    static const char *const prefixes[] = {"masked_fill", "pad", "clamp", "max_pool"};
    for (size_t i = 0; i < SKF__COUNT(prefixes) && !op->is_custom; i++)
        if (strncmp(op->name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* Any NaN is a fault. An infinity is one unless the op was handed it, as by a mask; only elementwise ops may change
 * its sign, so a loss that turns a masked logit into +inf is caught. */
bool skf__check_outputs(const skf__observation *o, const skf__call *call)
{
    const skf__op *op = call->op;
    uint32_t found = 0, handed = o->in_target;
    for (int32_t i = 0; i < call->output_count; i++)
        if (!(i < SKF__MAX_SAVED_OUTPUTS && op->auxiliary & SKF__OUT(i)) &&
            !skf__find_nonfinite(call->outputs[i], &found))
            return false;
    for (int32_t i = o->in_place; found && i < call->input_count; i++)
        if (!skf__find_nonfinite(call->inputs[i], &handed))
            return false;
    if (places_infinities(op) || (handed & HAS_INFINITY && (op->formula || op->is_custom)))
        handed |= HAS_INFINITY;
    found &= HAS_NAN | ~handed;
    if (!found)
        return true;
    const char *suspect = o->suspect, *module = skf__self()->modes.module;
    if (o->outer) {
        /* A composite or a rule may mask what its parts make, so it is judged by its own results. */
        if (!o->outer->suspect)
            o->outer->suspect = suspect ? suspect : op->name;
        return true;
    }
    skf__notes text = {0};
    skf__note(&text, found & handed ? "was given %s" : "made %s", nonfinite_name(found));
    if (module && *module)
        skf__note(&text, " in module %s", module);
    if (suspect)
        skf__note(&text, ", first in its %s", suspect);
    skf__note(&text, "; its inputs are ");
    skf__note_tensors(&text, call->inputs, call->input_count);
    return skf__fail(SKF_ENONFINITE, op->name, "%s", text.text);
}

static void note_origin(skf__notes *notes, const skf__node_grads *node)
{
    skf__note(notes, "%s", node->op ? node->op->name : "a leaf");
    if (node->module && *node->module)
        skf__note(notes, " in module %s", node->module);
}

bool skf__check_sent(const skf__observation *o, const skf__node_grads *sent, const char *who)
{
    for (int32_t i = 0; i < sent->count; i++) {
        uint32_t found = 0;
        if (!skf__find_nonfinite(sent->grads[i], &found))
            return false;
        if (!found)
            continue;
        skf__notes origin = {0};
        note_origin(&origin, sent);
        return skf__fail(SKF_ENONFINITE, who, "%s made %s in the gradient of input %d %s of the forward op %s",
                         o->suspect ? o->suspect : "the rule", nonfinite_name(found), i,
                         SKF__DIMS_TEXT(&sent->grads[i]->shape), origin.text);
    }
    return true;
}

bool skf__check_arrival(skf__node_grads node, int32_t output, const char *who)
{
    const skf__tensor *grad = node.grads[output];
    uint32_t found = 0;
    if (!skf__find_nonfinite(grad, &found))
        return false;
    if (!found)
        return true;
    skf__notes origin = {0};
    note_origin(&origin, &node);
    return skf__fail(SKF_ENONFINITE, who,
                     "the gradient %s that reaches %s has %s, from the caller's .grad, a hook or a sum of gradients",
                     SKF__DIMS_TEXT(&grad->shape), origin.text, nonfinite_name(found));
}

void skf_set_check_finite(bool on)
{
    skf__set_mode(SKF__MODE_CHECK_FINITE, on);
}
