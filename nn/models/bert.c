/* BERT with a classifier of whole sequences, with the names of transformers. */
#include "nn/models/encoder.h"

#include <inttypes.h>

enum { IDS, MASK, TYPES, INPUTS };

typedef struct {
    skf__encoder common;
    int64_t vocabulary, context, types;
} settings;

typedef struct {
    skf__model_root root;
    double dropout;
} classifier;

static const skf__encoder *common_of(const skf_module *m)
{
    return m->state;
}

/* Its inputs are the ids and their types. */
static void embeddings_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor ids = inputs[0], types = skf_is_none(inputs[1]) ? skf_full_like(ids, 0) : inputs[1];
    const skf_tensor positions =
        skf_arange(0, (double)skf_size(ids, -1), 1, .dtype = SKF_I64, .device = skf_device_of(ids));
    skf_tensor x = skf_forward(self->children[0], ids);
    x = skf_add(x, skf_forward(self->children[2], types));
    x = skf_add(x, skf_forward(self->children[1], positions));
    outputs[0] = skf__dropped(self, skf_forward(self->children[3], x), common_of(self)->dropout);
}

static skf_module *embeddings(const skf__config *config, const settings *s)
{
    const int64_t width = s->common.width;
    skf_module *m = skf__layer_of_many("embeddings", embeddings_forward, 2, 1, s, sizeof *s);
    skf_module_add(m, "word_embeddings", skf__token_embedding(config, s->vocabulary, width, 0));
    skf_module_add(m, "position_embeddings", skf__embedding(skf__initial_normal(SKF_DIMS(s->context, width), 1), NULL));
    skf_module_add(m, "token_type_embeddings", skf__embedding(skf__initial_normal(SKF_DIMS(s->types, width), 1), NULL));
    skf_module_add(m, "LayerNorm", skf__encoder_norm(&s->common));
    return skf__finish(m);
}

/* Its inputs are a branch's result, and what the branch started from. */
static void output_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor branch = skf__dropped(self, skf_forward(self->children[0], inputs[0]), common_of(self)->dropout);
    outputs[0] = skf_forward(self->children[1], skf_add(branch, inputs[1]));
}

static skf_module *output(const skf__encoder *s, int64_t in)
{
    skf_module *m = skf__layer_of_many("residual", output_forward, 2, 1, s, sizeof *s);
    skf_module_add(m, "dense", skf_nn_linear(in, s->width));
    skf_module_add(m, "LayerNorm", skf__encoder_norm(s));
    return skf__finish(m);
}

static void heads_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = skf__self_attention(self, inputs[SKF__STREAM], inputs[SKF__MASK]);
}

static void attention_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor mixed = skf__forward_child(self, 0, inputs, 2);
    outputs[0] = skf__forward_child(self, 1, (const skf_tensor[]){mixed, inputs[SKF__STREAM]}, 2);
}

static skf_module *attention(const skf__encoder *s)
{
    skf_module *heads = skf__layer_of_many("self_attention", heads_forward, 2, 1, s, sizeof *s);
    skf_module_add(heads, "query", skf_nn_linear(s->width, s->width));
    skf_module_add(heads, "key", skf_nn_linear(s->width, s->width));
    skf_module_add(heads, "value", skf_nn_linear(s->width, s->width));
    skf_module *m = skf__layer_of_many("attention", attention_forward, 2, 1, NULL, 0);
    skf_module_add(m, "self", skf__finish(heads));
    skf_module_add(m, "output", output(s, s->width));
    return skf__finish(m);
}

static skf_tensor intermediate_forward(skf_module *self, skf_tensor x)
{
    return common_of(self)->activation(skf_forward(self->children[0], x));
}

static void block_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor x = skf__forward_child(self, 0, inputs, 2);
    outputs[0] = skf__forward_child(self, 2, (const skf_tensor[]){skf_forward(self->children[1], x), x}, 2);
}

static skf_module *block(const skf__encoder *s)
{
    skf_module *m = skf__layer_of_many(SKF__BLOCK_KIND, block_forward, 2, 1, NULL, 0);
    skf_module_add(m, "attention", attention(s));
    skf_module *intermediate = skf__layer("intermediate", intermediate_forward, s, sizeof *s);
    skf_module_add(intermediate, "dense", skf_nn_linear(s->width, s->hidden));
    skf_module_add(m, "intermediate", skf__finish(intermediate));
    skf_module_add(m, "output", output(s, s->hidden));
    return skf__finish(m);
}

