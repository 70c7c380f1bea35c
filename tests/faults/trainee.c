/* The models and the stages of the runs that the tests of faults and of threads disturb. */
#include "tests/faults/trainee.h"

#include "core/dtype.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SAMPLES = 6, BATCH = 4, CLASSES = 3, TOKENS = 4 };

static skf_tensor residual(skf_module *self, skf_tensor x)
{
    return skf_relu(skf_add(skf_forward(skf_module_child_at(self, 0), x), x));
}

skf_module *new_convnet(void)
{
    skf_module *stem = skf_nn_conv2d(2, 8, .kernel = 3, .padding = 1), *block = skf_module_new(residual, 0);
    skf_module_add(block, "norm", skf_nn_batch_norm(8));
    skf_module *head = skf_nn_linear(8 * 4 * 4, CLASSES);
    return skf_nn_sequential(stem, block, skf_nn_max_pool2d(.kernel = 2), skf_nn_flatten(), skf_nn_dropout(0.25), head);
}

skf_module *new_transformer(void)
{
    return skf_nn_gpt2(.vocabulary = CLASSES, .context = TOKENS, .width = 4, .layers = 1, .heads = 2, .dropout = 0.1);
}

skf_tensor random_input(bool tokens, int64_t samples)
{
    return tokens ? skf_randint(SKF_DIMS(samples, TOKENS), 0, CLASSES) : skf_randn(SKF_DIMS(samples, 2, 8, 8));
}

trainee trainee_new(training_recipe which, uint64_t seed, int32_t workers)
{
    SKF_SCOPED;
    const bool tokens = which == TRANSFORMER_ADAM;
    skf_seed(seed);
    const skf_tensor x = random_input(tokens, SAMPLES), y = tokens ? x : skf_randint(SKF_DIMS(SAMPLES), 0, CLASSES);
    trainee t = {which, .net = tokens ? new_transformer() : new_convnet()};
    t.loader = skf_loader_new(skf_dataset_tensors(x, y), .batch_size = BATCH, .shuffle = true, .workers = workers);
    if (which == CONVNET_SCALED) {
        skf_module_to_o2(t.net, SKF_F16);
        t.scaler = skf_scaler_new(.scale = 64, .interval = 2);
    }
    t.optimizer = which == CONVNET_SGD      ? skf_sgd(t.net, 0.1, .momentum = 0.9)
                  : which == CONVNET_SCALED ? skf_muon(t.net, 0.02, .iterations = 1)
                                            : skf_adamw(t.net, 0.01);
    if (which == CONVNET_AUTOCAST) {
        skf_optimizer_set_clip(t.optimizer, .norm = 0.5);
        t.ema = skf_ema_new(t.net, 0.5);
    }
    if (tokens)
        skf_module_set_recompute(t.net, true);
    return t;
}

void trainee_free(trainee *t)
{
    skf_loader_free(t->loader);
    skf_ema_free(t->ema);
    skf_scaler_free(t->scaler);
    skf_optimizer_free(t->optimizer);
    skf_module_free(t->net);
}

static void find_gradients(trainee *t)
{
    SKF_SCOPED;
    skf_seed((uint64_t)t->stages); /* a second try drops the same elements */
    if (t->recipe == CONVNET_AUTOCAST)
        skf_autocast();
    if (t->recipe == CONVNET_SCALED)
        skf_autocast(.level = SKF_AMP_O2, .dtype = SKF_F16);
    skf_optimizer_zero_grad(t->optimizer);
    const skf_tensor logits = skf_flatten(skf_forward(t->net, t->batch.x), 0, -2);
    const skf_tensor loss = skf_cross_entropy(logits, skf_flatten(t->batch.y, 0, -1));
    skf_backward(t->scaler ? skf_scaler_scale(t->scaler, loss) : loss);
}

void trainee_advance(trainee *t)
{
    const int64_t stage = t->stages % STAGES;
    if (stage == NEXT_BATCH && !skf_loader_next(t->loader, &t->batch))
        skf_loader_next(t->loader, &t->batch);
    if (stage == GRADIENTS)
        find_gradients(t);
    if (stage == OPTIMIZER && t->scaler)
        skf_scaler_step(t->scaler, t->optimizer);
    if (stage == OPTIMIZER && !t->scaler)
        skf_optimizer_step(t->optimizer);
    if (stage == SCALER && t->scaler)
        skf_scaler_update(t->scaler);
    if (stage == AVERAGE && t->ema)
        skf_ema_update(t->ema);
    t->stages += skf_error() == SKF_OK;
}

void trainee_run_until(trainee *t, int64_t steps)
{
    while (t->stages < steps * STAGES && skf_error() == SKF_OK)
        trainee_advance(t);
}

skf_status trainee_transfer(trainee *t, __typeof__(skf_save_with) *call, const char *path)
{
    double stages = (double)t->stages;
    const skf_checkpoint_value value = {"stages", &stages};
    const skf_status status =
        call(path, t->net,
             SKF__OPTIONS(skf_checkpoint_options, .optimizer = t->optimizer, .loader = t->loader, .scaler = t->scaler,
                          .ema = t->ema, .values = &value, .value_count = 1));
    t->stages = (int64_t)stages;
    return status;
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = (hash ^ hash >> 29 ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    }
    return hash + bytes;
}

uint64_t hash_tensor(uint64_t hash, skf_tensor t)
{
    const size_t bytes = skf_numel(t) > 0 ? (size_t)skf_numel(t) * skf__dtype_size(skf_dtype_of(t)) : 0;
    void *data = calloc(bytes + 1, 1);
    if (data && skf_read(t, data, bytes) == SKF_OK)
        hash = hash_bytes(hash, data, bytes);
    free(data);
    return hash;
}

typedef struct {
    uint64_t hash;
    bool buffers;
} hashing;

static bool hash_entry(const skf_named_tensor *entry, void *user)
{
    hashing *state = user;
    if (state->buffers || !entry->is_buffer)
        state->hash = hash_tensor(state->hash, entry->tensor);
    return true;
}

uint64_t hash_module(uint64_t hash, skf_module *m, bool buffers)
{
    hashing state = {hash, buffers};
    skf_module_visit(m, hash_entry, &state);
    return state.hash;
}

uint64_t hash_trainee(trainee *t)
{
    const double counts[] = {(double)skf_optimizer_steps(t->optimizer), t->scaler ? skf_scaler_value(t->scaler) : 0};
    uint64_t hash = hash_module(hash_bytes(0, counts, sizeof counts), t->net, false);
    if (t->ema) {
        skf_ema_apply(t->ema);
        hash = hash_module(hash, t->net, false);
        skf_ema_restore(t->ema);
    }
    return hash;
}

void spend_precision_notice(void)
{
    const int real = dup(STDERR_FILENO), nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDERR_FILENO);
    for (skf_dtype dtype = SKF_F16; dtype <= SKF_BF16; dtype++) {
        SKF_SCOPED;
        skf_autocast(.dtype = dtype);
        skf_matmul(skf_ones(SKF_DIMS(2, 2)), skf_ones(SKF_DIMS(2, 2)));
    }
    dup2(real, STDERR_FILENO);
    close(real);
    close(nowhere);
}
