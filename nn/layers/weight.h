/* The weight of a linear layer or an embedding, in whichever format it is stored. */
#ifndef SKF_NN_LAYERS_WEIGHT_H
#define SKF_NN_LAYERS_WEIGHT_H

#include "nn/module.h"

#define SKF__CODES "weight_codes"
#define SKF__SCALES "weight_scales"

/* As skf__compressed_linear() takes them: the values are [out, in], or [rows, width]. */
typedef struct {
    skf_tensor values, scales, bias;
} skf__layer_weight;

/* These include compressed layers, and the first one GPT-2's projections. */
bool skf__is_linear(const skf_module *m);
bool skf__is_embedding(const skf_module *m);
/* Of either kind of layer. Any new handle is in the caller's scope. */
skf__layer_weight skf__weight_of(skf_module *m);
/* The member that holds its values or codes. */
skf__member *skf__weight_member(skf_module *m);
/* The number of values in a row of the weight. */
int64_t skf__weight_width(skf__layer_weight weight);

/* Gives such a layer the forward function that takes a weight in any format, and computes in f32. */
void skf__mark_compressed(skf_module *m);
bool skf__is_compressed(const skf_module *m);
/* Whether a tensor holds a compressed layer's codes or scales. */
bool skf__is_packed(const skf__named_tensor *item);
/* The parameters that a tensor counts for: none for a buffer, but for codes the values that they stand for. */
int64_t skf__parameter_count(const skf__named_tensor *item);
/* "bf16", "nf4" and so on. */
const char *skf__weight_format_name(skf_module *m);

/* The forward function of an embedding that is not compressed. */
skf_tensor skf__embedding_forward(skf_module *self, skf_tensor indices);

#endif
