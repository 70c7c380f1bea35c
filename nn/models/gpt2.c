/* GPT-2, with the names and weight shapes of its published files. */
#include "nn/layers/weight.h"
#include "nn/models/transformer.h"

#include <math.h>

enum { MAX_LAYERS = 4096 };
static const double initial_std = 0.02;

/* The state of the model and its parts. */
typedef struct {
    skf__decoder decoder;
    int64_t vocabulary, width, hidden;
    double eps, embedding_dropout, attention_dropout, residual_dropout;
    double scale; /* of an attention module's scores */
    bool scales_by_layer;
    skf__activation activation;
} settings;

static skf_tensor projection_forward(skf_module *self, skf_tensor x)
{
    return skf_linear(x, skf_transpose(self->members[0].handle, 0, 1), self->members[1].handle);
}

static skf__product_layer projection_as_product(const skf_module *self)
{
    return (skf__product_layer){skf_transpose(self->members[0].handle, 0, 1), self->members[1].handle, .swapped = true};
}

/* A linear layer whose weight is [in, out], but lies in memory as [out, in] does. */
static skf_module *projection(int64_t in, int64_t out, double std)
{
    skf_module *m = skf__layer("projection", projection_forward, NULL, 0);
    if (!m)
        return NULL;
    m->as_product = projection_as_product;
    skf__add_initialized(m, "weight", skf__initial_normal(SKF_DIMS(in, out), std),
                         (skf__order){{1, 0, 2, 3, 4, 5, 6, 7}});
    skf__add_initialized(m, "bias", skf_zeros(SKF_DIMS(out)), skf__row_major());
    return skf__finish(m);
}

/* The last projection of a residual branch starts smaller, so that the sum of all branches keeps its size. */
static skf_module *branch_end(int64_t in, const settings *s)
{
    return projection(in, s->width, initial_std / sqrt(2.0 * (double)s->decoder.layers));
}

static void attention_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const settings *s = self->state;
    skf_tensor projected[3];
    skf_split(skf_forward(self->children[0], inputs[SKF__STREAM]), -1, NULL, projected, 3);
    const skf_tensor mixed = skf__attend_in_heads(
        projected, s->decoder.key_heads,
        SKF__OPTIONS(skf_attention_options, .causal = true, .mask = inputs[SKF__MASK], .cache = inputs[SKF__CACHE],
                     .scale = s->scale, .dropout = self->training ? s->attention_dropout : 0));
    outputs[0] = skf__dropped(self, skf_forward(self->children[1], mixed), s->residual_dropout);
}

/* The published weights hold each layer's causal mask, which this model does not need. */
static bool is_mask(const char *name)
{
    return strcmp(name, "bias") == 0 || strcmp(name, "masked_bias") == 0;
}

static skf_module *attention(const settings *s)
{
    skf_module *m = skf__layer_of_many("causal_attention", attention_forward, SKF__DECODER_INPUTS, 1, s, sizeof *s);
    if (m)
        m->ignores = is_mask;
    skf_module_add(m, "c_attn", projection(s->width, 3 * s->width, initial_std));
    skf_module_add(m, "c_proj", branch_end(s->width, s));
    return skf__finish(m);
}

static skf_tensor activation_forward(skf_module *self, skf_tensor x)
{
    return (*(const skf__activation *)self->state)(x);
}

static skf_tensor mlp_forward(skf_module *self, skf_tensor x)
{
    return skf__dropped(self, skf__run_children(self, 0, 3, x), ((const settings *)self->state)->residual_dropout);
}

static skf_module *mlp(const settings *s)
{
    skf_module *m = skf__layer("mlp", mlp_forward, s, sizeof *s);
    skf_module_add(m, "c_fc", projection(s->width, s->hidden, initial_std));
    skf_module_add(m, "act",
                   s->activation == skf_gelu_tanh
                       ? skf_nn_gelu_tanh()
                       : skf__layer("activation", activation_forward, &s->activation, sizeof s->activation));
    skf_module_add(m, "c_proj", branch_end(s->hidden, s));
    return skf__finish(m);
}

static void block_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor normed = skf_forward(self->children[0], inputs[SKF__STREAM]);
    const skf_tensor own[] = {normed, inputs[SKF__MASK], inputs[SKF__CACHE]};
    const skf_tensor attended = skf__then(normed, skf__forward_child(self, 1, own, SKF__DECODER_INPUTS));
    const skf_tensor x = skf__then(attended, skf_add(inputs[SKF__STREAM], attended));
    outputs[0] = skf_add(x, skf__run_children(self, 2, 4, x));
}

static skf_module *block(const settings *s)
{
    skf_module *m = skf__layer_of_many(SKF__BLOCK_KIND, block_forward, SKF__DECODER_INPUTS, 1, NULL, 0);
    skf_module_add(m, "ln_1", skf_nn_layer_norm(SKF_DIMS(s->width), .eps = s->eps));
    skf_module_add(m, "attn", attention(s));
    skf_module_add(m, "ln_2", skf_nn_layer_norm(SKF_DIMS(s->width), .eps = s->eps));
    skf_module_add(m, "mlp", mlp(s));
    return skf__finish(m);
}

