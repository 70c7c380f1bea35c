/* Folders of small transformers with random weights. */
#ifndef SKF_TESTS_TINY_MODELS_H
#define SKF_TESTS_TINY_MODELS_H

#include "tests/test.h"

typedef enum { TINY_LLAMA, TINY_MISTRAL, TINY_GPT2, TINY_BERT, TINY_VIT, TINY_MODELS } tiny_model;
enum { TINY_DECODERS = TINY_BERT, TINY_VOCABULARY = 23, TINY_CONTEXT = 12 };

/* Writes only config.json. `more` is "", or further members, each after a comma. */
void write_tiny_config(const char *folder, tiny_model which, const char *more);
/* The folder has weights too. Valid until the test ends. */
const char *tiny_model_folder(tiny_model which);
skf_tensor tiny_input(tiny_model which);

#endif
