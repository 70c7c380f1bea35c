/* What a step does to one element, or to a register of them. The includer defines these:
 *
 *   NUMBER                 float or double
 *   REAL                   NUMBER, or a vector of them
 *   NAMED(name)            the name of this copy of a function
 *   PICK(m, a, b)          a where the comparison m holds, and otherwise b
 *   ANY(m)                 whether it holds anywhere
 *   DIFFER(a, b)           a != b, but false for NaN
 *   ABS, ROOT, WITH_SIGN   fabs, sqrt and copysign
 *
 * The first three are undefined again at the end. */

#define IS_F64 (sizeof(NUMBER) == sizeof(double))
#define SMALLEST (IS_F64 ? DBL_MIN : FLT_MIN)
#define ALL(number) NAMED(all)(number)
#define TERMS NAMED(terms)

SKF__SHARED REAL NAMED(all)(double number)
{
    const REAL zero = {0};
    return (NUMBER)number - zero;
}

/* The factors, converted before the loop over the elements. */
typedef struct {
    REAL keep, take, lose; /* lose is 1 - keep, which has the digits that keep lacks when it is near 1 */
    bool is_slow;
} NAMED(weights);

typedef struct {
    NAMED(weights) first, second;
    REAL grad_factors[2], limit, rate, decay, root_factor, eps, dither;
    REAL variance_weight;
    bool dithers, forgets, rescales, penalizes, shrinks, nesterov, centered;
} TERMS;

SKF__SHARED NAMED(weights) NAMED(weights_of)(const skf__blend *blend)
{
    const NAMED(weights) weights = {ALL(blend->keep), ALL(blend->take), ALL(1 - blend->keep), blend->is_slow};
    return weights;
}

SKF__SHARED TERMS NAMED(terms_of)(const skf__update_factors *factors)
{
    const TERMS terms = {
        NAMED(weights_of)(&factors->first),
        NAMED(weights_of)(&factors->second),
        {ALL(factors->grad_factors[0]), ALL(factors->grad_factors[1])},
        ALL(factors->clip_value),
        ALL(factors->rate),
        ALL(factors->decay),
        ALL(factors->root_factor),
        ALL(factors->eps),
        ALL(factors->dither),
        ALL(factors->centered ? 4 * factors->second.keep : 1),
        factors->dither > 1,
        factors->second.keep == 0,
        factors->rescales,
        factors->penalizes,
        factors->shrinks,
        factors->nesterov,
        factors->centered,
    };
    return terms;
}

/* base + step, in f32 with dithered rounding. Rounding to nearest would drop a small step every time. Here, if rounding
 * loses the fraction f of the gap to the next float, the sum moves on to that float when f > u: in the fraction f of
 * all steps. So thousands of steady steps end within a few gaps of their true sum, with no memory for the remainders.
 * An exact sum stays exact, and since u depends on the count of steps alone, a run repeats itself. */
SKF__SHARED REAL NAMED(add)(const TERMS *terms, REAL base, REAL step)
{
    const REAL sum = base + step;
    if (IS_F64 || !terms->dithers) /* f is at most 1/2, so half of all steps move nothing on */
        return sum;
    const REAL lost = (base - sum) + step, tipped = sum + terms->dither * lost;
    /* A gap is 1/2 to 1 times FLT_EPSILON of the sum, so this rounds to a neighbour. */
    const REAL next = sum + (NUMBER)(0.625 * FLT_EPSILON) * WITH_SIGN(sum, lost);
    return PICK(DIFFER(tipped, sum), next, sum); /* an infinite sum leaves NaN, and so stays */
}

/* Where the gradient is zero a moment would otherwise stay subnormal for ever, which is slow on many processors. */
SKF__SHARED REAL NAMED(flush)(REAL moment)
{
    return PICK(ABS(moment) < (NUMBER)SMALLEST, ALL(0), moment);
}

/* keep * old + take * sample. A slow one takes a step from the old value, which leaves no weight to round toward 1. */
SKF__SHARED REAL NAMED(blend)(const TERMS *terms, const NAMED(weights) * weights, REAL old, REAL sample)
{
    if (weights->is_slow)
        return NAMED(add)(terms, old, weights->take * sample - weights->lose * old);
    return weights->keep * old + weights->take * sample;
}

/* The second blend, of which a constant is exactly its own average, even if it is infinite, as a mask is. */
SKF__SHARED REAL NAMED(average)(const TERMS *terms, REAL old, REAL sample)
{
    return terms->forgets ? sample : PICK(old == sample, sample, NAMED(blend)(terms, &terms->second, old, sample));
}

/* Blends weight * sample^2 into a second moment of any size, and returns its root. Squares need twice the range of
 * their dtype, so extreme ones are worked out at another scale, and a moment whose root is outside 2^-40..2^40 is
 * stored as minus that root. The result is never zero, so that no gradient is no step even without an eps. */
