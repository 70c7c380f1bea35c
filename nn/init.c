/* Initializers. */
#include "core/memory.h"
#include "nn/layers/build.h"

#include <math.h>

/* The target of an initializer, for which the current scope stops recording and casting. */
static const skf__tensor *begin(skf_tensor t, const char *who)
{
    const skf__tensor *target = skf__resolve(t, who);
    if (!target)
        return NULL;
    if (!skf__is_float(target->dtype)) {
        skf__raise(SKF_EDTYPE, who, "the tensor is %s, not floating-point", skf__dtype_name(target->dtype));
        return NULL;
    }
    skf_set_grad(false);
    skf_autocast(.level = SKF_AMP_O0);
    return target;
}

skf_status skf_init_constant_(skf_tensor t, double value)
{
    SKF__BLAME("init_constant_");
    SKF_SCOPED;
    return begin(t, "init_constant_") ? skf_fill_(t, value) : skf_error();
}

skf_status skf_init_uniform_(skf_tensor t, double low, double high)
{
    SKF__BLAME("init_uniform_");
    SKF_SCOPED;
    return begin(t, "init_uniform_") ? skf_uniform_(t, low, high) : skf_error();
}

skf_status skf_init_normal_(skf_tensor t, double mean, double std)
{
    SKF__BLAME("init_normal_");
    SKF_SCOPED;
    return begin(t, "init_normal_") ? skf_normal_(t, mean, std) : skf_error();
}

/* Random f64 values in t's shape, in host memory that the caller frees. */
static double *draw_on_host(const skf__tensor *t, skf_tensor (*draw)(skf_dims, const skf_tensor_options *))
{
    const skf_tensor drawn = draw(t->shape, SKF__OPTIONS(skf_tensor_options, .dtype = SKF_F64, .device = "cpu"));
    double *values = skf__is_poison(drawn) ? NULL : skf__calloc((size_t)t->numel + 1, sizeof *values);
    if (values && skf_read(drawn, values, (size_t)t->numel * sizeof *values) != SKF_OK) {
        skf__free(values);
        return NULL;
    }
    return values;
}

static skf_status store_and_free(skf_tensor t, double *values)
{
    const skf_status status = skf_copy_(t, skf_from(values, skf_shape(t), .dtype = SKF_F64, .device = "cpu"));
    skf__free(values);
    return status;
}

static double normal_below(double z)
{
    return erfc(-z * M_SQRT1_2) / 2;
}

/* The z with normal_below(z) = p. The logarithm of that function is concave, so Newton's method on it converges. */
static double normal_quantile(double p)
{
    if (p > 0.5)
        return -normal_quantile(1 - p);
    p = fmax(p, 1e-300);
    double z = -sqrt(-2 * log(2 * p));
    for (int i = 0; i < 30; i++) {
        const double below = normal_below(z);
        const double change = log(below / p) * below * sqrt(2 * M_PI) * exp(z * z / 2);
        z -= change;
        if (fabs(change) < 1e-7)
            break;
    }
    return z;
}

skf_status skf_init_truncated_normal_(skf_tensor t, double mean, double std, double low, double high)
{
    const char *who = "init_truncated_normal_";
    SKF__BLAME(who);
    SKF_SCOPED;
    const skf__tensor *target = begin(t, who);
    if (target && !(isfinite(mean) && isfinite(std) && std > 0 && low < high))
        return skf__status(skf__fail(
            SKF_EINVAL, who, "needs std > 0 and low < high, but has mean %g, std %g and %g..%g", mean, std, low, high));
    double *values = target ? draw_on_host(target, skf_rand_with) : NULL;
    if (!values)
        return skf_error();
    const double scale = low > mean ? -std : std; /* the lower tail is the one whose probabilities keep their digits */
    const double first = normal_below((low - mean) / scale), last = normal_below((high - mean) / scale);
    for (int64_t i = 0; i < target->numel; i++)
        values[i] = fmin(fmax(mean + scale * normal_quantile(first + values[i] * (last - first)), low), high);
    return store_and_free(t, values);
}