static skf_tensor last_hidden_state(skf_module *self, const skf_tensor *inputs)
{
    skf_module *places = self->children[1];
    const int64_t context = skf__is_embedding(places) ? skf_size(skf__weight_of(places).values, 0) : 0;
    skf_tensor positions, own[SKF__DECODER_INPUTS] = {[SKF__CACHE] = inputs[SKF__CACHE]};
    if (!skf__locate_tokens(inputs, context, &positions, &own[SKF__MASK], "gpt2"))
        return SKF__POISON;
    skf_tensor x = skf_forward(self->children[0], inputs[SKF__STREAM]);
    x = skf__then(x, skf_add(x, skf_forward(places, positions)));
    own[SKF__STREAM] = skf__dropped(self, x, ((const settings *)self->state)->embedding_dropout);
    x = skf__then(own[SKF__STREAM], skf__forward_child(self, 2, own, SKF__DECODER_INPUTS));
    return skf__then(x, skf_forward(self->children[3], x));
}

static void body_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = last_hidden_state(self, inputs);
}

/* The embeddings, the blocks and the last norm, under a module that runs `forward`. */
static skf_module *body(const char *kind, skf_forward_function forward, const settings *s)
{
    skf_module *m = skf__layer_of_many(kind, forward, SKF__DECODER_INPUTS, 1, s, sizeof *s);
    skf_module_add(m, "wte", skf__embedding(skf__initial_normal(SKF_DIMS(s->vocabulary, s->width), initial_std), NULL));
    skf_module_add(m, "wpe",
                   skf__embedding(skf__initial_normal(SKF_DIMS(s->decoder.context, s->width), initial_std), NULL));
    skf_module *blocks = skf__block_stack(SKF__DECODER_INPUTS);
    for (int64_t i = 0; i < s->decoder.layers; i++) {
        settings own = *s;
        own.scale /= s->scales_by_layer ? (double)(i + 1) : 1;
        if (!skf__append(blocks, block(&own)))
            break;
    }
    skf_module_add(m, "h", skf__finish(blocks));
    skf_module_add(m, "ln_f", skf_nn_layer_norm(SKF_DIMS(s->width), .eps = s->eps));
    return skf__finish(m);
}

skf_module *skf_nn_gpt2_with(const skf_nn_gpt2_options *options)
{
    const char *who = "nn_gpt2";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const double dropout = skf__or_default(options->dropout, 0);
    settings s = {{.body = last_hidden_state,
                   .layers = options->layers ? options->layers : 12,
                   .key_heads = options->heads ? options->heads : 12,
                   .context = options->context ? options->context : 1024},
                  .vocabulary = options->vocabulary ? options->vocabulary : 50257,
                  .width = options->width ? options->width : 768,
                  .eps = 1e-5,
                  .embedding_dropout = dropout,
                  .attention_dropout = dropout,
                  .residual_dropout = dropout,
                  .activation = skf_gelu_tanh};
    if (!skf__check_count(s.vocabulary, who, "vocabulary") || !skf__check_count(s.decoder.context, who, "context") ||
        !skf__check_heads(s.width, s.decoder.key_heads, who) ||
        !skf__check_up_to(s.decoder.layers, MAX_LAYERS, who, "layers") ||
        !skf__check_probability(dropout, who, "dropout"))
        return NULL;
    s.hidden = 4 * s.width;
    s.decoder.head_width = s.width / s.decoder.key_heads;
    s.scale = 1 / sqrt((double)s.decoder.head_width);
    return body("gpt2", skf__decoder_forward, &s);
}

skf_module *skf__build_gpt2(const skf__config *config)
{
    settings s = {.vocabulary = skf__count_setting(config, "vocab_size", 50257)};
    s.width = skf__count_setting(config, "n_embd", 768);
    s.hidden = skf__count_setting(config, "n_inner", 4 * s.width);
    s.decoder.layers = skf__layers_setting(config, "n_layer", 12);
    s.decoder.key_heads = skf__divisor_setting(config, "n_head", 12, s.width, "n_embd");
    s.decoder.head_width = s.width / s.decoder.key_heads;
    s.decoder.context = skf__count_setting(config, "n_positions", 1024);
    s.eps = skf__positive_setting(config, "layer_norm_epsilon", 1e-5);
    s.embedding_dropout = skf__probability_setting(config, "embd_pdrop", 0.1);
    s.attention_dropout = skf__probability_setting(config, "attn_pdrop", 0.1);
    s.residual_dropout = skf__probability_setting(config, "resid_pdrop", 0.1);
    s.scale = skf__flag_setting(config, "scale_attn_weights", true) ? 1 / sqrt((double)s.decoder.head_width) : 1;
    s.scales_by_layer = skf__flag_setting(config, "scale_attn_by_inverse_layer_idx", false);
    s.activation = skf__activation_setting(config, "activation_function", skf_gelu_tanh);
    const bool tied = skf__flag_setting(config, "tie_word_embeddings", true);
    if (skf_error() != SKF_OK)
        return NULL;
    return skf__decoder_with_head("gpt2", s.decoder, "transformer", body("decoder", body_forward, &s),
                                  skf_nn_linear(s.width, s.vocabulary, .no_bias = true),
                                  tied ? "transformer.wte.weight" : NULL);
}
