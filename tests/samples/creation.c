/* Samples of the ops that make tensors from a rule or from random bits, and of dropout. */
#include "tests/samples/sample.h"

SAMPLE(arange, skf_arange(-2, 9, 0.75), NO_INPUTS);
SAMPLE(linspace, skf_linspace(-1, 2, 7), NO_INPUTS);
SAMPLE(eye, skf_eye(3, 5), NO_INPUTS);

#define RANDOM(...) SAMPLE_WITH(SAMPLE_RANDOM, __VA_ARGS__)
RANDOM(rand, skf_rand(SKF_DIMS(IMAGE)), NO_INPUTS);
RANDOM(uniform, skf_uniform(SKF_DIMS(IMAGE), -1, 3), NO_INPUTS);
RANDOM(randn, skf_randn(SKF_DIMS(IMAGE)), NO_INPUTS);
RANDOM(normal, skf_normal(SKF_DIMS(IMAGE), 1, 2), NO_INPUTS);
RANDOM(randint, skf_randint(SKF_DIMS(IMAGE), -3, 9), NO_INPUTS);
RANDOM(randperm, skf_randperm(50), NO_INPUTS);
RANDOM(multinomial, skf_multinomial(x[0], 4), POSITIVE(3, 9));
RANDOM(multinomial, skf_multinomial(x[0], 12, .replacement = true), POSITIVE(3, 9));
RANDOM(dropout, skf_dropout(x[0], 0.25), REAL(IMAGE));
RANDOM(dropout, skf_dropout(x[0], 0.5, .axes = SKF_DIMS(0, 1), .downscale_in_eval = true), REAL(IMAGE));
RANDOM(dropout, skf_dropout(x[0], 1), REAL(IMAGE));
SAMPLE(mul, skf_dropout(x[0], 0.25, .eval = true, .downscale_in_eval = true), REAL(IMAGE));
