/* RMSprop's second moment, from a file that keeps it in the other form. Centred RMSprop keeps a variance; the uncentred
 * one, and either in a file of version 1, keep a mean square. */
#include "train/checkpoint/checkpoint.h"

static skf__tensor *read_doubles(const skf__loading *loading, skf__state_key at, const skf_dims *shape)
{
    SKF__OWNED skf__tensor *t = skf__read_state(loading, at, shape, false);
    return t ? skf__convert(t, SKF_F64, skf__cpu(), skf__row_major()) : NULL;
}

skf__tensor *skf__read_other_second_moment(const skf__loading *loading, skf__state_key at, const skf_dims *shape)
{
    const bool centred = strcmp(at.field, SKF__VARIANCE) == 0;
    if (!centred && strcmp(at.field, SKF__MEAN_SQUARE) != 0)
        return NULL;
    at.field = centred ? SKF__MEAN_SQUARE : SKF__VARIANCE;
    SKF__OWNED skf__tensor *moments = read_doubles(loading, at, shape);
    at.field = SKF__MEAN_GRADIENT;
    SKF__OWNED skf__tensor *means = moments ? read_doubles(loading, at, shape) : NULL;
    if (!moments || skf_error() != SKF_OK)
        return NULL;
    double *moment = skf__access(moments);
    for (int64_t i = 0; means && i < moments->numel; i++) {
        /* A negative moment is minus its root, which the kernel accepts at any size. */
        const double root = moment[i] < 0 ? -moment[i] : sqrt(moment[i]),
                     mean = fabs(((double *)skf__access(means))[i]);
        moment[i] = 0 - (centred ? sqrt(fmax(root - mean, 0)) * sqrt(root + mean) : hypot(root, mean));
    }
    return skf__retain(moments);
}
