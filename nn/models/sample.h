/* The check that generation makes of its sampling options before it starts. */
#ifndef SKF_NN_MODELS_SAMPLE_H
#define SKF_NN_MODELS_SAMPLE_H

#include "skiff/generate.h"

bool skf__check_sampling(const skf_sample_tokens_options *options, const char *who);

#endif
