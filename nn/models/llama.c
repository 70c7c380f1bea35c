/* Llama, Mistral and Qwen2, with the names of transformers. */
#include "core/thread.h"
#include "formats/json.h"
#include "nn/models/transformer.h"

#include <math.h>

typedef struct {
    double base, factor;
    /* Llama 3 slows by `factor` the pairs that turn less than `few_turns` times in its first context, and blends up to
     * `many_turns`. With no context, all are slowed. */
    double context, few_turns, many_turns;
} rotation;

/* The state of the model's parts. */
typedef struct {
    int64_t vocabulary, width, hidden, layers, heads, key_heads, head_width;
    int64_t window; /* of an attention module; 0 for none */
    double eps, dropout;
    bool qkv_bias, output_bias, mlp_bias;
    skf__activation activation;
    rotation rotation;
} settings;

/* [N, heads, T, head_width]. */
static skf_tensor project(skf_module *self, size_t child, skf_tensor x, int64_t heads)
{
    const skf_dims parts = SKF_DIMS(heads, ((const settings *)self->state)->head_width);
    return skf_transpose(skf__unflatten(skf_forward(self->children[child], x), -1, parts, self->kind), -3, -2);
}

static void attention_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const settings *s = self->state;
    const skf_tensor x = inputs[SKF__STREAM], cosines = inputs[SKF__COSINES], sines = inputs[SKF__SINES];
    const skf_tensor q = skf_rotary(project(self, 0, x, s->heads), cosines, sines);
    const skf_tensor k = skf_rotary(project(self, 1, x, s->key_heads), cosines, sines);
    const skf_tensor v = project(self, 2, x, s->key_heads);
    const skf_tensor mixed = skf_attention(q, k, v, .causal = true, .window = s->window, .mask = inputs[SKF__MASK],
                                           .cache = inputs[SKF__CACHE], .dropout = self->training ? s->dropout : 0);
    outputs[0] = skf_forward(self->children[3], skf_flatten(skf_transpose(mixed, -3, -2), -2, -1));
}