typedef struct {
    const skf__tensor *target;
    double gain, fan_in, fan_out;
    bool by_fan_out;
} scaling;

static bool begin_scaled(skf_tensor t, const skf_init_options *options, double default_gain, const char *who,
                         scaling *s)
{
    options = SKF__READ_OPTIONS(options, who);
    const skf__tensor *target = options ? begin(t, who) : NULL;
    if (!target)
        return false;
    const skf_dims *shape = &target->shape;
    if (shape->rank < 2)
        return skf__fail(SKF_ESHAPE, who, "the tensor is %s, but a weight has two axes or more", SKF__DIMS_TEXT(shape));
    if (!(options->gain >= 0 && isfinite(options->gain)))
        return skf__fail(SKF_EINVAL, who, "gain is %g, but must be finite and not negative", options->gain);
    const double cells = (double)skf__product(shape, 2, shape->rank);
    *s = (scaling){target, skf__or_default(options->gain, default_gain), fmax((double)shape->dim[1] * cells, 1),
                   fmax((double)shape->dim[0] * cells, 1), options->fan_out};
    return true;
}

static skf_status init_by_fan(skf_tensor t, const skf_init_options *options, bool kaiming, bool uniform,
                              const char *who)
{
    SKF__BLAME(who);
    SKF_SCOPED;
    scaling s;
    if (!begin_scaled(t, options, kaiming ? M_SQRT2 : 1, who, &s))
        return skf_error();
    const double fan = !kaiming ? (s.fan_in + s.fan_out) / 2 : s.by_fan_out ? s.fan_out : s.fan_in;
    const double std = s.gain / sqrt(fan);
    return uniform ? skf_uniform_(t, -std * sqrt(3), std * sqrt(3)) : skf_normal_(t, 0, std);
}

skf_status skf_init_kaiming_uniform_with(skf_tensor t, const skf_init_options *options)
{
    return init_by_fan(t, options, true, true, "init_kaiming_uniform_");
}

skf_status skf_init_kaiming_normal_with(skf_tensor t, const skf_init_options *options)
{
    return init_by_fan(t, options, true, false, "init_kaiming_normal_");
}

skf_status skf_init_xavier_uniform_with(skf_tensor t, const skf_init_options *options)
{
    return init_by_fan(t, options, false, true, "init_xavier_uniform_");
}

skf_status skf_init_xavier_normal_with(skf_tensor t, const skf_init_options *options)
{
    return init_by_fan(t, options, false, false, "init_xavier_normal_");
}

static double dot(const double *a, const double *b, int64_t length)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Modified Gram-Schmidt on `count` rows. */
static void orthonormalize(double *rows, int64_t count, int64_t length)
{
    for (double *row = rows; row < rows + count * length; row += length) {
        for (const double *earlier = rows; earlier < row; earlier += length) {
            const double shared = dot(row, earlier, length);
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                row[i] -= shared * earlier[i];
        }
        const double norm = sqrt(dot(row, row, length));
        for (int64_t i = 0; i < length; i++)
            row[i] /= norm;
    }
}

skf_status skf_init_orthogonal_with(skf_tensor t, const skf_init_options *options)
{
    SKF__BLAME("init_orthogonal_");
    SKF_SCOPED;
    scaling s;
    double *values =
        begin_scaled(t, options, 1, "init_orthogonal_", &s) ? draw_on_host(s.target, skf_randn_with) : NULL;
    if (!values)
        return skf_error();
    const skf_dims shape = s.target->shape;
    const int64_t rows = shape.dim[0], columns = skf__product(&shape, 1, shape.rank);
    const int64_t count = skf__min(rows, columns), length = skf__max(rows, columns);
    orthonormalize(values, count, length);
    skf_tensor matrix = skf_from(values, SKF_DIMS(count, length), .dtype = SKF_F64, .device = "cpu");
    skf__free(values);
    if (rows > columns)
        matrix = skf_transpose(matrix, 0, 1);
    return skf_copy_(t, skf_mul(skf_reshape(matrix, shape), skf_scalar(s.gain)));
}