SKF__SHARED REAL NAMED(blend_scaled_square)(const TERMS *terms, REAL *moment, REAL weight, REAL sample)
{
    const double large = IS_F64 ? 0x1p400 : 0x1p40, down = IS_F64 ? 0x1p-600 : 0x1p-70, up = IS_F64 ? 0x1p700 : 0x1p90;
    const REAL zero = {0}, old = terms->forgets ? zero : *moment;
    const REAL old_root = PICK(old < 0, -old, zero), old_square = PICK(old < 0, zero, old);
    const REAL size = ABS(sample) + old_root + PICK(old_square > 0, ALL(1), zero);
    const REAL scale = PICK(size > (NUMBER)large, ALL(down), PICK(size < (NUMBER)(1 / large), ALL(up), ALL(1)));
    const REAL unscale = PICK(scale < 1, ALL(1 / down), PICK(scale > 1, ALL(1 / up), ALL(1)));
    const REAL before = old_square * scale * scale + (old_root * scale) * (old_root * scale);
    const REAL square = NAMED(blend)(terms, &terms->second, before, weight * (sample * scale) * (sample * scale));
    const REAL root = NAMED(flush)(ROOT(square) * unscale);
    const REAL kept = PICK((root >= (NUMBER)0x1p-40) & (root <= (NUMBER)0x1p40), unscale, zero);
    *moment = PICK(kept > 0, square * kept * kept, zero - root);
    return PICK(root == 0, ALL(SMALLEST), root);
}

/* The same, and quick where no scale is needed. No lane's result depends on the others. */
SKF__SHARED REAL NAMED(blend_square)(const TERMS *terms, REAL *moment, REAL weight, REAL sample)
{
    const REAL old = *moment, taken = weight * sample * sample;
    const REAL square = terms->second.keep * old + terms->second.take * taken, root = ROOT(square);
    const __typeof__((old < 0) | (square < 0)) odd = (old < 0) | (square < (NUMBER)0x1p-80) | (square > (NUMBER)0x1p80);
    *moment = NAMED(blend)(terms, &terms->second, old, taken); /* `square` within an ulp, but it does not drift */
    if (SKF__LIKELY(!ANY(odd)))
        return root;
    if (!ANY(odd & ((old != 0) | (sample != 0))))
        return PICK(odd, ALL(SMALLEST), root);
    REAL scaled = old;
    const REAL scaled_root = NAMED(blend_scaled_square)(terms, &scaled, weight, sample);
    *moment = PICK(odd, scaled, *moment);
    return PICK(odd, scaled_root, root);
}

/* AMSGrad: keeps the largest second moment so far, and returns its root. */
SKF__SHARED REAL NAMED(keep_largest)(REAL *largest, REAL moment, REAL root)
{
    const REAL largest_root = PICK(*largest < 0, -*largest, ROOT(ABS(*largest)));
    *largest = PICK(largest_root > root, *largest, moment);
    return PICK(largest_root > root, largest_root, root);
}

/* Advances the moments, and returns what the rate multiplies. */
SKF__SHARED REAL NAMED(direction)(skf__update_rule rule, const TERMS *terms, REAL grad, REAL *state)
{
    if (rule == SKF__RULE_SGD)
        return grad;
    if (rule == SKF__RULE_RMSPROP)
        return grad / (NAMED(blend_square)(terms, &state[0], ALL(1), grad) + terms->eps);
    if (rule == SKF__RULE_RMSPROP_FULL) {
        /* Centred, the moment is the variance itself, by Welford's recurrence: the mean square less the squared mean
         * would cancel. Halves keep the difference finite. */
        const REAL sample = terms->centered ? grad / 2 - state[2] / 2 : grad;
        const REAL root = NAMED(blend_square)(terms, &state[0], terms->variance_weight, sample);
        state[2] = NAMED(flush)(NAMED(average)(terms, state[2], grad));
        return state[1] = NAMED(flush)(NAMED(blend)(terms, &terms->first, state[1], grad / (root + terms->eps)));
    }
    const REAL first = NAMED(flush)(NAMED(blend)(terms, &terms->first, state[0], grad));
    if (rule == SKF__RULE_MUON_DIRECTION)
        return terms->nesterov ? NAMED(blend)(terms, &terms->first, first, grad) : first;
    state[0] = first;
    if (rule == SKF__RULE_MOMENTUM)
        return terms->nesterov ? grad + terms->first.keep * first : first;
    if (rule == SKF__RULE_MUON)
        return state[1];
    REAL root = NAMED(blend_square)(terms, &state[1], ALL(1), grad);
    if (rule == SKF__RULE_AMSGRAD)
        root = NAMED(keep_largest)(&state[2], state[1], root);
    return first / (root * terms->root_factor + terms->eps);
}

/* Returns the new value. Weight decay joins the direction, so that the value is rounded once. */
SKF__SHARED REAL NAMED(update)(skf__update_rule rule, const TERMS *terms, REAL value, REAL grad, REAL *state)
{
    if (rule == SKF__RULE_AVERAGE)
        return NAMED(average)(terms, value, grad);
    if (terms->rescales) {
        grad = grad * terms->grad_factors[0] * terms->grad_factors[1];
        grad = PICK(ABS(grad) > terms->limit, WITH_SIGN(terms->limit, grad), grad);
    }
    if (rule == SKF__RULE_RESCALE)
        return grad;
    if (terms->penalizes)
        grad += terms->decay * value;
    REAL direction = NAMED(direction)(rule, terms, grad, state);
    if (rule == SKF__RULE_MUON_DIRECTION)
        return direction;
    if (terms->shrinks)
        direction += terms->decay * value;
    return NAMED(add)(terms, value, -terms->rate * direction);
}

#undef IS_F64
#undef SMALLEST
#undef ALL
#undef TERMS
#undef NUMBER
#undef REAL
#undef NAMED