static skf_module *attention(const settings *s)
{
    skf_module *m = skf__layer_of_many("causal_attention", attention_forward, SKF__BLOCK_INPUTS, 1, s, sizeof *s);
    skf_module_add(m, "q_proj", skf_nn_linear(s->width, s->heads * s->head_width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "k_proj", skf_nn_linear(s->width, s->key_heads * s->head_width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "v_proj", skf_nn_linear(s->width, s->key_heads * s->head_width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "o_proj", skf_nn_linear(s->heads * s->head_width, s->width, .no_bias = !s->output_bias));
    return skf__finish(m);
}

static skf_tensor mlp_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor gate = ((const settings *)self->state)->activation(skf_forward(self->children[0], x));
    return skf_forward(self->children[2], skf_mul(gate, skf_forward(self->children[1], x)));
}

static skf_module *mlp(const settings *s)
{
    skf_module *m = skf__layer("gated_mlp", mlp_forward, s, sizeof *s);
    skf_module_add(m, "gate_proj", skf_nn_linear(s->width, s->hidden, .no_bias = !s->mlp_bias));
    skf_module_add(m, "up_proj", skf_nn_linear(s->width, s->hidden, .no_bias = !s->mlp_bias));
    skf_module_add(m, "down_proj", skf_nn_linear(s->hidden, s->width, .no_bias = !s->mlp_bias));
    return skf__finish(m);
}

static void block_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    enum { ATTENTION, MLP, FIRST_NORM, SECOND_NORM };
    skf_tensor normed[SKF__BLOCK_INPUTS];
    memcpy(normed, inputs, sizeof normed);
    normed[SKF__STREAM] = skf_forward(self->children[FIRST_NORM], inputs[SKF__STREAM]);
    const skf_tensor x = skf_add(inputs[SKF__STREAM], skf__forward_child(self, ATTENTION, normed, SKF__BLOCK_INPUTS));
    outputs[0] = skf_add(x, skf_forward(self->children[MLP], skf_forward(self->children[SECOND_NORM], x)));
}

static skf_module *block(const settings *s)
{
    skf_module *m = skf__layer_of_many(SKF__BLOCK_KIND, block_forward, SKF__BLOCK_INPUTS, 1, NULL, 0);
    skf_module_add(m, "self_attn", attention(s));
    skf_module_add(m, "mlp", mlp(s));
    skf_module_add(m, "input_layernorm", skf_nn_rms_norm(SKF_DIMS(s->width), .eps = s->eps));
    skf_module_add(m, "post_attention_layernorm", skf_nn_rms_norm(SKF_DIMS(s->width), .eps = s->eps));
    return skf__finish(m);
}

/* The angle by which each pair turns from one position to the next. */
static skf_tensor frequencies(const settings *s, const char *device)
{
    const rotation *r = &s->rotation;
    const skf_tensor pairs = skf_arange(0, (double)s->head_width, 2, .device = device);
    const skf_tensor plain =
        skf_div(skf_scalar(1.0), skf_pow(skf_scalar(r->base), skf_div(pairs, skf_scalar(s->head_width))));
    const skf_tensor slowed = skf_div(plain, skf_scalar(r->factor));
    if (r->context == 0)
        return slowed;
    const skf_tensor turns = skf_mul(plain, skf_scalar(r->context / (2 * M_PI)));
    const skf_tensor share =
        skf_clamp(skf_div(skf_sub(turns, skf_scalar(r->few_turns)), skf_scalar(r->many_turns - r->few_turns)), 0, 1);
    return skf_add(skf_mul(share, plain), skf_mul(skf_sub(skf_scalar(1), share), slowed));
}

/* In f32, as the published models were trained, since 16 bits cannot tell far positions apart. */
static void find_angles(const settings *s, skf_tensor positions, skf_tensor *cosines, skf_tensor *sines)
{
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    const skf_tensor places = skf_unsqueeze(skf_unsqueeze(skf_to(positions, .dtype = SKF_F32), -1), -3);
    const skf_tensor angles = skf_mul(places, frequencies(s, skf_device_of(positions)));
    *cosines = skf_escape(skf_cos(angles));
    *sines = skf_escape(skf_sin(angles));
}

static void body_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_tensor positions, own[SKF__BLOCK_INPUTS] = {[SKF__CACHE] = inputs[SKF__CACHE]};
    outputs[0] = SKF__POISON;
    if (!skf__locate_tokens(inputs, 0, &positions, &own[SKF__MASK], self->kind))
        return;
    find_angles(self->state, positions, &own[SKF__COSINES], &own[SKF__SINES]);
    const bool is_batch = skf_shape(inputs[SKF__STREAM]).rank > 1;
    own[SKF__STREAM] =
        skf_forward(self->children[0], is_batch ? inputs[SKF__STREAM] : skf_unsqueeze(inputs[SKF__STREAM], 0));
    const skf_tensor hidden = skf_forward(self->children[2], skf__forward_child(self, 1, own, SKF__BLOCK_INPUTS));
    outputs[0] = is_batch ? hidden : skf_squeeze(hidden, 0);
}

static void expect_whole_rotation(const skf__config *config)
{
    if (skf__positive_setting(config, "partial_rotary_factor", 1) != 1)
        skf__unsupported_setting(config, "partial_rotary_factor");
}

