/* The settings and the attention that BERT and ViT share. */
#include "nn/models/encoder.h"

skf__encoder skf__read_encoder(const skf__config *config, double usual_dropout)
{
    skf__encoder s = {.width = skf__count_setting(config, "hidden_size", 768)};
    s.hidden = skf__count_setting(config, "intermediate_size", 3072);
    s.layers = skf__layers_setting(config, "num_hidden_layers", 12);
    s.heads = skf__divisor_setting(config, "num_attention_heads", 12, s.width, "hidden_size");
    if (skf__count_setting(config, "head_dim", s.width / s.heads) != s.width / s.heads)
        skf__unsupported_setting(config, "head_dim");
    s.classes = skf__labels_setting(config);
    s.eps = skf__positive_setting(config, "layer_norm_eps", 1e-12);
    s.dropout = skf__probability_setting(config, "hidden_dropout_prob", usual_dropout);
    s.attention_dropout = skf__probability_setting(config, "attention_probs_dropout_prob", usual_dropout);
    s.activation = skf__activation_setting(config, "hidden_act", skf_gelu);
    return s;
}

skf_tensor skf__self_attention(skf_module *m, skf_tensor x, skf_tensor mask)
{
    const skf__encoder *s = m->state;
    skf_tensor projected[3];
    for (size_t i = 0; i < 3; i++)
        projected[i] = skf_forward(m->children[i], x);
    return skf__attend_in_heads(
        projected, s->heads,
        SKF__OPTIONS(skf_attention_options, .mask = mask, .dropout = m->training ? s->attention_dropout : 0));
}

skf_module *skf__encoder_norm(const skf__encoder *s)
{
    return skf_nn_layer_norm(SKF_DIMS(s->width), .eps = s->eps);
}
