/* The transforms of Winograd's F(4x4, 3x3), vectorized over channels.
 *
 * In one dimension y = A^T ((G w) * (B^T x)), for the points 0, +-NEAR, +-FAR and infinity. These points cost no more
 * than the usual +-1 and +-2, and lose fewer digits. */
#ifndef SKF_DEVICE_CPU_CONV_WINOGRAD_TRANSFORMS_H
#define SKF_DEVICE_CPU_CONV_WINOGRAD_TRANSFORMS_H

#include "device/cpu/arch/vectors.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)
/* The Lagrange denominators, which G carries. */
#define AT_ZERO (1 / (NEAR_2 * FAR_2))
#define AT_NEAR (1 / (2 * NEAR_2 * (NEAR_2 - FAR_2)))
#define AT_FAR (1 / (2 * FAR_2 * (FAR_2 - NEAR_2)))

enum { TAPS = 3, OUTPUTS = 4, SIDE = 6, POINTS = SIDE * SIDE };

typedef void (*line_transform)(const skf__floats *in, skf__floats *out);

/* B^T: six inputs to six points. */
SKF__INLINE void input_line(const skf__floats *x, skf__floats *v)
{
    const skf__floats near_even = x[4] - FAR_2 * x[2], near_odd = x[3] - FAR_2 * x[1];
    const skf__floats far_even = x[4] - NEAR_2 * x[2], far_odd = x[3] - NEAR_2 * x[1];
    v[0] = NEAR_2 * FAR_2 * x[0] + (x[4] - (NEAR_2 + FAR_2) * x[2]);
    v[1] = near_even + NEAR * near_odd;
    v[2] = near_even - NEAR * near_odd;
    v[3] = far_even + FAR * far_odd;
    v[4] = far_even - FAR * far_odd;
    v[5] = NEAR_2 * FAR_2 * x[1] + (x[5] - (NEAR_2 + FAR_2) * x[3]);
}

/* G: three taps to six points. */
SKF__INLINE void weight_line(const skf__floats *w, skf__floats *u)
{
    const skf__floats near_even = AT_NEAR * (w[0] + NEAR_2 * w[2]), far_even = AT_FAR * (w[0] + FAR_2 * w[2]);
    u[0] = AT_ZERO * w[0];
    u[1] = near_even + AT_NEAR * NEAR * w[1];
    u[2] = near_even - AT_NEAR * NEAR * w[1];
    u[3] = far_even + AT_FAR * FAR * w[1];
    u[4] = far_even - AT_FAR * FAR * w[1];
    u[5] = w[2];
}

/* A^T: six points to four outputs. */
SKF__INLINE void output_line(const skf__floats *m, skf__floats *y)
{
    const skf__floats near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    const skf__floats far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = NEAR * near_difference + FAR * far_difference;
    y[2] = NEAR_2 * near_sum + FAR_2 * far_sum;
    y[3] = NEAR_2 * NEAR * near_difference + (FAR_2 * FAR * far_difference + m[5]);
}

/* A: the gradient of four outputs to six points. */
SKF__INLINE void output_gradient_line(const skf__floats *y, skf__floats *m)
{
    const skf__floats near_even = y[0] + NEAR_2 * y[2], near_odd = y[1] + NEAR_2 * y[3];
    const skf__floats far_even = y[0] + FAR_2 * y[2], far_odd = y[1] + FAR_2 * y[3];
    m[0] = y[0];
    m[1] = near_even + NEAR * near_odd;
    m[2] = near_even - NEAR * near_odd;
    m[3] = far_even + FAR * far_odd;
    m[4] = far_even - FAR * far_odd;
    m[5] = y[3];
}

/* G^T: six points to the gradient of three taps. */
SKF__INLINE void weight_gradient_line(const skf__floats *u, skf__floats *w)
{
    const skf__floats near_sum = AT_NEAR * (u[1] + u[2]), far_sum = AT_FAR * (u[3] + u[4]);
    w[0] = AT_ZERO * u[0] + (near_sum + far_sum);
    w[1] = AT_NEAR * NEAR * (u[1] - u[2]) + AT_FAR * FAR * (u[3] - u[4]);
    w[2] = NEAR_2 * near_sum + (FAR_2 * far_sum + u[5]);
}

