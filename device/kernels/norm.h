/* The norm kernels. Channel norms (batch, instance, group) run on dense channels-last data, and carry the fused
 * patterns: their neighbours' adds, activations and pool gradients. Layer and RMS norm run on dense rows. */
#ifndef SKF_DEVICE_KERNELS_NORM_H
#define SKF_DEVICE_KERNELS_NORM_H

#include "device/backend.h"
#include "device/formulas.h"

#include <math.h>

/* Data is [samples][rows][channels] of `dtype`, none of them zero. Each sample has statistics of its own, so batch norm
 * has one sample. Weights, statistics, coefficients and their gradients are dense, in skf__compute_dtype(dtype). */
typedef struct {
    skf_dtype dtype;
    int64_t samples, rows, channels;
} skf__grid;

/* Coefficients are [samples][SKF__COEFFICIENTS][channels]. SCALE is weight * RSTD. */
enum { SKF__MEAN, SKF__SCALE, SKF__SHIFT, SKF__RSTD, SKF__COEFFICIENTS };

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

/* Finds the coefficients, and updates the running statistics. */
struct skf__norm_statistics_args {
    skf__grid grid;
    int64_t groups;                   /* runs of neighbouring channels that share statistics */
    const void *x;                    /* NULL: the statistics are the running ones, which stay as they are */
    const void *weight, *bias;        /* [channels] or NULL */
    void *running_mean, *running_var; /* [channels] or NULL; only with one group per channel */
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

/* Sums g and g * (x - MEAN) over the rows, and then writes dx = SCALE * g - A - (x - MEAN) * B. */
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
    skf_dtype dtype; /* of y and sum */
    skf_dtype x_dtype, residual_dtype;
    const void *x, *residual;  /* the residual may be NULL */
    void *sum;                 /* with a residual: receives x + residual, whose rounded value is what is normalized */
    const void *weight, *bias; /* [width] or NULL */
    double eps;
    bool rms; /* the mean counts as zero */
    void *y;
    void *statistics; /* [rows][2]: mean and 1 / sqrt(variance + eps) */
};

struct skf__layer_norm_backward_args {
    int64_t rows, width;
    skf_dtype dtype; /* of grad, x, addend and dx */
    const void *grad, *x, *weight, *statistics;
    const void *addend; /* if not NULL, is added to dx: the gradient that came along the residual stream */
    bool rms;
    void *dx, *dweight, *dbias; /* each may be NULL */
};

/* What follows are the steps between a channel norm's passes over the data. `sums` is [samples][2][channels]. */

SKF__SHARED double skf__norm_read(const void *data, skf_dtype dtype, int64_t index)
{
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
        mean = skf__norm_read(args->running_mean, dtype, first);
        variance = skf__norm_read(args->running_var, dtype, first);
    }
    const double rstd = 1 / sqrt(variance + args->eps);
    for (int64_t c = first; c < first + size; c++) {
        const int64_t at = sample * SKF__COEFFICIENTS * channels + c;
        const double weight = args->weight ? skf__norm_read(args->weight, dtype, c) : 1;
        const double bias = args->bias ? skf__norm_read(args->bias, dtype, c) : 0;
        skf__norm_write(args->coefficients, dtype, at + SKF__MEAN * channels, mean);
        skf__norm_write(args->coefficients, dtype, at + SKF__SCALE * channels, weight * rstd);
        skf__norm_write(args->coefficients, dtype, at + SKF__SHIFT * channels, bias);
        skf__norm_write(args->coefficients, dtype, at + SKF__RSTD * channels, rstd);
    }
}

/* Moves one channel's running statistics toward the average over samples of those in `sums`. */
SKF__SHARED void skf__norm_track(const skf__norm_statistics_args *args, const double *sums, int64_t channel)
{
    const skf__grid *grid = &args->grid;
    for (int64_t which = 0; which < 2; which++) {
        void *running = which ? args->running_var : args->running_mean;
        if (!running)
            continue;
        double value = 0;
        for (int64_t sample = 0; sample < grid->samples; sample++)
            value += sums[(sample * 2 + which) * grid->channels + channel];
        value /= (double)grid->samples;
        if (which && !args->biased)
            value *= (double)grid->rows / (double)(grid->rows - 1);
        const double old = skf__norm_read(running, grid->dtype, channel);
        skf__norm_write(running, grid->dtype, channel, (1 - args->momentum) * old + args->momentum * value);
    }
}

/* Writes one group's A and B to `slopes`, [samples][2][channels] in the compute dtype. `sums` holds each channel's sums
 * of g and of g * (x - MEAN). */
SKF__SHARED void skf__norm_slopes(const skf__norm_backward_args *args, const double *sums, int64_t sample,
                                  int64_t group, void *slopes)
{
    const skf_dtype dtype = args->grid.dtype;
    const int64_t channels = args->grid.channels, size = channels / args->groups, first = group * size;
    const int64_t table = sample * SKF__COEFFICIENTS * channels, at = sample * 2 * channels;
    double a = 0, b = 0;
    for (int64_t c = first; c < first + size && !args->fixed; c++) {
        const double scale = skf__norm_read(args->input.coefficients, dtype, table + SKF__SCALE * channels + c);
        const double rstd = skf__norm_read(args->input.coefficients, dtype, table + SKF__RSTD * channels + c);
        a += scale * sums[at + c];
        b += scale * sums[at + channels + c] * rstd * rstd;
    }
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
        const int64_t rstd = (sample * SKF__COEFFICIENTS + SKF__RSTD) * grid->channels + channel;
        dbias += sums[sample * 2 * grid->channels + channel];
        dweight += sums[(sample * 2 + 1) * grid->channels + channel] *
                   skf__norm_read(args->input.coefficients, grid->dtype, rstd);
    }
    if (args->dweight)
        skf__norm_write(args->dweight, grid->dtype, channel, dweight);
    if (args->dbias)
        skf__norm_write(args->dbias, grid->dtype, channel, dbias);
}

#endif
