/* The norm kernels. Channel norms (batch, instance, group) run on dense channels-last data, and carry the fused
 * patterns: their neighbours' adds, activations and pool gradients. Layer and RMS norm run on dense rows. */
#ifndef SKF_DEVICE_KERNELS_NORM_H
#define SKF_DEVICE_KERNELS_NORM_H

#include "device/backend.h"
#include "device/kernels/formulas.h"

#include <float.h>
#include <math.h>

/* Data is [samples][rows][channels] of `dtype`, none of them zero. Each sample has statistics of its own, so batch norm
 * has one sample. Weights, statistics, coefficients and their gradients are dense, in skf__compute_dtype(dtype). */
typedef struct {
    skf_dtype dtype;
    int64_t samples, rows, channels;
} skf__grid;

/* Coefficients are [samples][SKF__COEFFICIENTS][channels]. The normalized x is (x - MEAN) * RSTD - OFFSET, where OFFSET
 * is what rounding took from the mean. SCALE is weight * RSTD, and SHIFT is bias - weight * OFFSET. */
enum { SKF__MEAN, SKF__SCALE, SKF__SHIFT, SKF__RSTD, SKF__OFFSET, SKF__COEFFICIENTS };
/* The same three numbers of one row of a layer norm. */
enum { SKF__ROW_MEAN, SKF__ROW_RSTD, SKF__ROW_OFFSET, SKF__ROW_STATISTICS };

/* (x - MEAN) * SCALE + SHIFT, or x itself without coefficients. */
typedef struct {
    const void *x, *coefficients;
} skf__term;

/* A value that kernels compute as they read it: activation(terms[0] + terms[1]). */
typedef struct {
    skf__grid grid;
    skf__term terms[2]; /* the second x may be NULL */
    int32_t activation; /* a row of SKF__ACTIVATION_FORMULAS, or 0 */
    double parameter;   /* its p */
} skf__normed;

/* A running mean or variance. */
typedef struct {
    void *values;    /* [channels] in skf__compute_dtype(dtype), or NULL */
    skf_dtype dtype; /* which they are rounded to */
    /* If not NULL, the values before rounding, `stride` apart. One counts for as long as it rounds to its value. */
    double *unrounded;
    int64_t stride;
} skf__running;

/* Finds the coefficients, and updates the running statistics unless any statistic of x is not finite. */
struct skf__norm_statistics_args {
    skf__grid grid;
    int64_t groups;            /* runs of neighbouring channels that share statistics */
    const void *x;             /* NULL: the statistics are the running ones, which stay as they are */
    const void *weight, *bias; /* [channels] or NULL */
    skf__running running[2];   /* the mean and the variance; only with one group per channel */
    double eps, momentum;
    bool biased; /* the running variance takes the biased estimate */
    void *coefficients;
};

struct skf__norm_apply_args {
    skf__normed value;
    void *y;
    /* If not NULL, bit i % 8 of byte i / 8 receives !(y[i] <= 0). Only for ReLU, with channels a multiple of 8. */
    uint8_t *bits;
};

/* The gradient of a norm's output, computed as it is read: the activation's backward formula of (first + second), or of
 * what `pool` would write. */
typedef struct {
    const void *first, *second;          /* the second may be NULL */
    const skf__pool_backward_args *pool; /* instead of both; its `dx` is unused */
    int32_t activation;                  /* the forward formula, or 0 */
    double parameter;
    /* The formula's b, or ReLU's bits. With neither, b is recomputed from the norm's x and coefficients. */
    const void *gate;
    const uint8_t *bits;
    void *store; /* if not NULL, receives this gradient, for the other branch of a residual add */
} skf__norm_gradient;

/* With u = (x - MEAN) * RSTD, sums g and g * u over the rows, and then writes dx = SCALE * g - A - u * B. */
struct skf__norm_backward_args {
    skf__grid grid;
    int64_t groups;
    bool fixed; /* the statistics did not come from x, so A and B are zero */
    skf__norm_gradient gradient;
    skf__term input;
    void *dx, *dweight, *dbias; /* each may be NULL */
};

/* Normalizes each row of x, or of x + residual. Weights and statistics are in skf__compute_dtype(dtype). */
struct skf__layer_norm_args {
    int64_t rows, width;
    skf_dtype dtype; /* of sum */
    skf_dtype x_dtype, residual_dtype, y_dtype;
    const void *x, *residual;  /* the residual may be NULL */
    void *sum;                 /* with a residual: receives x + residual, whose rounded value is what is normalized */
    const void *weight, *bias; /* [width] or NULL */
    void *weight_copy, *bias_copy; /* if not NULL, receive them */
    double eps;
    bool rms; /* the mean counts as zero */
    void *y;
    void *statistics; /* [rows][SKF__ROW_STATISTICS], or NULL */
};