/* Before transformers 5, the base stood apart, and the rest was called "rope_scaling". */
static rotation read_rotation(const skf__config *config)
{
    rotation r = {.base = skf__positive_setting(config, "rope_theta", 10000), .factor = 1};
    expect_whole_rotation(config);
    const char *key = skf__setting(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const skf__config rope = {skf__setting(config, key), config->path, config->who};
    if (!rope.json || !(json_is_object(rope.json) || skf__bad_setting(config, key, "an object")))
        return r;
    if (skf__setting(&rope, "full_attention") || skf__setting(&rope, "sliding_attention"))
        skf__unsupported_setting(config, key);
    expect_whole_rotation(&rope);
    r.base = skf__positive_setting(&rope, "rope_theta", r.base);
    const char *type_key = skf__setting(&rope, "rope_type") ? "rope_type" : "type";
    const char *type = skf__text_setting(&rope, type_key, "default");
    if (strcmp(type, "default") == 0)
        return r;
    if (strcmp(type, "linear") != 0 && strcmp(type, "llama3") != 0)
        skf__unsupported_setting(config, key);
    r.factor = skf__positive_setting(&rope, "factor", 0);
    if (strcmp(type, "llama3") != 0)
        return r;
    r.context = skf__positive_setting(&rope, "original_max_position_embeddings",
                                      skf__positive_setting(config, "max_position_embeddings", 2048));
    r.few_turns = skf__positive_setting(&rope, "low_freq_factor", 0);
    r.many_turns = skf__positive_setting(&rope, "high_freq_factor", 0);
    if (r.many_turns <= r.few_turns)
        skf__bad_setting(&rope, "high_freq_factor", "above \"low_freq_factor\"");
    return r;
}

/* `usual` has the family's biases and defaults. */
static settings read_settings(const skf__config *config, settings usual)
{
    settings s = usual;
    s.vocabulary = skf__count_setting(config, "vocab_size", usual.vocabulary);
    s.width = skf__count_setting(config, "hidden_size", 4096);
    s.hidden = skf__count_setting(config, "intermediate_size", usual.hidden);
    s.layers = skf__layers_setting(config, "num_hidden_layers", 32);
    s.heads = skf__count_setting(config, "num_attention_heads", 32);
    const bool has_usual = usual.key_heads > 0 && !json_object_get(config->json, "num_key_value_heads");
    s.key_heads = skf__divisor_setting(config, "num_key_value_heads", has_usual ? usual.key_heads : s.heads, s.heads,
                                       "num_attention_heads");
    s.head_width = skf__count_setting(config, "head_dim", s.width / s.heads);
    if (s.head_width == 0 || s.head_width % 2 != 0)
        skf__bad_setting(config, "head_dim", "even; it defaults to \"hidden_size\" / \"num_attention_heads\"");
    s.eps = skf__positive_setting(config, "rms_norm_eps", 1e-6);
    s.dropout = skf__probability_setting(config, "attention_dropout", 0);
    s.activation = skf__activation_setting(config, "hidden_act", skf_silu);
    s.rotation = read_rotation(config);
    return s;
}

static int64_t read_window(const skf__config *config)
{
    return skf__count_setting(config, "sliding_window", json_object_get(config->json, "sliding_window") ? 0 : 4096);
}

static bool slides(const skf__config *config, const settings *s, int64_t layer, int64_t first_sliding)
{
    const json_t *types = skf__setting(config, "layer_types");
    if (!types)
        return layer >= first_sliding;
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    if (!type || json_array_size(types) != (size_t)s->layers)
        return skf__bad_setting(config, "layer_types", "a list with a string for each layer");
    if (strcmp(type, "sliding_attention") == 0)
        return s->window > 0 || skf__bad_setting(config, "layer_types", "all \"full_attention\" without a window");
    return strcmp(type, "full_attention") != 0 && skf__unsupported_setting(config, "layer_types");
}

static skf_module *build(const skf__config *config, const char *kind, settings s, int64_t first_sliding)
{
    const bool tied = skf__flag_setting(config, "tie_word_embeddings", false);
    if (skf_error() != SKF_OK)
        return NULL;
    skf_module *body = skf__layer_of_many("decoder", body_forward, SKF__DECODER_INPUTS, 1, &s, sizeof s);
    skf_module_add(body, "embed_tokens", skf__token_embedding(config, s.vocabulary, s.width, INT64_MIN));
    skf_module *blocks = skf__block_stack(SKF__BLOCK_INPUTS);
    for (int64_t i = 0; i < s.layers && skf_error() == SKF_OK; i++) {
        settings own = s;
        own.window = slides(config, &s, i, first_sliding) ? s.window : 0;
        skf__append(blocks, block(&own));
    }
    skf_module_add(body, "layers", skf__finish(blocks));
    skf_module_add(body, "norm", skf_nn_rms_norm(SKF_DIMS(s.width), .eps = s.eps));
    const skf__decoder sizes = {.layers = s.layers, .key_heads = s.key_heads, .head_width = s.head_width};
    return skf__decoder_with_head(kind, sizes, "model", skf__finish(body),
                                  skf_nn_linear(s.width, s.vocabulary, .no_bias = true),
                                  tied ? "model.embed_tokens.weight" : NULL);
}

skf_module *skf__build_llama(const skf__config *config)
{
    settings s = read_settings(config, (settings){.vocabulary = 32000, .hidden = 11008});
    s.qkv_bias = s.output_bias = skf__flag_setting(config, "attention_bias", false);
    s.mlp_bias = skf__flag_setting(config, "mlp_bias", false);
    return build(config, "llama", s, 0);
}

skf_module *skf__build_mistral(const skf__config *config)
{
    settings s = read_settings(config, (settings){.vocabulary = 32000, .hidden = 14336, .key_heads = 8});
    s.window = read_window(config);
    return build(config, "mistral", s, 0);
}

skf_module *skf__build_qwen2(const skf__config *config)
{
    settings s =
        read_settings(config, (settings){.vocabulary = 151936, .hidden = 22016, .key_heads = 32, .qkv_bias = true});
    s.window = skf__flag_setting(config, "use_sliding_window", false) ? read_window(config) : 0;
    return build(config, "qwen2", s, skf__integer_setting(config, "max_window_layers", 28, 0, INT32_MAX));
}
