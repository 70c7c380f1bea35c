/* Chains after int8 products: they change no bit, run as one kernel, and leave every tensor readable. */
#include "device/cpu/conv/geometry.h"
#include "tests/scarce.h"

#include <pthread.h>

/* With statistics of its own, and weights of both signs. */
static skf_module *norm(int64_t channels, skf_data_format format)
{
    SKF_SCOPED;
    skf_set_grad(false);
    skf_module *m = skf_nn_batch_norm(channels, .data_format = format);
    skf_init_normal_(skf_module_tensor(m, "weight"), 0, 1);
    skf_init_normal_(skf_module_tensor(m, "bias"), 0, 1);
    skf_init_normal_(skf_module_tensor(m, "running_mean"), 0, 0.3);
    skf_init_uniform_(skf_module_tensor(m, "running_var"), 0.2, 1);
    return m;
}

static skf_module *conv(int64_t in, int64_t out)
{
    return skf_nn_conv2d(in, out, .kernel = 3, .padding = 1);
}

static skf_module *quantized(skf_module *m, skf_tensor x)
{
    skf_module_train(m, false);
    skf_int8_prepare(m, x, .percentile = 99.9);
    skf_set_grad(false);
    return m;
}

static skf_tensor unfused(skf_module *m, skf_tensor x)
{
    SKF_SCOPED;
    skf_set_fusion(false);
    return skf_escape(skf_forward(m, x));
}

static int64_t kernels_of(skf_module *m, skf_tensor x)
{
    SKF_SCOPED;
    const int64_t before = skf_counter(SKF_KERNELS);
    skf_drop(skf_keep(skf_forward(m, x)));
    return skf_counter(SKF_KERNELS) - before;
}

static skf_module *stage(int kind, int64_t channels)
{
    switch (kind) {
    case 0:
        return skf_nn_sequential(norm(channels, SKF_NCHW), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2));
    case 1:
        return skf_nn_sequential(norm(channels, SKF_NCHW), skf_nn_relu6(),
                                 skf_nn_max_pool2d(.kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true));
    case 2:
        return skf_nn_sequential(skf_nn_max_pool2d(.kernels = {1, 2}), norm(channels, SKF_NCHW), skf_nn_gelu());
    case 3:
        return skf_nn_sequential(norm(channels, SKF_NCHW), skf_nn_leaky_relu(0.1), norm(channels, SKF_NCHW),
                                 skf_nn_max_pool2d(.kernel = 2, .stride = 1));
    case 4:
        return skf_nn_sequential(skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2), norm(channels, SKF_NCHW),
                                 skf_nn_dropout(0.5));
    case 5: /* from here on, something cannot join */
        return skf_nn_sequential(norm(channels, SKF_NCHW), skf_nn_silu(), skf_nn_max_pool2d(.kernel = 2));
    case 6:
        return skf_nn_sequential(skf_nn_leaky_relu(-1), skf_nn_max_pool2d(.kernel = 2));
    case 7:
        return skf_nn_sequential(skf_nn_max_pool2d(.kernel = 2, .stride = 1, .dilation = 2), skf_nn_relu());
    case 8:
        return skf_nn_sequential(skf_nn_relu(), skf_nn_avg_pool2d(.kernel = 2));
    case 9:
        return skf_nn_sequential(skf_nn_max_pool2d(.kernel = 2, .stride = 1), skf_nn_max_pool2d(.kernel = 2));
    case 10:
        return skf_nn_sequential(skf_nn_tanh(), skf_nn_elu(0.5), norm(channels, SKF_NCHW), skf_nn_relu());
    default:
        return skf_nn_sequential(skf_nn_group_norm(1, channels), skf_nn_relu());
    }
}

/* The second layer's weights are the identity, so that each of its input's bytes shows. */
static skf_module *revealing(int64_t channels)
{
    SKF_SCOPED;
    skf_set_grad(false);
    skf_module *m = skf_nn_conv2d(channels, channels, .kernel = 1, .no_bias = true);
    skf_copy_(skf_module_tensor(m, "weight"),
              skf_reshape(skf_eye(channels, channels), SKF_DIMS(channels, channels, 1, 1)));
    return m;
}

