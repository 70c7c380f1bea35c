/** @file
 * int8: post-training quantization, quantization-aware training, and integer inference on the CPU.
 *
 * Quantization is symmetric, with zero point 0: a value is an integer in -128..127 times a scale. */
#ifndef SKIFF_INT8_H
#define SKIFF_INT8_H

#include "data.h"
#include "module.h"

SKF__BEGIN_DECLS

/** Options of skf_fake_quantize_with(). */
typedef struct {
    SKF__HEADER;
    int32_t axis; /**< along which a vector of scales lies; 0 */
} skf_fake_quantize_options;
/** clamp(round(x / scale), -128, 127) * scale, in x's dtype, with ties to even. `scale` is positive, and has one
 * element or one for each position along the axis. The gradient passes straight through to x wherever nothing was
 * clamped, and `scale` gets none. */
skf_tensor skf_fake_quantize_with(skf_tensor x, skf_tensor scale, const skf_fake_quantize_options *options);
#define skf_fake_quantize(...) SKF__CALL2(skf_fake_quantize_with, skf_fake_quantize_options, __VA_ARGS__, )

/** Options of skf_int8_calibrate_with() and skf_int8_prepare_with(). */
typedef struct {
    SKF__HEADER;
    double percentile; /**< of an activation's magnitudes that its range covers, above 0; 100, which is min-max */
    int64_t batches;   /**< the most to take from the loader; one epoch */
    const char *skip;  /**< dotted names, separated by commas, of modules whose layers stay in floating point */
} skf_int8_options;
/** Quantizes m's convolution, transposed convolution and linear layers, and the residual inputs of sums that follow a
 * convolution. Ranges come from running m, unquantized and in evaluation mode, on the `x` of each batch, and become the
 * buffers "input_scale" and "output_scale". Weights stay in floating point, so m can go on training. A second call
 * measures the ranges anew. The loader is reset before and after. On failure m computes what it did. */
skf_status skf_int8_calibrate_with(skf_module *m, skf_loader *loader, const skf_int8_options *options);
#define skf_int8_calibrate(...) SKF__CALL2(skf_int8_calibrate_with, skf_int8_options, __VA_ARGS__, )
/** The same from one batch. Before skf_load() of a quantized model, it makes the buffers that the file fills. */
skf_status skf_int8_prepare_with(skf_module *m, skf_tensor example, const skf_int8_options *options);
#define skf_int8_prepare(...) SKF__CALL2(skf_int8_prepare_with, skf_int8_options, __VA_ARGS__, )

/** How quantized layers compute. */
typedef enum {
    SKF_INT8_ON,        /**< with integers for f32 on the CPU while grad and autocast are off; otherwise simulated */
    SKF_INT8_SIMULATED, /**< in floating point, on operands from skf_fake_quantize() */
    SKF_INT8_OFF        /**< as they did before they were quantized */
} skf_int8_mode;
/** Sets the mode of the quantized layers of a tree. Calibration sets SKF_INT8_ON. */
skf_status skf_int8_set_mode(skf_module *m, skf_int8_mode mode);

SKF__END_DECLS

#endif
