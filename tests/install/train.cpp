// Fits y = 2a - 3b + 1 from C++17, through the functions that the option macros wrap.
#include <skiff.h>

#include <cmath>
#include <cstdio>
#include <memory>

template <typename Options> static Options options()
{
    Options result{};
    result.struct_size = sizeof result;
    return result;
}

int main()
{
    const float inputs[] = {0, 0, 0, 1, 1, 0, 1, 1}, targets[] = {1, -2, 3, 0};
    const skf_tensor x = skf_from_with(inputs, skf_dims{{4, 2}, 2}, nullptr);
    const skf_tensor y = skf_from_with(targets, skf_dims{{4, 1}, 2}, nullptr);

    const std::unique_ptr<skf_module, void (*)(skf_module *)> net(skf_nn_linear_with(2, 1, nullptr), skf_module_free);
    auto sgd = options<skf_sgd_options>();
    sgd.momentum = 0.8;
    skf_optimizer *optimizer = skf_sgd_with(net.get(), 0.1, &sgd);
    for (int step = 0; step < 200; step++) {
        SKF_SCOPED;
        skf_optimizer_zero_grad(optimizer);
        skf_backward_with(skf_mse_loss_with(skf_forward(net.get(), x), y, nullptr), nullptr);
        skf_optimizer_step(optimizer);
    }
    skf_optimizer_free(optimizer);

    float weight[2] = {};
    skf_read(skf_module_tensor(net.get(), "weight"), weight, sizeof weight);
    std::printf("weights %.3f %.3f\n", weight[0], weight[1]);
    const bool fitted = std::fabs(weight[0] - 2) < 1e-3 && std::fabs(weight[1] + 3) < 1e-3;
    return skf_error() != SKF_OK || !fitted || !skf_is_none(SKF_NONE);
}
