/* GPT-2, with the names and weight shapes of its published files. */
#include "nn/layers/build.h"
#include "nn/layers/weight.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_LAYERS = 4096 };
static const double initial_std = 0.02;

typedef skf_nn_gpt2_options settings; /* with the defaults filled in; the state of the model and its parts */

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
    skf__add_initialized(m, "weight", skf_normal(SKF_DIMS(in, out), 0, std), (skf__order){{1, 0, 2, 3, 4, 5, 6, 7}});
    skf__add_initialized(m, "bias", skf_zeros(SKF_DIMS(out)), skf__row_major());
    return skf__finish(m);
}

/* The last projection of a residual branch starts smaller, so that the sum of all branches keeps its size. */
static skf_module *branch_end(int64_t in, const settings *s)
{
    return projection(in, s->width, initial_std / sqrt(2.0 * s->layers));
}

static double dropout_now(const skf_module *m)
{
    return m->training ? ((const settings *)m->state)->dropout : 0;
}

static skf_tensor with_dropout(const skf_module *m, skf_tensor x)
{
    return dropout_now(m) > 0 ? skf__then(x, skf_dropout(x, dropout_now(m))) : x;
}

static skf_tensor attention_forward(skf_module *self, skf_tensor x)
{
    const settings *s = self->state;
    skf_tensor projected[3];
    skf_split(skf_forward(self->children[0], x), -1, NULL, projected, 3);
    const skf_tensor mixed = skf__attend_in_heads(
        projected, s->heads, SKF__OPTIONS(skf_attention_options, .causal = true, .dropout = dropout_now(self)));
    return with_dropout(self, skf_forward(self->children[1], mixed));
}

/* The published weights hold each layer's causal mask, which this model does not need. */
static bool is_mask(const char *name)
{
    return strcmp(name, "bias") == 0 || strcmp(name, "masked_bias") == 0;
}

static skf_module *attention(const settings *s)
{
    skf_module *m = skf__layer("causal_attention", attention_forward, s, sizeof *s);
    if (m)
        m->ignores = is_mask;
    skf_module_add(m, "c_attn", projection(s->width, 3 * s->width, initial_std));
    skf_module_add(m, "c_proj", branch_end(s->width, s));
    return skf__finish(m);
}

static skf_tensor mlp_forward(skf_module *self, skf_tensor x)
{
    return with_dropout(self, skf__run_children(self, 0, 3, x));
}

static skf_module *mlp(const settings *s)
{
    skf_module *m = skf__layer("mlp", mlp_forward, s, sizeof *s);
    skf_module_add(m, "c_fc", projection(s->width, 4 * s->width, initial_std));
    skf_module_add(m, "act", skf_nn_gelu_tanh());
    skf_module_add(m, "c_proj", branch_end(4 * s->width, s));
    return skf__finish(m);
}

static skf_tensor block_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor attended = skf__run_children(self, 0, 2, x);
    x = skf__then(attended, skf_add(x, attended));
    return skf_add(x, skf__run_children(self, 2, 4, x));
}

static skf_module *block(const settings *s)
{
    skf_module *m = skf__layer("transformer_block", block_forward, NULL, 0);
    skf_module_add(m, "ln_1", skf_nn_layer_norm(SKF_DIMS(s->width)));
    skf_module_add(m, "attn", attention(s));
    skf_module_add(m, "ln_2", skf_nn_layer_norm(SKF_DIMS(s->width)));
    skf_module_add(m, "mlp", mlp(s));
    return skf__finish(m);
}

static skf_tensor gpt2_forward(skf_module *self, skf_tensor ids)
{
    const skf__tensor *tokens = skf__resolve(ids, "gpt2");
    if (!tokens)
        return SKF__POISON;
    skf_module *places = self->children[1];
    const int64_t context = skf__is_embedding(places) ? skf_size(skf__weight_of(places).values, 0) : INT64_MAX;
    const int64_t length = tokens->shape.rank ? tokens->shape.dim[tokens->shape.rank - 1] : 0;
    if (!tokens->shape.rank || length > context) {
        skf__raise(SKF_ESHAPE, "gpt2", "token ids are %s, but must be [N, T] with T at most the context, %" PRId64,
                   SKF__DIMS_TEXT(&tokens->shape), context);
        return SKF__POISON;
    }
    skf_tensor x = skf_forward(self->children[0], ids);
    const skf_tensor positions = skf_arange(0, (double)length, 1, .dtype = SKF_I64, .device = tokens->device->name);
    x = with_dropout(self, skf__then(x, skf_add(x, skf_forward(places, positions))));
    x = skf__then(x, skf__run_children(self, 2, 4, x));
    return skf_nn_head(self->children[0], x);
}

skf_module *skf_nn_gpt2_with(const skf_nn_gpt2_options *options)
{
    const char *who = "nn_gpt2";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const settings s = {.vocabulary = options->vocabulary ? options->vocabulary : 50257,
                        .context = options->context ? options->context : 1024,
                        .width = options->width ? options->width : 768,
                        .layers = options->layers ? options->layers : 12,
                        .heads = options->heads ? options->heads : 12,
                        .dropout = skf__or_default(options->dropout, 0)};
    if (!skf__check_count(s.vocabulary, who, "vocabulary") || !skf__check_count(s.context, who, "context") ||
        !skf__check_heads(s.width, s.heads, who) || !skf__check_up_to(s.layers, MAX_LAYERS, who, "layers") ||
        !skf__check_probability(s.dropout, who, "dropout"))
        return NULL;
    skf_module *m = skf__layer("gpt2", gpt2_forward, &s, sizeof s);
    skf_module_add(m, "wte", skf__embedding(skf_normal(SKF_DIMS(s.vocabulary, s.width), 0, initial_std), NULL));
    skf_module_add(m, "wpe", skf__embedding(skf_normal(SKF_DIMS(s.context, s.width), 0, initial_std), NULL));
    skf_module *blocks = skf_nn_sequential_of(NULL, 0);
    for (int32_t i = 0; i < s.layers; i++)
        if (!skf__append(blocks, block(&s)))
            break;
    skf_module_add(m, "h", skf__finish(blocks));
    skf_module_add(m, "ln_f", skf_nn_layer_norm(SKF_DIMS(s.width)));
    return skf__finish(m);
}