static skf_tensor pooler_forward(skf_module *self, skf_tensor hidden)
{
    return skf_tanh(skf_forward(self->children[0], skf_select(hidden, 1, 0)));
}

static bool check_inputs(const skf_module *self, const skf_tensor *inputs)
{
    const int64_t context = ((const settings *)self->state)->context;
    const skf__tensor *ids = skf__resolve(inputs[IDS], self->kind);
    const skf__tensor *types = skf_is_none(inputs[TYPES]) ? ids : skf__resolve(inputs[TYPES], self->kind);
    if (!ids || !types)
        return false;
    if (ids->shape.rank != 2 || ids->shape.dim[1] < 1 || ids->shape.dim[1] > context)
        return skf__fail(SKF_ESHAPE, self->kind, "token ids are %s, but must be [N, T] with T in 1..%" PRId64,
                         SKF__DIMS_TEXT(&ids->shape), context);
    return skf__same_dims(&types->shape, &ids->shape) ||
           skf__fail(SKF_ESHAPE, self->kind, "token types are %s, but the ids are %s", SKF__DIMS_TEXT(&types->shape),
                     SKF__DIMS_TEXT(&ids->shape));
}

/* Its outputs are the last hidden state, and the pooled first token. */
static void body_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = outputs[1] = SKF__POISON;
    if (!check_inputs(self, inputs))
        return;
    const skf_tensor mask = skf__key_mask(inputs[MASK], skf_size(inputs[IDS], 0), skf_size(inputs[IDS], 1), self->kind);
    const skf_tensor x = skf__forward_child(self, 0, (const skf_tensor[]){inputs[IDS], inputs[TYPES]}, 2);
    outputs[0] = skf__forward_child(self, 1, (const skf_tensor[]){x, mask}, 2);
    outputs[1] = skf_forward(self->children[2], outputs[0]);
}

static skf_module *body(const skf__config *config, const settings *s)
{
    skf_module *m = skf__layer_of_many("encoder", body_forward, INPUTS, 2, s, sizeof *s);
    skf_module_add(m, "embeddings", embeddings(config, s));
    skf_module *encoder = skf__block_stack(2), *blocks = skf__block_stack(2);
    for (int64_t i = 0; i < s->common.layers && skf_error() == SKF_OK; i++)
        skf__append(blocks, block(&s->common));
    skf_module_add(encoder, "layer", skf__finish(blocks));
    skf_module_add(m, "encoder", skf__finish(encoder));
    skf_module *pooler = skf__layer("pooler", pooler_forward, NULL, 0);
    skf_module_add(pooler, "dense", skf_nn_linear(s->common.width, s->common.width));
    skf_module_add(m, "pooler", skf__finish(pooler));
    return skf__finish(m);
}

static void bert_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_tensor both[2];
    skf_forward_many(self->children[0], inputs, INPUTS, both, 2);
    const double dropout = ((const classifier *)self->state)->dropout;
    outputs[0] = skf_forward(self->children[1], skf__dropped(self, both[1], dropout));
    outputs[1] = both[0];
}

skf_module *skf__build_bert(const skf__config *config)
{
    skf__expect_setting(config, "position_embedding_type", "\"absolute\"");
    skf__expect_setting(config, "is_decoder", "false");
    settings s = {.common = skf__read_encoder(config, 0.1)};
    s.vocabulary = skf__count_setting(config, "vocab_size", 30522);
    s.context = skf__count_setting(config, "max_position_embeddings", 512);
    s.types = skf__count_setting(config, "type_vocab_size", 2);
    const classifier head = {.dropout = skf__probability_setting(config, "classifier_dropout", s.common.dropout)};
    if (skf_error() != SKF_OK)
        return NULL;
    skf_module *m = skf__layer_of_many("bert", bert_forward, INPUTS, 2, &head, sizeof head);
    skf_module_add(m, "bert", body(config, &s));
    skf_module_add(m, "classifier", skf_nn_linear(s.common.width, s.common.classes));
    return skf__finish(m);
}
