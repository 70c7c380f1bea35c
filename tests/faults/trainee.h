/* Small whole training runs, and hashes that tell whether two of them have the same bits. Nothing here asserts. */
#ifndef SKF_TESTS_FAULTS_TRAINEE_H
#define SKF_TESTS_FAULTS_TRAINEE_H

#include "tests/test.h"

typedef enum {
    CONVNET_SGD,      /* f32 */
    CONVNET_AUTOCAST, /* bf16, with AdamW, clipping and a moving average */
    CONVNET_SCALED,   /* f16 at O2, with a loss scaler and Muon */
    TRANSFORMER_ADAM, /* f32, and recomputed in the backward pass */
    RECIPES
} training_recipe;

/* The stages of a step. */
enum { NEXT_BATCH, GRADIENTS, OPTIMIZER, SCALER, AVERAGE, STAGES };

typedef struct {
    training_recipe recipe;
    skf_module *net;
    skf_optimizer *optimizer;
    skf_scaler *scaler;
    skf_ema *ema;
    skf_loader *loader;
    skf_batch batch;
    int64_t stages; /* done so far, over all steps */
} trainee;

/* For [N, 2, 8, 8], to 3 classes. Its activations are large enough to be fused. */
skf_module *new_convnet(void);
/* For token ids [N, 4] under 3, to [N, 4, 3]. */
skf_module *new_transformer(void);
/* A batch for one of the two. */
skf_tensor random_input(bool tokens, int64_t samples);

/* After an error some members are NULL, and it can still be freed. */
trainee trainee_new(training_recipe which, uint64_t seed, int32_t workers);
void trainee_free(trainee *t);
/* Runs the next stage, which is the same one again if it fails. */
void trainee_advance(trainee *t);
/* Advances until that many steps are done, or an error is pending. */
void trainee_run_until(trainee *t, int64_t steps);
/* `call` is skf_save_with or skf_load_with. */
skf_status trainee_transfer(trainee *t, __typeof__(skf_save_with) *call, const char *path);

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);
uint64_t hash_tensor(uint64_t hash, skf_tensor t);
uint64_t hash_module(uint64_t hash, skf_module *m, bool buffers);
/* The parameters, their averages, and the counts of the optimizer and the scaler. */
uint64_t hash_trainee(trainee *t);

/* Has the notice that low precision is slow here, which a process gets once, printed to nowhere. */
void spend_precision_notice(void);

#endif
