/* Small models and gradients for the training tests. */
#ifndef SKF_TESTS_TRAIN_TRAINING_H
#define SKF_TESTS_TRAIN_TRAINING_H

#include "tests/test.h"

#define VECTOR(...) skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(sizeof(SKF_FLOATS(__VA_ARGS__)) / sizeof(float)))

/* A module whose one parameter is called "w". */
skf_module *holder(skf_tensor initial);
skf_tensor weight(skf_module *m);
/* Adds `grad` to a leaf's gradient, by way of a backward pass. */
void add_grad(skf_tensor leaf, skf_tensor grad);
/* One step of a holder's optimizer with this gradient. */
void step_with(skf_optimizer *o, skf_module *m, skf_tensor grad);
/* Every tensor of the two has the same values. */
void assert_same_state(skf_module *a, skf_module *b, double tolerance);

/* A file's bytes and a final zero, to be freed. */
char *read_file(const char *path, size_t *bytes);
void write_file(const char *path, const void *data, size_t bytes);
/* Sends stderr to a file; the second call undoes that and returns the text, to be freed. */
void capture_stderr(void);
char *captured_stderr(void);

#endif
