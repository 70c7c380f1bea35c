/* The wrapper that quantizes a module's input, its output, or the product of a convolution or linear layer. */
#ifndef SKF_QUANTIZE_QUANTIZER_H
#define SKF_QUANTIZE_QUANTIZER_H

#include "quantize/ops.h"

enum { SKF__INPUT, SKF__OUTPUT, SKF__SIDES };

/* A wrapper for m, not yet its own, with the buffers that it needs: one for each side whose scale is not zero. They
 * keep their old values until skf__install_quantizer(). */
skf__module_wrapper *skf__new_quantizer(skf_module *m, const double scales[SKF__SIDES], const char *who);
/* Takes over the wrapper, frees any that m had, and writes the scales. */
bool skf__install_quantizer(skf_module *m, skf__module_wrapper *wrapper);

#endif
