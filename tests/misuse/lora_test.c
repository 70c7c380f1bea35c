/* Misuse of compressed weights, heads and adapters. */
#include "tests/misuse/misuse.h"

/* For [3, 32]. The round frees it. */
static skf_module *layers(void)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(32, 32), skf_nn_linear(32, 4));
    own(MODULE, m);
    reshape_round(2);
    now.shape = SKF_DIMS(3, 32);
    now.dtype = SKF_F32;
    return m;
}

static skf_module *adapted(void)
{
    if (wild())
        return module();
    skf_module *m = layers();
    skf_module_compress(m, (skf_weight_format)below(wild() ? 5 : 3));
    skf_lora_add(m);
    return m;
}

static skf_module *head(void)
{
    if (wild())
        return module();
    skf_module *m = layers();
    skf_module_compress(m, (skf_weight_format)below(5));
    return skf_module_child(m, "1");
}

MISUSE_CALL(module_compress_with, wild() ? module() : layers(), (skf_weight_format)choice(5),
            OPTIONS(skf_module_compress_options, .skip = text(MAYBE("1"))))
MISUSE_CALL(nn_head, head(), tensor())
MISUSE_CALL(nn_head_loss_with, head(), tensor(), indices(SKF_DIMS(3), 4),
            OPTIONS(skf_loss_options, .reduction = choice(3), .label_smoothing = real(MAYBE(0.1))))
MISUSE_CALL(lora_add_with, wild() ? module() : layers(),
            OPTIONS(skf_lora_options, .targets = text(MAYBE("*")), .rank = small(below(3)), .alpha = real(MAYBE(4)),
                    .dropout = real(MAYBE(0.1))))
MISUSE_CALL(lora_merge, adapted())
MISUSE_CALL(lora_save_with, wild() ? output_path() : "adapter", adapted(),
            OPTIONS(skf_lora_save_options, .base_model = text(MAYBE("owner/model"))))

MISUSE(linear_cross_entropy_with)
{
    reshape_round(2);
    TRY(linear_cross_entropy_with, tensor(), shaped(SKF_DIMS(4, length(1))), indices(SKF_DIMS(length(0)), 4),
        OPTIONS(skf_linear_cross_entropy_options, .reduction = choice(3), .label_smoothing = real(MAYBE(0.1)),
                .bias = optional(SKF_DIMS(4))));
}

MISUSE_COSTLY(lora_load, 2)
{
    skf_module *saved = layers();
    skf_lora_add(saved);
    skf_lora_save("adapter", saved);
    TRY(lora_load, wild() ? input_path(FOLDER) : OR_NULL("adapter"), wild() ? module() : layers());
}
