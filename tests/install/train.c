/* A user's first program: it trains on IDX files for a few steps, and succeeds if the loss falls and the weights save.
 */
#include <skiff.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    skf_set_device("auto");
    skf_module *net =
        skf_nn_sequential(skf_nn_conv2d(1, 8, .kernel = 3, .no_bias = true), skf_nn_batch_norm(8), skf_nn_relu(),
                          skf_nn_max_pool2d(.kernel = 2), skf_nn_flatten(), skf_nn_linear(8 * 13 * 13, 10));
    skf_optimizer *optimizer = skf_adamw(net, 3e-3);
    skf_loader *loader = skf_loader_new(skf_dataset_idx(argv[1], argv[2]), .batch_size = 64, .shuffle = true);

    double losses[40] = {0};
    skf_batch batch;
    for (int step = 0; step < 40 && skf_loader_next(loader, &batch); step++) {
        SKF_SCOPED;
        const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), batch.y);
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        losses[step] = skf_item(loss);
    }
    printf("loss %.2f to %.2f\n", losses[0], losses[39]);
    skf_save("net.safetensors", net);

    skf_loader_free(loader);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    return skf_error() != SKF_OK || !(losses[39] < losses[0] / 2);
}
