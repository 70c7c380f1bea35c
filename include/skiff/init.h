/** @file
 * Initializers. Each overwrites a floating-point tensor without recording the write, so it takes parameters.
 *
 * A weight [out, in, kernel...] has a fan-in of in * kernel cells, and a fan-out of out * kernel cells. */
#ifndef SKIFF_INIT_H
#define SKIFF_INIT_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** One value everywhere. */
skf_status skf_init_constant_(skf_tensor t, double value);
/** Uniform in low..high. */
skf_status skf_init_uniform_(skf_tensor t, double low, double high);
/** Normal. */
skf_status skf_init_normal_(skf_tensor t, double mean, double std);
/** Normal, given that the value lies in low..high. */
skf_status skf_init_truncated_normal_(skf_tensor t, double mean, double std, double low, double high);

/** Options of the initializers that scale by a weight's shape. */
typedef struct {
    SKF__HEADER;
    double gain;  /**< Kaiming: sqrt(2), which suits ReLU; the others: 1 */
    bool fan_out; /**< Kaiming alone: scale by the fan-out rather than the fan-in */
} skf_init_options;
/** Uniform, with standard deviation gain / sqrt(fan). */
skf_status skf_init_kaiming_uniform_with(skf_tensor t, const skf_init_options *options);
/** Normal, with standard deviation gain / sqrt(fan). */
skf_status skf_init_kaiming_normal_with(skf_tensor t, const skf_init_options *options);
/** Uniform, with standard deviation gain * sqrt(2 / (fan-in + fan-out)). */
skf_status skf_init_xavier_uniform_with(skf_tensor t, const skf_init_options *options);
/** Normal, with standard deviation gain * sqrt(2 / (fan-in + fan-out)). */
skf_status skf_init_xavier_normal_with(skf_tensor t, const skf_init_options *options);
/** Random orthonormal rows, or columns if there are fewer, times gain. Axes after the first count as one. */
skf_status skf_init_orthogonal_with(skf_tensor t, const skf_init_options *options);
#define skf_init_kaiming_uniform_(...) SKF__CALL1(skf_init_kaiming_uniform_with, skf_init_options, __VA_ARGS__, )
#define skf_init_kaiming_normal_(...) SKF__CALL1(skf_init_kaiming_normal_with, skf_init_options, __VA_ARGS__, )
#define skf_init_xavier_uniform_(...) SKF__CALL1(skf_init_xavier_uniform_with, skf_init_options, __VA_ARGS__, )
#define skf_init_xavier_normal_(...) SKF__CALL1(skf_init_xavier_normal_with, skf_init_options, __VA_ARGS__, )
#define skf_init_orthogonal_(...) SKF__CALL1(skf_init_orthogonal_with, skf_init_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
