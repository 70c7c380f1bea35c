/* The workloads chain and mlp in PyTorch's C++ library, which spares them Python. It answers as `bench --serve` does.
 */
#include <torch/torch.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <iostream>
#include <string>
#include <sys/resource.h>

using Step = std::function<void()>;

static Step chain_step(int64_t batch)
{
    const auto leaf = [batch] { return torch::randn({16 * batch}, torch::requires_grad()); };
    return [weight = leaf(), bias = leaf(), start = leaf()] {
        for (const torch::Tensor &t : {weight, bias, start})
            t.mutable_grad().reset();
        torch::Tensor x = start;
        for (int i = 0; i < 1000; i++)
            x = (x * weight + bias).tanh();
        x.sum().backward();
    };
}

static Step mlp_step(int64_t batch)
{
    namespace nn = torch::nn;
    nn::Sequential net(nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 10));
    const auto optimizer =
        std::make_shared<torch::optim::SGD>(net->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9));
    return [net, optimizer, x = torch::randn({batch, 64}), y = torch::randint(10, {batch}, torch::kInt64)]() mutable {
        optimizer->zero_grad();
        nn::functional::cross_entropy(net->forward(x), y).backward();
        optimizer->step();
    };
}

/* The arguments are the workload and its batch. */
int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const int64_t batch = std::stoll(argv[2]);
    const Step step = std::string(argv[1]) == "chain" ? chain_step(batch) : mlp_step(batch);
    int64_t steps = 1;
    do {
        const auto start = std::chrono::steady_clock::now();
        for (int64_t i = 0; i < steps; i++)
            step();
        const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
        rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        std::printf("{\"batch\": %lld, \"step_ms\": %.5f, \"peak_rss_mib\": %ld}\n", static_cast<long long>(batch),
                    taken.count() / static_cast<double>(steps), usage.ru_maxrss >> 10);
        std::fflush(stdout);
    } while (std::cin >> steps);
}
