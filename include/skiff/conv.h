/** @file
 * Convolutions over one, two and three axes, plain and transposed. */
#ifndef SKIFF_CONV_H
#define SKIFF_CONV_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of every convolution. A singular field sets every spatial axis and its plural sets each. Setting both is an
 * error. */
typedef struct {
    SKF__HEADER;
    skf_tensor bias;                            /**< [out], or none */
    int32_t stride, strides[3];                 /**< 1 */
    int32_t padding, paddings[3][2];            /**< zeros to add, as {before, after} per axis */
    int32_t dilation, dilations[3];             /**< 1 */
    int32_t output_padding, output_paddings[3]; /**< transposed only: cells to append, fewer than stride or dilation */
    int32_t groups;                             /**< 1; it divides both channel counts */
    skf_pad_mode pad_mode;                      /**< SAME and VALID take no explicit padding */
    skf_data_format data_format;                /**< of x and the result; the weight's axes never change */
} skf_conv_options;

/** Cross-correlates x [batch, in, length] with weight [out, in / groups, kernel], in one floating-point dtype. Each
 * axis gives (length + before + after - dilation * (kernel - 1) - 1) / stride + 1 outputs, and a window larger than its
 * padded input is SKF_ESHAPE. */
skf_tensor skf_conv1d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
/** The same for x [batch, in, height, width] and weight [out, in / groups, height, width]. */
skf_tensor skf_conv2d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
/** The same for x [batch, in, depth, height, width] and weight [out, in / groups, depth, height, width]. */
skf_tensor skf_conv3d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
#define skf_conv1d(...) SKF__CALL2(skf_conv1d_with, skf_conv_options, __VA_ARGS__, )
#define skf_conv2d(...) SKF__CALL2(skf_conv2d_with, skf_conv_options, __VA_ARGS__, )
#define skf_conv3d(...) SKF__CALL2(skf_conv3d_with, skf_conv_options, __VA_ARGS__, )

/** The adjoint of skf_conv1d_with(), for x [batch, in, length] and weight [in, out / groups, kernel]. Each axis gives
 * (length - 1) * stride - before - after + dilation * (kernel - 1) + 1 + output_padding outputs, or length * stride
 * with SKF_PAD_SAME. */
skf_tensor skf_conv_transpose1d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
/** The same over two axes. */
skf_tensor skf_conv_transpose2d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
/** The same over three axes. */
skf_tensor skf_conv_transpose3d_with(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
#define skf_conv_transpose1d(...) SKF__CALL2(skf_conv_transpose1d_with, skf_conv_options, __VA_ARGS__, )
#define skf_conv_transpose2d(...) SKF__CALL2(skf_conv_transpose2d_with, skf_conv_options, __VA_ARGS__, )
#define skf_conv_transpose3d(...) SKF__CALL2(skf_conv_transpose3d_with, skf_conv_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
