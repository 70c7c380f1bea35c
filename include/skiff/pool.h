/** @file
 * Pooling of floating-point [N, C, ...] over one to three spatial axes. */
#ifndef SKIFF_POOL_H
#define SKIFF_POOL_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of the max and average pools. A singular field sets every spatial axis and its plural sets each. Setting
 * both is an error. */
typedef struct {
    SKF__HEADER;
    int32_t kernel, kernels[3];      /**< required */
    int32_t stride, strides[3];      /**< the kernel */
    int32_t padding, paddings[3][2]; /**< {before, after} per axis */
    int32_t dilation, dilations[3];  /**< 1 */
    skf_pad_mode pad_mode;           /**< SKF_PAD_EXPLICIT; SAME and VALID take no explicit padding */
    skf_data_format data_format;     /**< SKF_NCHW */
    bool ceil_mode;                  /**< keep a last, partial window, unless it starts in the end padding */
    bool exclude_padding;            /**< an average divides by the cells inside the input only */
    /** Max pools: if not NULL, receives each maximum's row-major position among the spatial axes, as SKF_I64. */
    skf_tensor *indices;
} skf_pool_options;

/** Options of the adaptive and global pools. */
typedef struct {
    SKF__HEADER;
    int32_t size, sizes[3];      /**< of the output, 1; global pools take none */
    skf_data_format data_format; /**< SKF_NCHW */
    skf_tensor *indices;         /**< as in skf_pool_options */
} skf_adaptive_pool_options;

/** The largest value of each 1-D window. NaN wins, and the first of a tie gets the gradient. */
skf_tensor skf_max_pool1d_with(skf_tensor x, const skf_pool_options *options);
/** The largest value of each 2-D window. */
skf_tensor skf_max_pool2d_with(skf_tensor x, const skf_pool_options *options);
/** The largest value of each 3-D window. */
skf_tensor skf_max_pool3d_with(skf_tensor x, const skf_pool_options *options);
/** The mean of each 1-D window. */
skf_tensor skf_avg_pool1d_with(skf_tensor x, const skf_pool_options *options);
/** The mean of each 2-D window. */
skf_tensor skf_avg_pool2d_with(skf_tensor x, const skf_pool_options *options);
/** The mean of each 3-D window. */
skf_tensor skf_avg_pool3d_with(skf_tensor x, const skf_pool_options *options);
/** The largest value of 1-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_max_pool1d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The largest value of 2-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_max_pool2d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The largest value of 3-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_max_pool3d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The mean of 1-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_avg_pool1d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The mean of 2-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_avg_pool2d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The mean of 3-D windows that cut the input into the output's size. */
skf_tensor skf_adaptive_avg_pool3d_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The largest value over all spatial axes, which keep length 1. */
skf_tensor skf_global_max_pool_with(skf_tensor x, const skf_adaptive_pool_options *options);
/** The mean over all spatial axes, which keep length 1. */
skf_tensor skf_global_avg_pool_with(skf_tensor x, const skf_adaptive_pool_options *options);
#define skf_max_pool1d(...) SKF__CALL1(skf_max_pool1d_with, skf_pool_options, __VA_ARGS__, )
#define skf_max_pool2d(...) SKF__CALL1(skf_max_pool2d_with, skf_pool_options, __VA_ARGS__, )
#define skf_max_pool3d(...) SKF__CALL1(skf_max_pool3d_with, skf_pool_options, __VA_ARGS__, )
#define skf_avg_pool1d(...) SKF__CALL1(skf_avg_pool1d_with, skf_pool_options, __VA_ARGS__, )
#define skf_avg_pool2d(...) SKF__CALL1(skf_avg_pool2d_with, skf_pool_options, __VA_ARGS__, )
#define skf_avg_pool3d(...) SKF__CALL1(skf_avg_pool3d_with, skf_pool_options, __VA_ARGS__, )
#define skf_adaptive_max_pool1d(...) SKF__CALL1(skf_adaptive_max_pool1d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_adaptive_max_pool2d(...) SKF__CALL1(skf_adaptive_max_pool2d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_adaptive_max_pool3d(...) SKF__CALL1(skf_adaptive_max_pool3d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_adaptive_avg_pool1d(...) SKF__CALL1(skf_adaptive_avg_pool1d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_adaptive_avg_pool2d(...) SKF__CALL1(skf_adaptive_avg_pool2d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_adaptive_avg_pool3d(...) SKF__CALL1(skf_adaptive_avg_pool3d_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_global_max_pool(...) SKF__CALL1(skf_global_max_pool_with, skf_adaptive_pool_options, __VA_ARGS__, )
#define skf_global_avg_pool(...) SKF__CALL1(skf_global_avg_pool_with, skf_adaptive_pool_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
