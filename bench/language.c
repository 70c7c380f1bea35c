/* SmolLM2 with random weights: trained in full, trained with LoRA, and decoding. Also a published model's loss. */
#include "language.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DECODED_TOKENS = 32, TEXT_TOKENS = 512 };

static const char config[] = "{\"model_type\": \"llama\", \"vocab_size\": %" PRId64 ", \"tie_word_embeddings\": true, "
                             "\"rms_norm_eps\": 1e-5, \"rope_theta\": 1e5, \"max_position_embeddings\": 8192, "
                             "\"hidden_size\": %d, \"intermediate_size\": %d, \"num_hidden_layers\": %d, "
                             "\"num_attention_heads\": %d, \"num_key_value_heads\": %d}\n";
static const int sizes_135m[] = {576, 1536, 30, 9, 3}, sizes_1700m[] = {2048, 8192, 24, 32, 32};

static skf_module *untrained_model(int64_t vocabulary, const job_settings *settings)
{
    char folder[] = "/tmp/skiff-bench-XXXXXX", path[sizeof folder + sizeof "/config.json"];
    snprintf(path, sizeof path, "%s/config.json", mkdtemp(folder) ? folder : "");
    FILE *file = access(folder, W_OK) == 0 ? fopen(path, "we") : NULL;
    const int *sizes = settings->large ? sizes_1700m : sizes_135m;
    if (!file || fprintf(file, config, vocabulary, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]) < 0 ||
        fclose(file) != 0) {
        perror("bench: cannot write a config.json under /tmp");
        exit(EXIT_FAILURE);
    }
    skf_module *model =
        skf_nn_pretrained(folder, .untrained = true, .weights = settings->weights, .recompute = settings->recompute);
    unlink(path);
    rmdir(folder);
    return model;
}

job language_job(job j, const job_settings *settings)
{
    const workload *chosen = j.workload;
    const skf_dims shape = SKF_DIMS(j.batch, settings->tokens ? settings->tokens : chosen->cpu_input.dim[1]);
    j.model = untrained_model(chosen->classes, settings);
    j.x = skf_randint(shape, 0, chosen->classes);
    if (chosen->language == DECODING)
        return j;
    if (chosen->language == LORA_TRAINING)
        skf_lora_add(j.model, .rank = 8, .alpha = 16);
    skf_module_train(j.model, true);
    j.y = skf_randint(shape, 0, chosen->classes);
    j.optimizer = skf_adamw(j.model, settings->lr > 0 ? settings->lr : 1e-4, .weight_decay = 0.01);
    return j;
}

/* The mean of the tokens stands for a loss. */
skf_tensor decoding_step(const job *j)
{
    if (j->bf16)
        skf_autocast(.dtype = SKF_BF16);
    const skf_tensor tokens = skf_generate(j->model, j->x, .max_tokens = DECODED_TOKENS, .no_stops = true);
    return skf_mean(skf_to(tokens, .dtype = SKF_F32));
}

bool report_text_loss(const char *source, const char *path, const job_settings *settings)
{
    skf_module *model = skf_nn_pretrained(source, .weights = settings->weights);
    skf_tokenizer *tokenizer = skf_tokenizer_load(source);
    skf_dataset *text = skf_dataset_text(path, tokenizer, .format = SKF_TEXT_WHOLE,
                                         .max_length = settings->tokens ? settings->tokens : TEXT_TOKENS);
    skf_loader *loader = skf_loader_new(text, .batch_size = 1);
    double total = 0, tokens = 0;
    for (bool more = true; more && skf_error() == SKF_OK;) {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_batch batch;
        if ((more = skf_loader_next(loader, &batch))) {
            total += skf_item(skf_lm_loss(model, batch.x, batch.y, .reduction = SKF_REDUCE_SUM));
            tokens += skf_item(skf_sum(skf_ne(batch.y, skf_scalar(SKF_IGNORE))));
        }
    }
    if (skf_error() == SKF_OK)
        printf("{\"tokens\": %.0f, \"loss\": %.4f}\n", tokens, total / tokens);
    skf_loader_free(loader);
    skf_tokenizer_free(tokenizer);
    skf_module_free(model);
    return skf_error() == SKF_OK;
}
