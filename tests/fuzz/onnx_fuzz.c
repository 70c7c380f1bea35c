/* Fuzzes the ONNX importer. Graphs are not run, since a valid one may ask for any amount of memory. */
#include "tests/fuzz/fuzz.h"

bool fuzz_seed(int index, const char *path)
{
    if (index > 1)
        return false;
    skf_module *net = index ? skf_nn_sequential(skf_nn_conv2d(2, 2, .kernel = 2), skf_nn_batch_norm(2),
                                                skf_nn_max_pool2d(.kernel = 2))
                            : skf_nn_sequential(skf_nn_flatten(), skf_nn_linear(18, 2), skf_nn_relu());
    const bool ok = skf_onnx_export(path, net, skf_ones(SKF_DIMS(1, 2, 3, 3))) == SKF_OK;
    skf_module_free(net);
    return ok;
}

void fuzz_read(const char *path)
{
    skf_module_free(skf_onnx_import(path));
}
