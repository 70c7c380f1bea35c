/* Large 16-bit products with odd sizes run on padded copies, and give the CPU's results with or without them. */
#include "tests/cuda/gpu.h"

#include "device/allocator.h"
#include "device/device.h"

#include <stdlib.h>

/* A size that is a multiple of 8, and makes a product large enough to be padded on this GPU. */
static int64_t large(void)
{
    return on_emulator() ? 400 : 1600;
}

static skf_tensor random_matrix(int64_t rows, int64_t columns, skf_dtype dtype)
{
    return on_gpu(skf_randn(SKF_DIMS(rows, columns), .dtype = dtype));
}

static skf_tensor in_f32(skf_tensor t)
{
    return skf_to(skf_detach(t), .device = "cpu", .dtype = SKF_F32);
}

static int count_in(const char *text, const char *word)
{
    int count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

/* The emulator's library is made to take aligned products only. Its workspace makes each product go in parts. */
TEST(the_three_products_of_an_odd_vocabulary_are_padded)
{
    REQUIRE_GPU();
    setenv("EMULATED_QUIRKS", "aligned_products", 1);
    setenv("SKIFF_CUDA_WORKSPACE_MB", on_emulator() ? "1" : "4", 1);
    const int64_t tokens = 2 * large(), words = 2 * large() + 1, width = large() / 2;
    const skf_tensor x = skf_to(random_matrix(tokens, width, SKF_F16), .requires_grad = true);
    const skf_tensor weight = skf_to(random_matrix(words, width, SKF_F16), .requires_grad = true);
    const skf_tensor bias = skf_select(random_matrix(1, words, SKF_F16), 0, 0),
                     grad = random_matrix(tokens, words, SKF_F16);
    watch_warnings();
    watch_kernels();
    const skf_tensor y = skf_linear(x, weight, bias);
    skf_backward(y, .grad = grad);
    const skf_tensor results[] = {in_f32(y), in_f32(skf_grad(x)), in_f32(skf_grad(weight))};
    const char *kernels = watched_kernels();
    assert_only_warning(NULL);
    ck_assert_msg(count_in(kernels, "cublaslt/padded") == 3 && count_in(kernels, "cublaslt") > 3, "%s", kernels);
    ck_assert_double_lt(distance(results[0], skf_linear(in_f32(x), in_f32(weight), in_f32(bias))), 1e-3);
    ck_assert_double_lt(distance(results[1], skf_matmul(in_f32(grad), in_f32(weight))), 1e-3);
    ck_assert_double_lt(distance(results[2], skf_matmul(skf_transpose(in_f32(grad), 0, 1), in_f32(x))), 1e-3);
}

/* Each operand starts one element into a wider matrix, or is one transposed. */
TEST_LOOP(any_odd_size_or_start_is_padded, 2)
{
    REQUIRE_GPU();
    setenv("EMULATED_QUIRKS", "aligned_products", 1);
    const int64_t size = large() + 3;
    const skf_tensor a =
        skf_narrow(on_gpu(skf_randn(SKF_DIMS(1 + index, size, size + 5), .dtype = SKF_F16)), 2, 1, size);
    const skf_tensor b = skf_narrow(random_matrix(size, size + 5, SKF_F16), 1, 1, size);
    const skf_tensor left = index ? skf_transpose(a, 1, 2) : a, right = index ? skf_transpose(b, 0, 1) : b;
    watch_kernels();
    const skf_tensor actual = in_f32(skf_matmul(left, right));
    const char *kernels = watched_kernels();
    ck_assert_msg(strstr(kernels, "cublaslt/padded"), "%s", kernels);
    ck_assert_double_lt(distance(actual, skf_matmul(in_f32(left), in_f32(right))), 1e-3);
}

static void multiplying_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)user;
    outputs[0] = skf_matmul(inputs[0], inputs[1]);
}

TEST(a_replay_pads_each_step_anew)
{
    REQUIRE_GPU();
    setenv("EMULATED_QUIRKS", "aligned_products", 1);
    skf_set_device("cuda");
    skf_replay *replay = skf_replay_new(multiplying_step, NULL);
    const int64_t size = large() * 4 / 5;
    watch_warnings();
    for (int i = 1; i <= 4; i++) {
        const skf_tensor x[] = {skf_full(SKF_DIMS(size, size), i, .dtype = SKF_F16),
                                skf_ones(SKF_DIMS(size, size + 1), .dtype = SKF_F16)};
        skf_tensor y;
        skf_replay_run(replay, x, 2, &y, 1);
        ASSERT_CLOSE(in_f32(y), skf_full(SKF_DIMS(size, size + 1), (double)(i * size), .device = "cpu"), 0);
    }
    assert_only_warning(NULL);
    ck_assert_int_eq(skf_replay_count(replay), 1);
    skf_replay_free(replay);
}

enum { MOST_HELD = 256 };

/* Takes all of the emulator's memory but for one block of `spared` bytes. */
static void hold_memory(skf__memory held[MOST_HELD], size_t spared)
{
    skf__device *device = skf__find_device("cuda", "test");
    SKF__WORKSPACE skf__memory spare = skf__allocate(device, spared);
    int count = 0;
    for (size_t bytes = (size_t)1 << 31; bytes >= 256; bytes /= 2) {
        while (count < MOST_HELD && (held[count] = skf__allocate(device, bytes)).data)
            count++;
        ASSERT_ERROR(SKF_ENOMEM, "out of memory");
    }
}

TEST_LOOP(a_product_goes_unpadded_without_room_or_when_told_to, 3)
{
    REQUIRE_EMULATOR();
    enum { SIZE = 320 };
    setenv("SKIFF_CUDA_WORKSPACE_MB", index == 1 ? "0" : "512", 1);
    setenv("SKIFF_CUDA_DISABLE", index == 2 ? "alignment" : "", 1);
    const skf_tensor a = random_matrix(SIZE, SIZE, SKF_F16), b = random_matrix(SIZE, SIZE + 1, SKF_F16);
    skf__memory held[MOST_HELD] = {{0}};
    if (index == 0) /* for the result and the padded b, but not the padded result */
        hold_memory(held, (size_t)SIZE * SIZE * 5);
    watch_warnings();
    watch_kernels();
    const skf_tensor actual = on_cpu(skf_matmul(a, b));
    const char *kernels = watched_kernels();
    assert_only_warning(index == 2 ? NULL : "no room to pad");
    for (int i = 0; i < MOST_HELD; i++)
        skf__deallocate(&held[i]);
    ck_assert_msg(strstr(kernels, "cublaslt") && !strstr(kernels, "padded"), "%s", kernels);
    ck_assert_double_lt(distance(actual, skf_matmul(in_f32(a), in_f32(b))), 1e-3);
}
