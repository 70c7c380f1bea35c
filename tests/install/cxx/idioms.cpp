// The macros among what only C++ has: templates, lambdas, containers, exceptions, constants and threads.
extern "C" {
#include <skiff.h>
}

#include <array>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

static int failures;
#define CHECK(...) (void)((__VA_ARGS__) || (std::printf("line %d: %s\n", __LINE__, #__VA_ARGS__), failures++))

constexpr skf_dims square = SKF_DIMS(2, 2);
static_assert(square.rank == 2 && square.dim[1] == 2 && square.dim[2] == 0);
static skf_module *const global = skf_nn_linear(4, 2, .no_bias = true);

template <int Side, int Extra> constexpr int sum = Side + Extra;

template <typename Size> struct pooled {
    Size side = 2;
    skf_tensor ones = skf_ones(SKF_DIMS(1, 1, 4, 6), .dtype = SKF_F64);

    int64_t cells() const
    {
        const auto pool = [this](auto pad) {
            return skf_avg_pool2d(ones, .paddings[1][0] = pad, .paddings[0] = {pad, pad},
                                  .kernels = {side, (sum<1, 2>)});
        };
        return skf_numel(pool(Size{1}));
    }
};

static void containers_tell_their_elements()
{
    const std::vector<std::array<double, 2>> rows = {{1, 2}, {3, 4}};
    const skf_tensor x = skf_from(rows.data(), SKF_DIMS(rows.size(), rows[0].size()));
    std::vector<int64_t> sums(2);
    skf_read(skf_sum(x, .axes = SKF_DIMS(0)), sums.data(), 2 * sizeof sums[0]);
    CHECK(skf_dtype_of(x) == SKF_F32 && sums == std::vector<int64_t>{4, 6});
    CHECK(skf_numel(skf_from(nullptr, SKF_DIMS(0))) == 0);
}

static void temporaries_last_through_the_call()
{
    const skf_tensor w = skf_ones(
        square, .device = std::string("cpu and more than a short string").substr(0, 3).c_str(), .requires_grad = true);
    skf_optimizer *optimizer = skf_sgd(nullptr, 0.25, .tensors = SKF_TENSORS(w), .tensor_count = 1);
    skf_backward(skf_sum(w));
    skf_optimizer_step(optimizer);
    skf_optimizer_free(optimizer);
    CHECK(skf_item(skf_sum(w)) == 3);

    const skf_dims &shape = SKF_DIMS(3);
    const auto values = SKF_FLOATS(1, 2, skf_item(skf_sum(w)));
    CHECK(skf_item(skf_sum(skf_from(values, shape))) == 6);
    const float *first = values;
    CHECK(first[2] == 3 && skf_item(skf_from_with(SKF_FLOATS(5), SKF_DIMS(), nullptr)) == 5);
    const auto &parts = SKF_TENSORS(w, skf_ones(square));
    CHECK(skf_item(skf_sum(skf_cat(parts, std::size(parts), 0))) == 7);
}

static void a_lambda_is_an_option()
{
    const auto negate = [](skf_tensor x) {
        skf_tensor y;
        skf_custom(
            &x, 1, &y, 1,
            .forward = [](skf_context *, const skf_tensor *in,
                          skf_tensor *out) { out[0] = skf_neg(skf_sum(in[0], .keepdim = true)); },
            .name = R"x(a ") name, {.with} marks)x");
        return y;
    };
    CHECK(skf_item(negate(skf_ones(square))) == -4);
}

static void an_exception_ends_a_scope()
{
    const int64_t before = skf_counter(SKF_LIVE_TENSORS);
    try {
        SKF_SCOPED;
        throw skf_numel(skf_ones(square));
    } catch (int64_t count) {
        CHECK(count == 4 && skf_counter(SKF_LIVE_TENSORS) == before);
    }
}

static void threads_keep_their_options_apart()
{
    const auto fill = [](skf_dtype dtype, bool *right) {
        for (int i = 0; i < 20'000; i++) {
            SKF_SCOPED;
            *right &= skf_dtype_of(skf_zeros(square, .dtype = dtype)) == dtype;
        }
    };
    bool right[] = {true, true};
    std::thread other(fill, SKF_I32, &right[0]);
    fill(SKF_F64, &right[1]);
    other.join();
    CHECK(right[0] && right[1]);
}

int main()
{
    CHECK(skf_module_numel(global) == 8);
    skf_module_free(global);
    CHECK(pooled<size_t>{}.cells() == 3 * 2);
    containers_tell_their_elements();
    temporaries_last_through_the_call();
    a_lambda_is_an_option();
    an_exception_ends_a_scope();
    threads_keep_their_options_apart();
    return failures > 0 || skf_error() != SKF_OK;
}
