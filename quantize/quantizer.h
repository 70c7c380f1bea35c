/* The wrapper that quantizes a module's input, its output, or the product of a convolution or linear layer. */
#ifndef SKF_QUANTIZE_QUANTIZER_H
#define SKF_QUANTIZE_QUANTIZER_H

#include "nn/module.h"
#include "quantize/ops.h"

/* Whether m is a layer of a kind that can be quantized, and if so what it multiplies by. `run` is a conv layer's op,
 * and stays as it is for others. Any new handle is in the caller's scope. */
typedef skf_tensor (*skf__convolution)(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
bool skf__describe_product_layer(const skf_module *m, skf__product_layer *layer, skf__convolution *run);
/* The same for one kind each, from nn/layers/conv.c, nn/layers/linear.c and nn/models/gpt2.c. */
bool skf__describe_conv_layer(const skf_module *m, skf__product_layer *layer, skf__convolution *run);
bool skf__describe_linear_layer(const skf_module *m, skf__product_layer *layer);
bool skf__describe_projection_layer(const skf_module *m, skf__product_layer *layer);

enum { SKF__INPUT, SKF__OUTPUT, SKF__SIDES };

/* A wrapper for m, not yet its own, with the buffers that it needs: one for each side whose scale is not zero. They
 * keep their old values until skf__install_quantizer(). */
skf__module_wrapper *skf__new_quantizer(skf_module *m, const double scales[SKF__SIDES], const char *who);
/* Takes over the wrapper, frees any that m had, and writes the scales. */
bool skf__install_quantizer(skf_module *m, skf__module_wrapper *wrapper);

#endif
