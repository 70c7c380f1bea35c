/* The targets, and the search for an op's lowering. */
#include "onnx/export/table.h"

static const skf__lowering standard[] = {{0}};

static const skf__lowering tensorrt[] = {
    {"dropout", NULL, "in training form"},
    {0},
};

static const skf__lowering popart[] = {
    {"group_norm", skf__lower_group_norm_for_ipu, NULL},
    {"layer_norm", skf__lower_layer_norm_for_ipu, NULL},
    {"dropout", NULL, "in training form"},
    {"fake_quantize", NULL, "PopART has no quantization"},
    {0},
};

const skf__target *skf__find_target(skf_onnx_target target)
{
    static const skf__target targets[] = {
        [SKF_ONNX_STANDARD] = {"standard", 17, 24, .dilated_pools = true, .dilated_transpose = true,
                               .counts_padding = true, .overrides = standard},
        [SKF_ONNX_TENSORRT] = {"TensorRT", 17, 17, .dilated_transpose = true, .counts_padding = true,
                               .overrides = tensorrt},
        [SKF_ONNX_POPART] = {"PopART", 11, 11, .overrides = popart},
    };
    return (uint32_t)target < SKF__COUNT(targets) ? &targets[target] : NULL;
}

static bool matches(const char *wildcard, const char *op)
{
    while (*wildcard && (*wildcard == *op || (*wildcard == '#' && *op >= '0' && *op <= '9'))) {
        wildcard++;
        op++;
    }
    return !*wildcard && !*op;
}

const skf__lowering *skf__find_lowering(skf_onnx_target target, const char *op)
{
    const skf__lowering *const lists[] = {skf__find_target(target)->overrides,
                                          skf__lower_elementwise,
                                          skf__lower_shapes,
                                          skf__lower_indexing,
                                          skf__lower_reductions,
                                          skf__lower_products,
                                          skf__lower_resampling,
                                          skf__lower_norms,
                                          skf__lower_weights,
                                          skf__lower_vision};
    for (size_t i = 0; i < SKF__COUNT(lists); i++)
        for (const skf__lowering *row = lists[i]; row->op; row++)
            if (matches(row->op, op))
                return row;
    return NULL;
}