TEST_LOOP(a_chain_changes_no_bit, 12)
{
    for (int i = 0; i < 4; i++) {
        SKF_SCOPED;
        const int64_t channels = (int64_t[]){5, 32, 43, 300}[i];
        *skf__forced_conv_algorithm() = i % 2 ? SKF__CONV_GEMM : SKF__CONV_BY_RULE;
        const skf_tensor x = skf_uniform(SKF_DIMS(7, 3, 14, 17), -(i % 2), 1);
        skf_module *body = skf_nn_sequential(conv(3, channels), stage(index, channels));
        skf_module *m = quantized(skf_nn_sequential(body, revealing(channels)), x);
        ASSERT_CLOSE(skf_forward(m, x), unfused(m, x), 0);
        const skf_tensor y = skf_forward(body, x);
        ASSERT_CLOSE(y, unfused(body, x), 0);
        /* Reordering x and quantizing it, two products, and each norm's coefficients. */
        ck_assert(index > 4 || kernels_of(m, x) == 4 + (index == 3 ? 2 : 1));
        skf_int8_set_mode(m, SKF_INT8_SIMULATED);
        ASSERT_CLOSE(y, skf_forward(body, x), 1e-4);
        skf_module_free(m);
    }
}

TEST(chains_follow_other_layers_ranks_and_formats)
{
    skf_module *models[] = {
        skf_nn_sequential(skf_nn_linear(9, 40), norm(40, SKF_NCHW), skf_nn_relu(), skf_nn_linear(40, 3)),
        skf_nn_sequential(skf_nn_linear(9, 40), norm(40, SKF_NCHW), skf_nn_max_pool1d(.kernel = 2)),
        skf_nn_sequential(skf_nn_linear(9, 40), norm(40, SKF_NHWC),
                          skf_nn_max_pool1d(.kernel = 2, .data_format = SKF_NHWC)),
        skf_nn_sequential(skf_nn_conv3d(2, 9, .kernel = 2), norm(9, SKF_NCHW), skf_nn_max_pool3d(.kernel = 2)),
        skf_nn_sequential(skf_nn_conv_transpose2d(8, 12, .kernel = 2, .stride = 2), norm(12, SKF_NCHW), skf_nn_relu(),
                          skf_nn_max_pool2d(.kernel = 3), conv(12, 4)),
        skf_nn_sequential(skf_nn_conv2d(3, 10, .kernel = 3, .data_format = SKF_NHWC), norm(10, SKF_NHWC), skf_nn_relu(),
                          skf_nn_max_pool2d(.kernel = 2, .data_format = SKF_NHWC), skf_nn_flatten(),
                          skf_nn_linear(250, 7)),
        skf_nn_sequential(skf_nn_conv2d(10, 10, .kernel = 3, .data_format = SKF_NHWC), norm(10, SKF_NCHW), conv(10, 4)),
        skf_nn_sequential(conv(2, 13), skf_nn_relu(), skf_nn_flatten(), skf_nn_linear(13 * 9 * 7, 300)),
    };
    const skf_dims shapes[] = {SKF_DIMS(50, 9),          SKF_DIMS(3, 40, 9),   SKF_DIMS(3, 40, 9),
                               SKF_DIMS(4, 2, 9, 8, 11), SKF_DIMS(5, 8, 9, 8), SKF_DIMS(6, 12, 12, 3),
                               SKF_DIMS(3, 12, 12, 10),  SKF_DIMS(5, 2, 9, 7)};
    for (size_t i = 0; i < SKF__COUNT(models); i++) {
        SKF_SCOPED;
        const skf_tensor x = skf_randn(shapes[i]);
        quantized(models[i], x);
        ASSERT_CLOSE(skf_forward(models[i], x), unfused(models[i], x), 0);
        skf_module_free(models[i]);
    }
}

