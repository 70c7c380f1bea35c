/* Trains a LoRA adapter for a published language model on a file of text. Run it again, and it carries on. */
#include "arguments.h"
#include "weights.h"

#include <limits.h>
#include <unistd.h>

static const char *data, *base = "HuggingFaceTB/SmolLM2-135M", *out = "adapter", *device = "auto";
static const char *weights = "bf16", *too_long = "keep";
static int64_t steps = 200, batch_size = 4, max_length = 512, rank = 16, save_every = 20, seed;
static double lr = 5e-4;
static bool pack, no_recompute;
static char checkpoint[PATH_MAX], origin[PATH_MAX], first_base[PATH_MAX], first_data[PATH_MAX] = "some text";

/* A checkpoint holds nothing of the frozen model, so a note beside it says which one that was. */
static bool write_origin(void)
{
    FILE *file = fopen(origin, "w");
    const bool written = file && fprintf(file, "%s\n%s\n", base, data) > 0;
    if (file && fclose(file) == 0 && written)
        return true;
    perror(origin);
    return false;
}

static void read_origin(void)
{
    FILE *file = fopen(origin, "r");
    if (!file || fscanf(file, "%4095[^\n] %4095[^\n]", first_base, first_data) != 2)
        snprintf(first_base, sizeof first_base, "an unknown model");
    if (file)
        fclose(file);
}

static bool refuse_to_resume(void)
{
    fprintf(stderr, "finetune_lm: %s holds a run of %s on %s; repeat its arguments, or choose another --out\n", out,
            first_base, first_data);
    return false;
}

static bool resume(skf_module *model, skf_optimizer *optimizer, skf_loader *loader)
{
    if (skf_load(checkpoint, model, .optimizer = optimizer, .loader = loader, .skip_frozen = true) != SKF_OK)
        return refuse_to_resume();
    printf("resuming after step %" PRId64 "\n", skf_optimizer_steps(optimizer));
    return true;
}

static bool train(skf_module *model, skf_optimizer *optimizer, skf_loader *loader, skf_metrics *curves)
{
    skf_progress *progress = skf_progress_new(steps, .done = skf_optimizer_steps(optimizer));
    double value = 0;
    for (skf_batch batch; skf_optimizer_steps(optimizer) < steps;) {
        if (!skf_loader_next(loader, &batch))
            continue; /* with the next epoch */
        SKF_SCOPED;
        const skf_tensor loss = skf_lm_loss(model, batch.x, batch.y);
        if (!isfinite(value = skf_item(loss)))
            break;
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        const int64_t step = skf_optimizer_steps(optimizer);
        skf_metrics_scalar(curves, "train/loss", step, value);
        skf_progress_step(progress, loss);
        if (step % save_every == 0 || step == steps)
            skf_save(checkpoint, model, .optimizer = optimizer, .loader = loader, .skip_frozen = true);
    }
    skf_progress_free(progress);
    if (!isfinite(value) && skf_error() == SKF_OK)
        fprintf(stderr, "finetune_lm: the loss is %g; lower --lr\n", value);
    return isfinite(value);
}

int main(int argc, char **argv)
{
    const argument arguments[] = {
        {"DATA", "plain text, or JSON Lines with \"text\", or with \"prompt\" and \"completion\"", .text = &data},
        {"--model", "a Hugging Face name, or a folder", .text = &base},
        {"--out", "the folder for the adapter, the checkpoint and the curves", .text = &out},
        {"--steps", "in all, with those of earlier runs", .count = &steps, .positive = true},
        {"--batch", "samples in a step", .count = &batch_size, .positive = true},
        {"--max-length", "tokens in a sample", .count = &max_length, .positive = true},
        {"--too-long", "what to do with a longer record", .text = &too_long, .choices = "keep|cut|skip"},
        {"--pack", "fill each sample with several records", .flag = &pack},
        {"--rank", "of the adapter", .count = &rank, .positive = true},
        {"--lr", "the peak learning rate", .number = &lr},
        {"--weights", "how to store the frozen model", .text = &weights, .choices = WEIGHT_CHOICES},
        {"--no-recompute", "keep all activations, which is faster and takes more memory", .flag = &no_recompute},
        {"--save-every", "steps between checkpoints", .count = &save_every, .positive = true},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--seed", "of the adapter and the order of the samples", .count = &seed},
        {0}};
    parse_arguments(argc, argv, "Trains a LoRA adapter for a language model, and resumes if it was stopped.",
                    arguments);
    static char folder[PATH_MAX]; /* by which peft finds a local model from anywhere */
    base = realpath(base, folder) ? folder : base;
    snprintf(checkpoint, sizeof checkpoint, "%s/checkpoint.safetensors", out);
    snprintf(origin, sizeof origin, "%s/origin.txt", out);
    const bool resumes = access(checkpoint, F_OK) == 0;
    read_origin();
    if (resumes && strcmp(first_base, base) != 0)
        return !refuse_to_resume();
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_tokenizer *tokenizer = skf_tokenizer_load(base);
    const skf_long_records rule = !strcmp(too_long, "cut")    ? SKF_LONG_CUT
                                  : !strcmp(too_long, "skip") ? SKF_LONG_SKIP
                                                              : SKF_LONG_KEEP;
    skf_dataset *samples = skf_dataset_text(data, tokenizer, .max_length = max_length, .pack = pack, .too_long = rule);
    skf_loader *loader = skf_loader_new(samples, .batch_size = batch_size, .shuffle = true);
    skf_module *model = skf_nn_pretrained(base, .weights = weight_format(weights), .recompute = !no_recompute);
    skf_lora_add(model, .rank = (int32_t)rank, .alpha = 2 * (double)rank);
    skf_module_train(model, true);
    skf_optimizer *optimizer = skf_adamw(model, lr);
    skf_optimizer_set_clip(optimizer, .norm = 1);
    skf_schedule_cosine(optimizer, steps, .warmup = steps / 20, .warmup_start = 0.1, .min_lr = lr / 10);

    bool ok = skf_error() == SKF_OK && (!resumes || resume(model, optimizer, loader));
    skf_metrics *curves = ok ? skf_metrics_new(out, .resume_step = skf_optimizer_steps(optimizer) + 1) : NULL;
    if (curves)
        printf("%" PRId64 " samples; an epoch is %" PRId64 " steps\n", skf_loader_samples(loader),
               skf_loader_batches(loader));
    ok = curves && (resumes || write_origin()) && train(model, optimizer, loader, curves) &&
         skf_lora_save(out, model, .base_model = base) == SKF_OK;
    if (ok)
        printf("saved the adapter; try it with: generate PROMPT --model %s --adapter %s\n", base, out);

    skf_metrics_free(curves);
    skf_optimizer_free(optimizer);
    skf_module_free(model);
    skf_loader_free(loader);
    skf_tokenizer_free(tokenizer);
    return !ok;
}
