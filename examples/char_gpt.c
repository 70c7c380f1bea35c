/* Trains a small GPT on the bytes of a text file, then writes more text in its manner. */
#include "arguments.h"

#include <skiff.h>

enum { CONTEXT = 128, BYTES = 256 };

static void train(skf_module *gpt, skf_loader *loader, int64_t steps, double lr)
{
    skf_optimizer *optimizer = skf_adamw(gpt, lr, .betas = {0.9, 0.99}, .weight_decay = 0.1);
    skf_optimizer_add_group(optimizer, .vectors = true, .weight_decay = 0);
    skf_optimizer_set_clip(optimizer, .norm = 1);
    skf_schedule_cosine(optimizer, steps, .warmup = steps / 20, .min_lr = lr / 10);
    skf_progress *progress = skf_progress_new(steps, .label = "training");
    for (int64_t step = 0; step < steps && skf_error() == SKF_OK;) {
        skf_batch batch;
        if (!skf_loader_next(loader, &batch))
            continue; /* an epoch has ended, and the next call starts another */
        SKF_SCOPED;
        const skf_tensor logits = skf_forward(gpt, batch.x);
        const skf_tensor loss = skf_cross_entropy(skf_flatten(logits, 0, 1), skf_flatten(batch.y, 0, 1));
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        skf_progress_step(progress, loss);
        step++;
    }
    skf_progress_free(progress);
    skf_optimizer_free(optimizer);
}

/* Prints a byte, and adds it to the window of the latest ones. */
static void emit(int64_t byte, int64_t window[CONTEXT], int64_t *length)
{
    if (*length == CONTEXT) {
        *length = CONTEXT - 1;
        memmove(window, window + 1, (CONTEXT - 1) * sizeof *window);
    }
    window[(*length)++] = byte;
    putchar((byte >= ' ' && byte != 127) || byte == '\n' || byte == '\t' ? (int)byte : '?');
    fflush(stdout);
}

static void sample(skf_module *gpt, const char *prompt, int64_t count, double temperature)
{
    int64_t window[CONTEXT], length = 0;
    for (const char *c = *prompt ? prompt : "\n"; *c; c++)
        emit((unsigned char)*c, window, &length);
    skf_module_train(gpt, false);
    for (int64_t i = 0; i < count && skf_error() == SKF_OK; i++) {
        SKF_SCOPED;
        skf_set_grad(false);
        const skf_tensor logits = skf_forward(gpt, skf_from(window, SKF_DIMS(1, length), .dtype = SKF_I64));
        const skf_tensor last = skf_div(skf_select(logits, 1, -1), skf_scalar(fmax(temperature, 1e-6)));
        int64_t byte;
        if (skf_read(skf_multinomial(skf_softmax(last, -1), 1), &byte, sizeof byte) == SKF_OK)
            emit(byte, window, &length);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    const char *file = NULL, *device = "auto", *prompt = NULL, *out = NULL;
    int64_t steps = 1000, batch = 16, layers = 4, width = 128, length = 500, seed = 0;
    double lr = 2e-3, temperature = 0.8;
    const argument arguments[] = {{"FILE", "the text to learn from", .text = &file},
                                  {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
                                  {"--steps", "batches to train on", .count = &steps},
                                  {"--batch", "windows of 128 bytes in a batch", .count = &batch, .positive = true},
                                  {"--lr", "the peak learning rate", .number = &lr},
                                  {"--layers", "transformer blocks", .count = &layers, .positive = true},
                                  {"--width", "features, a multiple of 4", .count = &width, .positive = true},
                                  {"--prompt", "how the sample starts", .text = &prompt},
                                  {"--length", "bytes to sample", .count = &length},
                                  {"--temperature", "lower is more predictable", .number = &temperature},
                                  {"--seed", "of the weights, the batches and the sample", .count = &seed},
                                  {"--out", "where to save the weights", .text = &out},
                                  {0}};
    parse_arguments(argc, argv, "Trains a byte-level GPT on a text file and samples from it.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_dataset *text = skf_dataset_tokens(file, CONTEXT, .token_bytes = 1, .stride = 13);
    skf_loader *loader = skf_loader_new(text, .batch_size = batch, .shuffle = true);
    skf_module *gpt =
        skf_nn_gpt2(.vocabulary = BYTES, .context = CONTEXT, .width = width, .layers = (int32_t)layers, .heads = 4);
    if (steps && skf_loader_batches(loader) > 0)
        train(gpt, loader, steps, lr);
    if (out)
        skf_save(out, gpt);
    if (skf_error() == SKF_OK)
        sample(gpt, prompt ? prompt : "", length, temperature);

    skf_module_free(gpt);
    skf_loader_free(loader);
    return skf_error() != SKF_OK;
}
