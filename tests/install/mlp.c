/* Trains a 4-16-1 MLP, and prints the files that the process has mapped. */
#include <skiff.h>
#include <stdio.h>
#include <string.h>

static void print_mapped_files(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; maps && fgets(line, sizeof line, maps);)
        if (strchr(line, '/'))
            printf("mapped %s", strchr(line, '/'));
    if (maps)
        fclose(maps);
}

int main(void)
{
    skf_module *net = skf_nn_sequential(skf_nn_linear(4, 16), skf_nn_relu(), skf_nn_linear(16, 1));
    skf_optimizer *optimizer = skf_adamw(net, 1e-2);
    double loss = 0;
    for (int step = 0; step < 300; step++) {
        SKF_SCOPED;
        const skf_tensor x = skf_randn(SKF_DIMS(step % 50 ? 32 : 8192, 4));
        const skf_tensor error = skf_mse_loss(skf_forward(net, x), skf_sum(x, .axes = SKF_DIMS(1), .keepdim = true));
        skf_optimizer_zero_grad(optimizer);
        skf_backward(error);
        skf_optimizer_step(optimizer);
        loss = skf_item(error);
    }
    printf("loss %g\n", loss);
    print_mapped_files();
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    return skf_error() != SKF_OK || !(loss < 0.05);
}