struct skf__layer_norm_backward_args {
    int64_t rows, width;
    skf_dtype dtype; /* of x, addend and dx */
    skf_dtype grad_dtype, low_dtype;
    const void *grad, *x, *weight, *statistics;
    const void *addend; /* if not NULL, is added to dx: the gradient that came along the residual stream */
    bool rms;
    void *dx, *dweight, *dbias; /* each may be NULL */
    void *low_dx;               /* if not NULL, receives dx too, in `low_dtype` */
};

typedef struct {
    double mean, rstd, offset;
} skf__normalizer;

/* How to normalize data of this dtype. A variance that has overflowed gives NaN, where it would give zeros. */
SKF__SHARED skf__normalizer skf__normalizer_of(double mean, double variance, double eps, skf_dtype dtype)
{
    const double rstd = variance > DBL_MAX ? (double)NAN : 1 / sqrt(variance + eps);
    /* With a spread this near to f32's limit, x - MEAN could overflow, and the offset can take the whole mean. */
    const double kept = dtype == SKF_F64 ? mean : variance > 1e72 ? 0 : (double)(float)mean;
    const skf__normalizer normalizer = {kept, rstd, kept == mean ? 0 : (mean - kept) * rstd};
    return normalizer;
}

/* The smallest sum of `count` squares that f32 can be trusted with. Below it, eps does not hide terms that underflow.
 */
SKF__SHARED float skf__smallest_squares(int64_t count, double eps)
{
    return eps < 1e-30 ? 1e-30F * (float)count : 0;
}

/* Whether a sum of squares that was found in f32 has to be found again in f64. */
SKF__SHARED bool skf__outside_f32(float squares, float smallest)
{
    return !(squares <= FLT_MAX) | (squares < smallest);
}

/* A value to sum about, which one outlier cannot move far from the rest. */
#define SKF__MEDIAN(a, b, c) \
    ((a) < (b) ? ((b) < (c) ? (b) : (a) < (c) ? (c) : (a)) : (a) < (c) ? (a) : (b) < (c) ? (c) : (b))

/* What follows are the steps between a channel norm's passes over the data. `sums` is [samples][2][channels]. */

SKF__SHARED double skf__norm_read(const void *data, skf_dtype dtype, int64_t index)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a norm without x has running statistics */
    return dtype == SKF_F64 ? ((const double *)data)[index] : (double)((const float *)data)[index];
}

SKF__SHARED void skf__norm_write(void *data, skf_dtype dtype, int64_t index, double value)
{
    if (dtype == SKF_F64)
        ((double *)data)[index] = value;
    else
        ((float *)data)[index] = (float)value;
}

/* Writes one group's coefficients. `sums` holds each channel's mean and biased variance, and is unused without x. */
SKF__SHARED void skf__norm_coefficients(const skf__norm_statistics_args *args, const double *sums, int64_t sample,
                                        int64_t group)
{
    const skf_dtype dtype = args->grid.dtype;
    const int64_t channels = args->grid.channels, size = channels / args->groups, first = group * size;
    double mean = 0, variance = 0;
    if (args->x) {
        const double *means = sums + sample * 2 * channels, *variances = means + channels;
        for (int64_t c = first; c < first + size; c++)
            mean += means[c];
        mean /= (double)size;
        for (int64_t c = first; c < first + size; c++)
            variance += variances[c] + (means[c] - mean) * (means[c] - mean);
        variance /= (double)size;
    } else {
        mean = skf__norm_read(args->running[0].values, args->running[0].dtype, first);
        variance = skf__norm_read(args->running[1].values, args->running[1].dtype, first);
    }
    const skf__normalizer n = skf__normalizer_of(mean, variance, args->eps, dtype);
    for (int64_t c = first; c < first + size; c++) {
        const int64_t at = sample * SKF__COEFFICIENTS * channels + c;
        const double weight = args->weight ? skf__norm_read(args->weight, dtype, c) : 1;
        const double bias = args->bias ? skf__norm_read(args->bias, dtype, c) : 0;
        skf__norm_write(args->coefficients, dtype, at + SKF__MEAN * channels, n.mean);
        skf__norm_write(args->coefficients, dtype, at + SKF__SCALE * channels, weight * n.rstd);
        skf__norm_write(args->coefficients, dtype, at + SKF__SHIFT * channels,
                        n.offset == 0 ? bias : bias - weight * n.offset);
        skf__norm_write(args->coefficients, dtype, at + SKF__RSTD * channels, n.rstd);
        skf__norm_write(args->coefficients, dtype, at + SKF__OFFSET * channels, n.offset);
    }
}

