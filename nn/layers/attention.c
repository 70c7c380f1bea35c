/* The multi-head attention layer. */
#include "nn/layers/build.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    int64_t heads;
    double dropout;
    bool batch_first, causal;
    skf_tensor packed;     /* the three weights as one, or none if their widths differ */
    skf_tensor weights[3]; /* otherwise */
    skf_tensor bias;
} attention;

skf_tensor skf__attend_in_heads(const skf_tensor projected[3], int64_t heads, const skf_attention_options *options)
{
    const skf_scope scope = skf_scope_begin();
    skf_tensor split[3];
    for (int i = 0; i < 3; i++) {
        const skf_dims parts = SKF_DIMS(heads, skf_size(projected[i], -1) / heads);
        split[i] = skf_transpose(skf__unflatten(projected[i], -1, parts, "attention"), -3, -2);
    }
    const skf_tensor mixed = skf_attention_with(split[0], split[1], split[2], options);
    return skf__scope_return(scope, skf_flatten(skf_transpose(mixed, -3, -2), -2, -1));
}

static void project(const attention *layer, const skf_tensor inputs[3], skf_tensor projected[3])
{
    const bool packed = !skf_is_none(layer->packed);
    if (packed && inputs[0].id == inputs[1].id && inputs[0].id == inputs[2].id) {
        skf_split(skf_linear(inputs[0], layer->packed, layer->bias), -1, NULL, projected, 3);
        return;
    }
    skf_tensor weights[3] = {layer->weights[0], layer->weights[1], layer->weights[2]}, biases[3] = {{0}};
    if (packed)
        skf_split(layer->packed, 0, NULL, weights, 3);
    if (!skf_is_none(layer->bias))
        skf_split(layer->bias, 0, NULL, biases, 3);
    for (int i = 0; i < 3; i++)
        projected[i] = skf_linear(inputs[i], weights[i], biases[i]);
}

static skf_tensor attend(skf_module *m, const skf_tensor inputs[3], skf_tensor mask)
{
    const attention *layer = m->state;
    int32_t rank = 0;
    for (int i = 0; i < 3; i++) {
        const skf__tensor *t = skf__resolve(inputs[i], m->kind);
        if (!t)
            return SKF__POISON;
        rank = i ? rank : t->shape.rank;
        if (t->shape.rank != rank || rank < 2 || rank > 3) {
            skf__raise(SKF_ESHAPE, m->kind, "an input is %s, but all must be %s or all [T, width]",
                       SKF__DIMS_TEXT(&t->shape), layer->batch_first ? "[N, T, width]" : "[T, N, width]");
            return SKF__POISON;
        }
    }
    const bool time_first = rank == 3 && !layer->batch_first;
    skf_tensor projected[3];
    project(layer, inputs, projected);
    for (int i = 0; time_first && i < 3; i++)
        projected[i] = skf_transpose(projected[i], 0, 1);
    const skf_tensor mixed =
        skf__attend_in_heads(projected, layer->heads,
                             SKF__OPTIONS(skf_attention_options, .mask = mask, .causal = layer->causal,
                                          .dropout = m->training ? layer->dropout : 0));
    return skf_forward(m->children[0], time_first ? skf_transpose(mixed, 0, 1) : mixed);
}

static void attention_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor key = skf_is_none(inputs[1]) ? inputs[0] : inputs[1];
    outputs[0] =
        attend(self, (const skf_tensor[]){inputs[0], key, skf_is_none(inputs[2]) ? key : inputs[2]}, inputs[3]);
}

skf_tensor skf_nn_attention_forward(skf_module *m, skf_tensor query, skf_tensor key, skf_tensor value, skf_tensor mask)
{
    SKF__BLAME("nn_attention_forward");
    skf_tensor mixed = SKF__POISON;
    if (skf__check_layer(m, attention_forward, "nn_attention_forward", "multihead_attention"))
        skf__run_module(m, (const skf_tensor[]){query, key, value, mask}, 4, &mixed, 1);
    return mixed;
}

static skf_tensor add_xavier(skf_module *m, const char *name, int64_t out, int64_t in)
{
    return skf__add_uniform(m, name, SKF_DIMS(out, in), sqrt(6 / (double)(in + out)));
}

bool skf__check_heads(int64_t width, int64_t heads, const char *who)
{
    return skf__check_count(width, who, "width") && skf__check_count(heads, who, "heads") &&
           (width % heads == 0 ||
            skf__fail(SKF_EINVAL, who, "heads=%" PRId64 " must divide width=%" PRId64, heads, width));
}

skf_module *skf_nn_multihead_attention_with(int64_t width, int64_t heads, const skf_nn_attention_options *options)
{
    const char *who = "nn_multihead_attention";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const int64_t key_width = options->key_width ? options->key_width : width;
    const int64_t value_width = options->value_width ? options->value_width : width;
    if (!skf__check_heads(width, heads, who) || !skf__check_count(key_width, who, "key_width") ||
        !skf__check_count(value_width, who, "value_width") || !skf__check_probability(options->dropout, who, "dropout"))
        return NULL;
    const attention initial = {heads, options->dropout, options->batch_first, .causal = options->causal};
    skf_module *m = skf__layer_of_many(skf__kind_of(who), attention_forward, 4, 1, &initial, sizeof initial);
    if (!m)
        return NULL;
    attention *layer = m->state;
    if (key_width == width && value_width == width) {
        layer->packed = add_xavier(m, "in_proj_weight", 3 * width, width);
    } else {
        layer->weights[0] = add_xavier(m, "q_proj_weight", width, width);
        layer->weights[1] = add_xavier(m, "k_proj_weight", width, key_width);
        layer->weights[2] = add_xavier(m, "v_proj_weight", width, value_width);
    }
    skf_module_add(m, "out_proj", skf_nn_linear(width, width, .no_bias = options->no_bias));
    if (!options->no_bias) {
        layer->bias = skf__add_initialized(m, "in_proj_bias", skf_zeros(SKF_DIMS(3 * width)), skf__row_major());
        m->incomplete |= skf_init_constant_(skf_module_tensor(m, "out_proj.bias"), 0) != SKF_OK;
    }
    return skf__finish(m);
}
