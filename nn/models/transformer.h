/* What the transformers share: their stack of blocks, a decoder's body and head, and how each family is built. */
#ifndef SKF_NN_MODELS_TRANSFORMER_H
#define SKF_NN_MODELS_TRANSFORMER_H

#include "nn/layers/build.h"
#include "nn/models/config.h"

#define SKF__BLOCK_KIND "transformer_block"

/* The inputs of a decoder are the first three, and a block takes as many as it needs. A decoder's mask is [N, length]
 * and its cache is that of all layers. A block's mask is ready for attention, and its cache is its own. */
enum { SKF__STREAM, SKF__MASK, SKF__CACHE, SKF__COSINES, SKF__SINES, SKF__BLOCK_INPUTS, SKF__DECODER_INPUTS = 3 };

/* Runs a child for its first output. Absent inputs at the end are left out, so a wrapper needs only those in use. */
skf_tensor skf__forward_child(skf_module *m, size_t child, const skf_tensor *inputs, size_t count);
/* A module of `input_count` inputs that runs its children in turn, each on the result of the one before. */
skf_module *skf__block_stack(size_t input_count);
/* Dropout in m's training mode, which takes the place of x. */
skf_tensor skf__dropped(const skf_module *m, skf_tensor x, double p);
/* Rows of width `width`, of which the row "pad_token_id" has no gradient. */
skf_module *skf__token_embedding(const skf__config *config, int64_t rows, int64_t width, int64_t usual_padding);
/* A mask [rows, length], or none, as attention takes it. */
skf_tensor skf__key_mask(skf_tensor mask, int64_t rows, int64_t length, const char *who);

/* The state of every family's root starts with this. */
typedef struct {
    struct skf__origin *origin; /* NULL unless it was loaded from a folder */
} skf__model_root;

enum { SKF__MOST_STOPS = 64 };

/* The start of a decoder's state. */
typedef struct {
    skf__model_root root;
    /* The last hidden state, from the decoder's inputs. */
    skf_tensor (*body)(skf_module *self, const skf_tensor *inputs);
    size_t head; /* the child that is the head, or the embedding that serves as one */
    int64_t layers, key_heads, head_width;
    int64_t context; /* the number of learned positions, or 0 */
    int64_t stops[SKF__MOST_STOPS], padding;
    size_t stop_count;
} skf__decoder;

/* The forward function of every decoder's root. */
void skf__decoder_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs);
/* NULL after an error if m is no decoder. */
const skf__decoder *skf__decoder_of(const skf_module *m, const char *who);
/* A root with the children `name` and "lm_head". `tied` is the dotted name of the head's weight, or NULL. */
skf_module *skf__decoder_with_head(const char *kind, skf__decoder sizes, const char *name, skf_module *body,
                                   skf_module *head, const char *tied);
/* For a body: each token's position among those that are no padding, as [T] or [N, T], and the blocks' mask. */
bool skf__locate_tokens(const skf_tensor *inputs, int64_t context, skf_tensor *positions, skf_tensor *mask,
                        const char *who);
/* The model's last parameter outside its head. It has the dtype and the device of the activations. */
const skf__tensor *skf__final_parameter(const skf_module *m, const skf_module *head);

/* Each builds its model with the layers' own initial values. NULL after an error. */
skf_module *skf__build_llama(const skf__config *config);
skf_module *skf__build_mistral(const skf__config *config);
skf_module *skf__build_qwen2(const skf__config *config);
skf_module *skf__build_gpt2(const skf__config *config);
skf_module *skf__build_bert(const skf__config *config);
skf_module *skf__build_vit(const skf__config *config);

#endif