/* A square of cells, each a run of channels: cell (i, j) is at `origin + i * row + j * column`. Only the cells in rows
 * top..bottom-1 and columns left..right-1 exist; the others read as zeros and are not written. */
typedef struct {
    float *data;
    int64_t origin, row, column;
    int64_t top, bottom, left, right;
    int64_t ahead; /* from a cell to the same one of a square that comes soon, to prefetch; 0 for none */
} square;

SKF__INLINE square whole_square(float *data, int64_t row, int64_t column)
{
    return (square){data, 0, row, column, 0, SIDE, 0, SIDE, 0};
}

SKF__INLINE float *cell_or(const square *s, int32_t i, int32_t j, int64_t channel, float *missing)
{
    const bool exists = i >= s->top && i < s->bottom && j >= s->left && j < s->right;
    return exists ? s->data + (s->origin + i * s->row + j * s->column + channel) : missing;
}

enum { CHANNEL_CHUNK = 64 };

SKF__INLINE void transform_vector(line_transform line, int32_t ins, int32_t outs, float *const *from, float *const *to,
                                  const float *bias, int64_t at, int64_t read, int64_t written, int64_t read_ahead,
                                  int64_t written_ahead)
{
    skf__floats in[SIDE], out[SIDE];
    SKF__UNROLL
    for (int32_t i = 0; i < ins; i++) {
        in[i] = skf__get_first(from[i] + at, read);
        if (read_ahead)
            __builtin_prefetch(from[i] + at + read_ahead, 0, 2);
    }
    line(in, out);
    SKF__UNROLL
    for (int32_t i = 0; i < outs; i++) {
        if (bias)
            out[i] += skf__get_first(bias + at, written);
        skf__put_first(to[i] + at, out[i], written);
        if (written_ahead)
            __builtin_prefetch(to[i] + at + written_ahead, 0, 2);
    }
}

/* Transforms a square of side `ins` to one of side `outs`, down its columns and then along its rows. A `padded` target
 * takes whole vectors. All but the squares, the bias and the channels are constants. */
SKF__INLINE void transform_square(line_transform line, int32_t ins, int32_t outs, const square *source,
                                  const square *target, bool padded, const float *bias, int64_t channels)
{
    static const float zeros[CHANNEL_CHUNK];
    _Alignas(64) float between[SIDE][SIDE][CHANNEL_CHUNK], discarded[CHANNEL_CHUNK];
    float *from[SIDE], *to[SIDE];
    for (int64_t first = 0; first < channels; first += CHANNEL_CHUNK) {
        const int64_t count = skf__min(channels - first, CHANNEL_CHUNK);
        for (int32_t j = 0; j < ins; j++) {
            SKF__UNROLL
            for (int32_t i = 0; i < SIDE; i++) {
                from[i] = cell_or(source, i, j, first, (float *)zeros);
                to[i] = between[i][j];
            }
            int64_t at = 0;
            for (; at + SKF__LANES <= count; at += SKF__LANES)
                transform_vector(line, ins, outs, from, to, NULL, at, SKF__LANES, SKF__LANES, source->ahead, 0);
            if (at < count)
                transform_vector(line, ins, outs, from, to, NULL, at, count - at, SKF__LANES, 0, 0);
        }
        for (int32_t i = 0; i < outs && i < target->bottom; i++) {
            SKF__UNROLL
            for (int32_t j = 0; j < SIDE; j++) {
                from[j] = between[i][j];
                to[j] = cell_or(target, i, j, first, discarded);
            }
            const float *addend = bias ? bias + first : NULL;
            int64_t at = 0;
            for (; at + (padded ? 1 : SKF__LANES) <= count; at += SKF__LANES)
                transform_vector(line, ins, outs, from, to, addend, at, SKF__LANES, SKF__LANES, 0, target->ahead);
            if (!padded && at < count)
                transform_vector(line, ins, outs, from, to, addend, at, SKF__LANES, count - at, 0, 0);
        }
    }
}

#endif