/* The nearest finite value of a dtype. Infinity would never leave a running average. */
SKF__SHARED double skf__nearest_finite(double value, skf_dtype dtype)
{
    if (dtype == SKF_F64 || !(fabs(value) <= DBL_MAX))
        return value;
    const double largest = skf__dtype_largest(dtype);
    value = fmax(-largest, fmin(value, largest));
    if (dtype != SKF_F16)
        return dtype == SKF_BF16 ? skf__from_bf16(skf__to_bf16((float)value)) : (float)value;
    const int last_place = ilogb(fmax(fabs(value), 0x1p-14)) - 10;
    return ldexp(rint(ldexp(value, -last_place)), last_place);
}

/* Moves one channel's running statistics toward the average over samples of those in `sums`. */
SKF__SHARED void skf__norm_track(const skf__norm_statistics_args *args, const double *sums, int64_t channel)
{
    const skf__grid *grid = &args->grid;
    for (int64_t which = 0; which < 2; which++) {
        const skf__running *running = &args->running[which];
        double value = 0;
        for (int64_t sample = 0; sample < grid->samples; sample++)
            value += sums[(sample * 2 + which) * grid->channels + channel];
        value /= (double)grid->samples;
        if (which && !args->biased)
            value *= (double)grid->rows / (double)(grid->rows - 1);
        double *unrounded = running->unrounded ? running->unrounded + channel * running->stride : NULL;
        double old = skf__norm_read(running->values, running->dtype, channel);
        if (unrounded && skf__nearest_finite(*unrounded, running->dtype) == old)
            old = *unrounded;
        if (args->momentum < 1)
            value = (1 - args->momentum) * old + args->momentum * value;
        if (unrounded)
            *unrounded = value;
        skf__norm_write(running->values, running->dtype, channel, skf__nearest_finite(value, running->dtype));
    }
}

/* One channel's sum of g times the normalized x, where `sums` holds those of g and of g * u. */
SKF__SHARED double skf__norm_product(const skf__norm_backward_args *args, const double *sums, int64_t sample,
                                     int64_t channel)
{
    const int64_t channels = args->grid.channels, at = sample * 2 * channels + channel;
    const double offset = skf__norm_read(args->input.coefficients, args->grid.dtype,
                                         (sample * SKF__COEFFICIENTS + SKF__OFFSET) * channels + channel);
    return sums[at + channels] - offset * sums[at];
}

/* Writes one group's A and B to `slopes`, [samples][2][channels] in the compute dtype, from the same sums. */
SKF__SHARED void skf__norm_slopes(const skf__norm_backward_args *args, const double *sums, int64_t sample,
                                  int64_t group, void *slopes)
{
    const skf_dtype dtype = args->grid.dtype;
    const int64_t channels = args->grid.channels, size = channels / args->groups, first = group * size;
    const int64_t table = sample * SKF__COEFFICIENTS * channels, at = sample * 2 * channels;
    double a = 0, b = 0;
    for (int64_t c = first; c < first + size && !args->fixed; c++) {
        const double scale = skf__norm_read(args->input.coefficients, dtype, table + SKF__SCALE * channels + c);
        a += scale * sums[at + c];
        b += scale * skf__norm_product(args, sums, sample, c);
    }
    a -= b * skf__norm_read(args->input.coefficients, dtype, table + SKF__OFFSET * channels + first);
    const double count = (double)size * (double)args->grid.rows;
    for (int64_t c = first; c < first + size; c++) {
        skf__norm_write(slopes, dtype, at + c, a / count);
        skf__norm_write(slopes, dtype, at + channels + c, b / count);
    }
}

/* Writes one channel's dweight and dbias from the same sums. */
SKF__SHARED void skf__norm_parameter_grads(const skf__norm_backward_args *args, const double *sums, int64_t channel)
{
    const skf__grid *grid = &args->grid;
    double dweight = 0, dbias = 0;
    for (int64_t sample = 0; sample < grid->samples; sample++) {
        dbias += sums[sample * 2 * grid->channels + channel];
        dweight += skf__norm_product(args, sums, sample, channel);
    }
    if (args->dweight)
        skf__norm_write(args->dweight, grid->dtype, channel, dweight);
    if (args->dbias)
        skf__norm_write(args->dbias, grid->dtype, channel, dbias);
}

#endif
