/** @file
 * LoRA: small trained adapters on the linear layers of a frozen model, in files that peft reads and writes. */
#ifndef SKIFF_LORA_H
#define SKIFF_LORA_H

#include "module.h"

SKF__BEGIN_DECLS

/** Options of skf_lora_add_with(). */
typedef struct {
    SKF__HEADER;
    /** Comma-separated dotted names of layers, or of modules above them, in which `*` matches any text, as in
     * "*.q_proj, *.v_proj". All linear layers but the head, which is the model's last child or has a tied weight. */
    const char *targets;
    int32_t rank;   /**< 8 */
    double alpha;   /**< an adapter's output is scaled by alpha / rank; the rank */
    double dropout; /**< of an adapter's input, in training mode */
} skf_lora_options;
/** Gives each chosen linear layer the children "lora_A" and "lora_B", whose product is added to its output and starts
 * as zero, and freezes all other parameters. Adapters are f32, or f64 on such a layer. A target that matches no linear
 * layer is SKF_EINVAL, and so is a model that has adapters. Make the optimizer afterwards. */
skf_status skf_lora_add_with(skf_module *m, const skf_lora_options *options);
#define skf_lora_add(...) SKF__CALL1(skf_lora_add_with, skf_lora_options, __VA_ARGS__, )

/** Adds each adapter to its layer's weight, and removes it. The model stays frozen. A weight that is tied, or in 8 or 4
 * bits, is SKF_EUNSUPPORTED. */
skf_status skf_lora_merge(skf_module *m);

/** Options of skf_lora_save_with(). */
typedef struct {
    SKF__HEADER;
    const char *base_model; /**< the name or folder of the frozen model, from which peft can load it */
} skf_lora_save_options;
/** Writes adapter_config.json and adapter_model.safetensors into a folder, which it makes. Any other layer that has
 * been unfrozen, such as a classifier, is saved whole, as one of peft's `modules_to_save`. */
skf_status skf_lora_save_with(const char *folder, skf_module *m, const skf_lora_save_options *options);
#define skf_lora_save(...) SKF__CALL2(skf_lora_save_with, skf_lora_save_options, __VA_ARGS__, )
/** Adds the adapters of a folder, or of a name on the hub, to a model that has none, as skf_lora_add() would. A setting
 * of peft's that skiff lacks is SKF_EUNSUPPORTED, and the message names it. On failure the model is as it was. */
skf_status skf_lora_load(const char *source, skf_module *m);

SKF__END_DECLS

#endif