TEST_LOOP(a_chain_flattens, 2)
{
    const skf_tensor x = skf_rand(SKF_DIMS(41, 1, 22, 14));
    skf_module *body = skf_nn_sequential(conv(1, 37), stage(index ? 0 : 2, 37), skf_nn_flatten());
    skf_module *m = quantized(skf_nn_sequential(body, skf_nn_linear(37 * (index ? 11 : 22) * 7, 30)), x);
    ASSERT_CLOSE(skf_forward(m, x), unfused(m, x), 0);
    ASSERT_CLOSE(skf_forward(body, x), unfused(body, x), 0);
    ASSERT_CLOSE(skf_tanh(skf_forward(body, x)), skf_tanh(unfused(body, x)), 0);
    /* Quantizing x, the norm's coefficients and two products. */
    ck_assert_int_eq(kernels_of(m, x), 4);
    skf_module_free(m);
}

TEST(a_residual_network_stays_in_bytes)
{
    skf_module *resnet = skf_nn_resnet(18, .classes = 2, .small_input = true);
    const skf_tensor images = skf_randn(SKF_DIMS(2, 3, 12, 12));
    quantized(resnet, images);
    skf_module *blocks = skf_module_child(resnet, "layer2");
    const skf_tensor x = skf_reorder(skf_relu(skf_randn(SKF_DIMS(2, 64, 12, 12))), SKF_DIMS(0, 2, 3, 1));
    ASSERT_CLOSE(skf_forward(blocks, x), unfused(blocks, x), 0);
    /* x is quantized for two layers; then five products, and the coefficients of their norms. */
    ck_assert_int_eq(kernels_of(blocks, x), 2 + 5 + 5);
    skf_module_free(resnet);
}

/* Reads, in each rotation of their order, all the tensors of a forward pass that drops no handle. */
TEST_LOOP(every_tensor_of_a_chain_can_be_read, 8)
{
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4, 12, 12)), other = skf_randn(SKF_DIMS(3, 16, 12, 12));
    skf_module *m = quantized(skf_nn_sequential(conv(4, 16), norm(16, SKF_NCHW), conv(16, 16)), x);
    skf_tensor steps[2][8];
    for (int fused = 0; fused < 2; fused++) {
        skf_tensor *t = steps[fused];
        skf_set_fusion(fused);
        t[0] = skf_forward(skf_module_child_at(m, 0), x);
        t[1] = skf_forward(skf_module_child_at(m, 1), t[0]);
        t[2] = skf_add(skf_reorder(other, SKF_DIMS(0, 2, 3, 1)), t[1]);
        t[3] = skf_relu(t[2]);
        t[4] = skf_forward(skf_module_child_at(m, 2), t[3]);
        t[5] = skf_add(t[4], t[4]);
        t[6] = skf_forward(skf_module_child_at(m, 2), skf_max_pool2d(t[3], .kernel = 2));
        t[7] = skf_add(skf_forward(skf_module_child_at(m, 0), x), skf_forward(skf_module_child_at(m, 2), t[3]));
    }
    for (int i = 0; i < 8; i++)
        ASSERT_CLOSE(steps[1][(index + i) % 8], steps[0][(index + i) % 8], 0);
    skf_module_free(m);
}

static skf_tensor with_skip(skf_module *self, skf_tensor x)
{
    const skf_tensor skip = skf_relu(skf_forward(skf_module_child_at(self, 0), x));
    const skf_tensor below = skf_forward(skf_module_child_at(self, 1), skf_max_pool2d(skip, .kernel = 2));
    return skf_cat((const skf_tensor[]){skip, skf_upsample(below, .scale = 2)}, 2, 1);
}

TEST(a_layer_whose_result_is_used_twice_runs_twice_only_once)
{
    skf_module *m = skf_module_new(with_skip, 0);
    skf_module_add(m, "first", conv(1, 16));
    skf_module_add(m, "second", conv(16, 16));
    const skf_tensor x = skf_randn(SKF_DIMS(2, 1, 16, 16));
    const skf_tensor expected = unfused(quantized(m, x), x);
    const int64_t first = kernels_of(m, x);
    /* A pool and a quantization take the place of the second run. */
    ck_assert_int_eq(kernels_of(m, x), first + 1);
    for (int i = 0; i < 110; i++)
        ASSERT_CLOSE(skf_forward(m, x), expected, 0);
    skf_module_free(m);
}

