/* The settings and the attention that BERT and ViT share. */
#ifndef SKF_NN_MODELS_ENCODER_H
#define SKF_NN_MODELS_ENCODER_H

#include "nn/models/transformer.h"

/* The start of the state of such a model's parts. */
typedef struct {
    int64_t width, hidden, layers, heads, classes;
    double eps, dropout, attention_dropout;
    skf__activation activation;
} skf__encoder;

skf__encoder skf__read_encoder(const skf__config *config, double usual_dropout);
/* Self-attention with m's first three children as its projections. */
skf_tensor skf__self_attention(skf_module *m, skf_tensor x, skf_tensor mask);
skf_module *skf__encoder_norm(const skf__encoder *s);

#endif
