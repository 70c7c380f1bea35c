/** @file
 * Models that are published for transformers: building one from its config.json, and writing its folder. */
#ifndef SKIFF_PRETRAINED_H
#define SKIFF_PRETRAINED_H

#include "compress.h"

SKF__BEGIN_DECLS

/** Options of skf_nn_pretrained_with(). */
typedef struct {
    SKF__HEADER;
    skf_dtype dtype;           /**< of the parameters and activations; SKF_F32, whatever the file has */
    const char *device;        /**< the thread's device */
    skf_weight_format weights; /**< as skf_module_compress() would store them, but as each is read; needs SKF_F32 */
    int64_t classes;           /**< of a classifier; the config's. With another number, the head is new */
    bool recompute;            /**< skf_module_set_recompute() on each transformer block */
    bool untrained;            /**< read no weights, and draw them as for a new head */
} skf_nn_pretrained_options;
/** Builds the model that config.json describes and loads its weights, under transformers' names. `source` is a folder,
 * or a name on the hub. The model is in evaluation mode. Its inputs and outputs are:
 *
 * - "llama", "mistral", "qwen2" and "gpt2": ids [N, T] and an optional mask, to logits [N, T, vocabulary].
 * - "bert": ids [N, T], an optional mask and optional token types, to logits [N, classes] and the last hidden state.
 * - "vit": images [N, C, H, W], to logits [N, classes] and the last hidden state.
 *
 * A mask is [N, T], of bools or integers, and false at the padding. A classifier that the file lacks is drawn at
 * random. Any other type, architecture or setting is SKF_EUNSUPPORTED, and the message names it. */
skf_module *skf_nn_pretrained_with(const char *source, const skf_nn_pretrained_options *options);
#define skf_nn_pretrained(...) SKF__CALL1(skf_nn_pretrained_with, skf_nn_pretrained_options, __VA_ARGS__, )

/** Writes a model from skf_nn_pretrained() into a folder, which it makes, for transformers or skiff to load. Its
 * classifier may have been replaced. Any other change of names or shapes, as by adapters that are not merged or by
 * weights in 8 or 4 bits, is SKF_EUNSUPPORTED. */
skf_status skf_save_pretrained(const char *folder, skf_module *m);

SKF__END_DECLS

#endif
