/* Small models, written as a user would, and their losses on random batches: those of tools/make_references.py. */
#ifndef SKF_TESTS_MODELS_NETWORKS_H
#define SKF_TESTS_MODELS_NETWORKS_H

#include "tests/numbers.h"

enum { CLASSES = 5, VOCABULARY = 13 };

skf_module *small_resnet(void);
skf_module *unet(int64_t width);
skf_module *small_unet(void);
skf_module *small_lstm(void);
skf_module *small_gpt(void);

/* The cross-entropy of a batch of images, against a label for each image or for each pixel. */
skf_tensor image_loss(skf_module *model, uint64_t *state, skf_dtype dtype, const char *device);
/* The cross-entropy of each next token. */
skf_tensor token_loss(skf_module *model, uint64_t *state, skf_dtype dtype, const char *device);

#endif
