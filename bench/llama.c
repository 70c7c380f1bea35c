/* A Llama in the shape of SmolLM2-135M, written from plain ops. */
#include "formulas.h"

#include <math.h>

enum { LAYERS = 30, WIDTH = 576, HEADS = 9, KEY_HEADS = 3, HEAD = WIDTH / HEADS, HIDDEN = 1536, CONTEXT = 1024 };

static skf_tensor rms_norm(skf_tensor x, skf_tensor weight)
{
    const skf_tensor mean_square = skf_mean(skf_square(x), .axes = SKF_DIMS(-1), .keepdim = true);
    return skf_mul(skf_mul(x, skf_rsqrt(skf_add(mean_square, skf_scalar(1e-5)))), weight);
}

static skf_tensor apply(skf_module *block, const char *name, skf_tensor x)
{
    return skf_forward(skf_module_child(block, name), x);
}

/* [batch, heads, length, HEAD]. */
static skf_tensor heads_of(skf_module *block, const char *name, skf_tensor x)
{
    return skf_transpose(skf_reshape(apply(block, name, x), SKF_DIMS(skf_size(x, 0), skf_size(x, 1), -1, HEAD)), 1, 2);
}

static skf_tensor for_each_query(skf_tensor x)
{
    const int64_t batch = skf_size(x, 0), length = skf_size(x, 2);
    const skf_tensor groups =
        skf_expand(skf_unsqueeze(x, 2), SKF_DIMS(batch, KEY_HEADS, HEADS / KEY_HEADS, length, HEAD));
    return skf_reshape(groups, SKF_DIMS(batch, HEADS, length, HEAD));
}

static skf_tensor decoder_block(skf_module *block, skf_tensor x, skf_tensor cos, skf_tensor sin)
{
    SKF_SCOPED;
    skf_tensor h = rms_norm(x, skf_module_tensor(block, "first_norm"));
    const skf_tensor q = rotary(heads_of(block, "q", h), cos, sin), k = rotary(heads_of(block, "k", h), cos, sin);
    const skf_tensor attended =
        skf_attention(q, for_each_query(k), for_each_query(heads_of(block, "v", h)), .causal = true);
    x = skf_add(x, apply(block, "o", skf_flatten(skf_transpose(attended, 1, 2), 2, 3)));
    h = rms_norm(x, skf_module_tensor(block, "second_norm"));
    return skf_escape(
        skf_add(x, apply(block, "down", skf_mul(skf_silu(apply(block, "gate", h)), apply(block, "up", h)))));
}

static skf_tensor llama_forward(skf_module *self, skf_tensor ids)
{
    const skf_tensor cos = skf_narrow(skf_module_tensor(self, "cos"), 0, 0, skf_size(ids, 1));
    const skf_tensor sin = skf_narrow(skf_module_tensor(self, "sin"), 0, 0, skf_size(ids, 1));
    skf_tensor x = apply(self, "embedding", ids);
    for (int64_t i = 0; i < LAYERS; i++)
        x = decoder_block(skf_module_child_at(skf_module_child(self, "blocks"), i), x, cos, sin);
    return skf_linear(rms_norm(x, skf_module_tensor(self, "norm")), skf_module_tensor(self, "embedding.weight"),
                      SKF_NONE);
}

static skf_module *new_block(void)
{
    static const struct {
        const char *name;
        int64_t in, out;
    } layers[] = {{"q", WIDTH, WIDTH},    {"k", WIDTH, KEY_HEADS * HEAD}, {"v", WIDTH, KEY_HEADS * HEAD},
                  {"o", WIDTH, WIDTH},    {"gate", WIDTH, HIDDEN},        {"up", WIDTH, HIDDEN},
                  {"down", HIDDEN, WIDTH}};
    skf_module *block = skf_module_new(NULL, 0);
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
        skf_module_add(block, layers[i].name, skf_nn_linear(layers[i].in, layers[i].out, .no_bias = true));
    skf_module_add_parameter(block, "first_norm", skf_ones(SKF_DIMS(WIDTH)));
    skf_module_add_parameter(block, "second_norm", skf_ones(SKF_DIMS(WIDTH)));
    return block;
}

skf_module *llama(void)
{
    SKF_SCOPED;
    skf_module *model = skf_module_new(llama_forward, 0), *blocks[LAYERS];
    skf_module_add(model, "embedding", skf_nn_embedding(LLAMA_VOCABULARY, WIDTH));
    skf_init_normal_(skf_module_tensor(model, "embedding.weight"), 0, 0.02);
    for (int i = 0; i < LAYERS; i++)
        blocks[i] = new_block();
    skf_module_add(model, "blocks", skf_nn_sequential_of(blocks, LAYERS));
    skf_module_add_parameter(model, "norm", skf_ones(SKF_DIMS(WIDTH)));
    const skf_tensor rates = skf_exp(skf_mul(skf_arange(0, HEAD, 2), skf_scalar(-log(1e5) / HEAD)));
    const skf_tensor half = skf_mul(skf_unsqueeze(skf_arange(0, CONTEXT, 1), 1), rates);
    const skf_tensor angles = skf_cat((skf_tensor[]){half, half}, 2, -1);
    skf_module_add_buffer(model, "cos", skf_cos(angles));
    skf_module_add_buffer(model, "sin", skf_sin(angles));
    return model;
}
