/* Continues a text with a published language model and an optional adapter, and prints each token as it comes. */
#include "arguments.h"
#include "weights.h"

static bool show(int64_t row, int64_t token, void *stream)
{
    (void)row;
    const char *text = skf_text_stream_next(stream, token);
    return text && fputs(text, stdout) >= 0 && fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    const char *prompt = NULL, *base = NULL, *adapter = NULL, *weights = "bf16", *device = "auto";
    int64_t tokens = 128, top_k = 0, seed = 0;
    double temperature = 0, top_p = 0;
    const argument arguments[] = {
        {"PROMPT", "the text to continue", .text = &prompt},
        {"--model", "a Hugging Face name, or a folder; required", .text = &base},
        {"--adapter", "a LoRA adapter for that model, from finetune_lm or peft", .text = &adapter},
        {"--tokens", "the most to add", .count = &tokens, .positive = true},
        {"--temperature", "of sampling; without this and the next two, each token is the likeliest",
         .number = &temperature},
        {"--top-k", "sample among this many of the likeliest tokens", .count = &top_k},
        {"--top-p", "sample among the likeliest tokens that have this share of the probability", .number = &top_p},
        {"--weights", "how to store the model", .text = &weights, .choices = WEIGHT_CHOICES},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--seed", "of sampling", .count = &seed},
        {0}};
    parse_arguments(argc, argv, "Continues a text with a language model.", arguments);
    if (!base) /* an adapter would fit any model of the same shapes, so there is no default to be wrong */
        reject_argument("generate", "--model", "is missing", "");
    skf_set_device(device);
    SKF_SCOPED;
    skf_tokenizer *tokenizer = skf_tokenizer_load(base);
    skf_module *model = skf_nn_pretrained(base, .weights = weight_format(weights));
    if (adapter)
        skf_lora_load(adapter, model);
    const skf_tensor ids = skf_tokenizer_encode(tokenizer, prompt);

    /* The prompt goes through the stream too, which decides on the space before the first new token. */
    skf_text_stream *stream = skf_text_stream_new(tokenizer);
    for (int64_t i = 0; skf_error() == SKF_OK && i < skf_numel(ids); i++)
        show(0, (int64_t)skf_item(skf_select(ids, 0, i)), stream);
    skf_seed((uint64_t)seed);
    /* In a struct, a zero is the default, where the macro would take it at its word. */
    skf_generate_with(model, ids,
                      &(skf_generate_options){.struct_size = sizeof(skf_generate_options),
                                              .max_tokens = tokens,
                                              .temperature = temperature,
                                              .top_k = top_k,
                                              .top_p = top_p,
                                              .on_token = show,
                                              .user = stream});
    if (skf_error() == SKF_OK)
        puts(skf_text_stream_end(stream));

    skf_text_stream_free(stream);
    skf_module_free(model);
    skf_tokenizer_free(tokenizer);
    return skf_error() != SKF_OK;
}
