/* The vision transformer with a classifier, with the names of transformers. */
#include "formats/json.h"
#include "nn/models/encoder.h"

#include <inttypes.h>

typedef struct {
    skf__encoder common;
    int64_t image, patch, channels;
    bool qkv_bias;
} settings;

static const skf__encoder *common_of(const skf_module *m)
{
    return m->state;
}

static skf_tensor patches_forward(skf_module *self, skf_tensor images)
{
    const settings *s = self->state;
    const skf__tensor *t = skf__resolve(images, self->kind);
    if (!t)
        return SKF__POISON;
    if (skf__same_dims(&t->shape, &SKF_DIMS(t->shape.dim[0], s->channels, s->image, s->image)))
        return skf_transpose(skf_flatten(skf_forward(self->children[0], images), 2, 3), 1, 2);
    skf__raise(SKF_ESHAPE, self->kind, "the images are %s, but must be [N, %" PRId64 ", %" PRId64 ", %" PRId64 "]",
               SKF__DIMS_TEXT(&t->shape), s->channels, s->image, s->image);
    return SKF__POISON;
}

static skf_tensor embeddings_forward(skf_module *self, skf_tensor images)
{
    const skf_tensor patches = skf_forward(self->children[0], images);
    const skf_tensor first = skf_expand(self->members[0].handle, SKF_DIMS(skf_size(patches, 0), 1, -1));
    const skf_tensor tokens = skf_cat((const skf_tensor[]){first, patches}, 2, 1);
    return skf__dropped(self, skf_add(tokens, self->members[1].handle), common_of(self)->dropout);
}

static skf_module *embeddings(const settings *s)
{
    const int64_t width = s->common.width, side = s->image / s->patch;
    skf_module *m = skf__layer("embeddings", embeddings_forward, s, sizeof *s);
    skf__add_initialized(m, "cls_token", skf__initial_normal(SKF_DIMS(1, 1, width), 1), skf__row_major());
    skf__add_initialized(m, "position_embeddings", skf__initial_normal(SKF_DIMS(1, side * side + 1, width), 1),
                         skf__row_major());
    skf_module *patches = skf__layer("patches", patches_forward, s, sizeof *s);
    skf_module_add(patches, "projection",
                   skf_nn_conv2d(s->channels, width, .kernel = (int32_t)s->patch, .stride = (int32_t)s->patch));
    skf_module_add(m, "patch_embeddings", skf__finish(patches));
    return skf__finish(m);
}

static skf_tensor attention_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor mixed = skf__self_attention(self, x, SKF_NONE);
    return skf__dropped(self, skf_forward(self->children[3], mixed), common_of(self)->dropout);
}

static skf_module *attention(const settings *s)
{
    const int64_t width = s->common.width;
    skf_module *m = skf__layer("self_attention", attention_forward, s, sizeof *s);
    skf_module_add(m, "q_proj", skf_nn_linear(width, width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "k_proj", skf_nn_linear(width, width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "v_proj", skf_nn_linear(width, width, .no_bias = !s->qkv_bias));
    skf_module_add(m, "o_proj", skf_nn_linear(width, width));
    return skf__finish(m);
}

static skf_tensor mlp_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor hidden = common_of(self)->activation(skf_forward(self->children[0], x));
    return skf__dropped(self, skf_forward(self->children[1], hidden), common_of(self)->dropout);
}

static skf_tensor block_forward(skf_module *self, skf_tensor x)
{
    x = skf_add(x, skf_forward(self->children[0], skf_forward(self->children[1], x)));
    return skf_add(x, skf__run_children(self, 2, 4, x));
}

static skf_module *block(const settings *s)
{
    skf_module *m = skf__layer(SKF__BLOCK_KIND, block_forward, NULL, 0);
    skf_module_add(m, "attention", attention(s));
    skf_module_add(m, "layernorm_before", skf__encoder_norm(&s->common));
    skf_module_add(m, "layernorm_after", skf__encoder_norm(&s->common));
    skf_module *mlp = skf__layer("mlp", mlp_forward, s, sizeof *s);
    skf_module_add(mlp, "fc1", skf_nn_linear(s->common.width, s->common.hidden));
    skf_module_add(mlp, "fc2", skf_nn_linear(s->common.hidden, s->common.width));
    skf_module_add(m, "mlp", skf__finish(mlp));
    return skf__finish(m);
}

static skf_module *body(const settings *s)
{
    skf_module *m = skf__layer("encoder", skf__sequential_forward, NULL, 0);
    skf_module_add(m, "embeddings", embeddings(s));
    skf_module *blocks = skf__block_stack(1);
    for (int64_t i = 0; i < s->common.layers && skf_error() == SKF_OK; i++)
        skf__append(blocks, block(s));
    skf_module_add(m, "layers", skf__finish(blocks));
    skf_module_add(m, "layernorm", skf__encoder_norm(&s->common));
    return skf__finish(m);
}

static void vit_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[1] = skf_forward(self->children[0], inputs[0]);
    outputs[0] = skf_forward(self->children[1], skf_select(outputs[1], 1, 0));
}

skf_module *skf__build_vit(const skf__config *config)
{
    settings s = {.common = skf__read_encoder(config, 0)};
    if (json_is_array(skf__setting(config, "image_size")))
        skf__unsupported_setting(config, "image_size");
    if (json_is_array(skf__setting(config, "patch_size")))
        skf__unsupported_setting(config, "patch_size");
    s.image = skf__count_setting(config, "image_size", 224);
    s.patch = skf__integer_setting(config, "patch_size", 16, 1, s.image);
    s.channels = skf__count_setting(config, "num_channels", 3);
    s.qkv_bias = skf__flag_setting(config, "qkv_bias", true);
    if (skf_error() != SKF_OK)
        return NULL;
    skf_module *m = skf__layer_of_many("vit", vit_forward, 1, 2, NULL, sizeof(skf__model_root));
    skf_module_add(m, "vit", body(&s));
    skf_module_add(m, "classifier", skf_nn_linear(s.common.width, s.common.classes));
    return skf__finish(m);
}