TEST(a_chain_outlives_its_module_and_ignores_later_writes)
{
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4, 12, 12));
    skf_module *m = quantized(skf_nn_sequential(conv(4, 16), norm(16, SKF_NCHW)), x);
    const skf_tensor addend = unfused(m, x), expected = skf_mul(addend, skf_scalar(2));
    const skf_tensor y = skf_add(skf_forward(m, x), addend);
    const char *names[] = {"0.weight", "0.bias", "0.input_scale", "1.weight", "1.running_mean"};
    for (size_t i = 0; i < SKF__COUNT(names); i++)
        skf_fill_(skf_module_tensor(m, names[i]), 3);
    skf_fill_(x, 0);
    skf_fill_(addend, 0);
    skf_forward(m, x);
    skf_module_free(m);
    ASSERT_CLOSE(y, expected, 0);
}

TEST_LOOP(nans_and_infinities_pass_through_a_chain, 4)
{
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4, 12, 12));
    skf_module *m = quantized(skf_nn_sequential(conv(4, 16), stage(0, 16), conv(16, 16)), x);
    const char *names[] = {"0.bias", "1.0.bias", "1.0.weight", "0.weight"};
    skf_fill_(skf_narrow(skf_module_tensor(m, names[index]), 0, 5, 1), index == 2 ? INFINITY : NAN);
    const skf_tensor y = skf_forward(m, x);
    ASSERT_CLOSE(y, unfused(m, x), 0);
    ASSERT_VALUES(skf_all(skf_isnan(y)), index != 2);
    skf_module_free(m);
}

TEST(a_head_trains_on_a_chain)
{
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4, 12, 12));
    skf_module *body = quantized(conv(4, 16), x), *head = stage(0, 16);
    const skf_tensor features[] = {skf_forward(body, x), unfused(body, x)};
    skf_module_train(head, false);
    skf_set_grad(true);
    skf_tensor grads[2];
    for (int i = 0; i < 2; i++)
        grads[i] = skf_gradient(skf_sum(skf_forward(head, features[i])), skf_module_tensor(head, "0.weight"));
    ASSERT_CLOSE(grads[0], grads[1], 0);
    skf_module_free(body);
    skf_module_free(head);
}

TEST_LOOP(a_chain_fails_cleanly_without_memory, 2)
{
    *skf__forced_conv_algorithm() = index ? SKF__CONV_GEMM : SKF__CONV_BY_RULE;
    const skf_tensor x = skf_rand(SKF_DIMS(3, 3, 12, 12));
    skf_module *m = quantized(skf_nn_sequential(conv(3, 16), stage(0, 16), conv(16, 16)), x);
    const skf_tensor expected = unfused(m, x), weight = skf_module_tensor(m, "2.weight");
    bool failed = true;
    for (int64_t allowed = 0; failed; allowed++) {
        SKF_SCOPED;
        skf_mul_(weight, skf_scalar(1));
        fail_allocation_after(allowed);
        skf_drop(skf_keep(skf_forward(m, x)));
        failed = allocation_failed();
        ck_assert(skf_error() == SKF_OK || (failed && skf_error() == SKF_ENOMEM));
        skf_error_clear();
        ASSERT_CLOSE(skf_forward(m, x), expected, 0);
    }
    skf_module_free(m);
}

typedef struct {
    skf_module *model;
    skf_tensor x, y;
} inference;

static void *infer(void *pointer)
{
    inference *job = pointer;
    SKF_SCOPED;
    skf_set_grad(false);
    job->y = skf_keep(skf_forward(job->model, job->x));
    return NULL;
}

TEST(threads_pack_and_share_a_layers_weights)
{
    const skf_tensor x = skf_keep(skf_randn(SKF_DIMS(3, 3, 12, 12)));
    skf_module *m = quantized(skf_nn_sequential(conv(3, 16), stage(0, 16), conv(16, 16)), x);
    inference jobs[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        jobs[i] = (inference){m, x, SKF_NONE};
        pthread_create(&threads[i], NULL, infer, &jobs[i]);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        ASSERT_CLOSE(jobs[i].y, unfused(m, x), 0);
        skf_drop(jobs[i].y);
    }
    skf_drop(x);
    skf_module_free(m);
}
