/* Samples of fake quantization. Its straight-through gradient is not its derivative, so the inputs are constants. */
#include "tests/samples/sample.h"

SAMPLE(fake_quantize, skf_fake_quantize(x[0], skf_scalar(0.0625)), CONSTANT(-2, 2, IMAGE));
SAMPLE(fake_quantize, skf_fake_quantize(x[0], skf_scalar(0.0078125)), CONSTANT(-2, 2, IMAGE));
SAMPLE(fake_quantize, skf_fake_quantize(x[0], skf_linspace(0.25, 1, 4), .axis = 1), CONSTANT(-2, 2, 9, 4, 5));
