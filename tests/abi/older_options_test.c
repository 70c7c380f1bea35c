/* Calls with the first, shorter layout of each options struct that has grown, as an older program would. */
#include "tests/test.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Options that end where readable memory does. Their fields are zero, and any padding is not. */
#define OLDER(name, ...)                       \
    struct {                                   \
        uint32_t reserved, struct_size;        \
        __VA_ARGS__                            \
    } *const name = at_the_edge(sizeof *name); \
    name->reserved = 0, name->struct_size = sizeof *name

static void *at_the_edge(size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memset(pages + page - bytes, 0, bytes);
}

/* Fills the bytes from the end of a field to `end`, which no older program had to clear. */
#define SOIL(options, field, end)                                 \
    memset((char *)&(options)->field + sizeof(options)->field, 1, \
           (size_t)((char *)(end) - (char *)&(options)->field) - sizeof(options)->field)

static skf_tensor ramp(skf_dims shape)
{
    return skf_reshape(skf_arange(1, 5, 1), shape);
}

TEST(older_pool_options)
{
    OLDER(older, int32_t kernel, rest[18]; skf_pad_mode pad_mode; skf_data_format data_format;
          bool ceil_mode, exclude;);
    SOIL(older, exclude, older + 1);
    older->kernel = 3, older->ceil_mode = true;
    const skf_pool_options *options = (const void *)older;
    ASSERT_VALUES(skf_max_pool1d_with(ramp(SKF_DIMS(1, 1, 4)), options), 3, 4);
    ASSERT_VALUES(skf_avg_pool1d_with(ramp(SKF_DIMS(1, 1, 4)), options), 2, 4);
    skf_module *layer = skf_nn_max_pool1d_with(options);
    ASSERT_VALUES(skf_forward(layer, ramp(SKF_DIMS(1, 1, 4))), 3, 4);
    skf_module_free(layer);
}

TEST(older_norm_options)
{
    OLDER(older, skf_tensor weight, bias, mean, var; double eps, momentum; bool eval; skf_data_format data_format;);
    SOIL(older, eval, &older->data_format);
    older->mean = skf_zeros(SKF_DIMS(1)), older->var = skf_ones(SKF_DIMS(1)), older->momentum = 1;
    const skf_norm_options *options = (const void *)older;
    skf_batch_norm_with(ramp(SKF_DIMS(4, 1)), options);
    ASSERT_NEAR(older->var, 1e-6, 5.0 / 3); /* unbiased */
    ASSERT_NEAR(skf_sync_batch_norm_with(ramp(SKF_DIMS(4, 1)), options), 1e-4, -1.3416, -0.4472, 0.4472, 1.3416);
}

TEST(older_norm_layer_options)
{
    OLDER(older, double eps, momentum; bool no_affine; skf_data_format data_format;);
    SOIL(older, no_affine, &older->data_format);
    older->momentum = 1;
    const skf_nn_norm_options *options = (const void *)older;
    skf_module *batch = skf_nn_batch_norm_with(1, options), *group = skf_nn_group_norm_with(1, 2, options);
    skf_forward(batch, ramp(SKF_DIMS(4, 1)));
    ASSERT_NEAR(skf_module_tensor(batch, "running_var"), 1e-6, 5.0 / 3);
    ASSERT_VALUES(skf_module_tensor(group, "bias"), 0, 0);
    skf_module_free(batch);
    skf_module_free(group);
}

TEST(older_dropout_layer_options)
{
    OLDER(older, bool downscale_in_eval;);
    SOIL(older, downscale_in_eval, older + 1);
    older->downscale_in_eval = true;
    const skf_nn_dropout_options *options = (const void *)older;
    skf_module *layer = skf_nn_dropout_with(0.5, options);
    const double kept = skf_item(skf_sum(skf_forward(layer, skf_ones(SKF_DIMS(1, 1, 1000)))));
    ck_assert(kept > 400 && kept < 600);
    skf_module_train(layer, false);
    ASSERT_VALUES(skf_forward(layer, ramp(SKF_DIMS(4))), 0.5, 1, 1.5, 2);
    skf_module_free(layer);
}

/* One weight of 1. */
static skf_module *unit_layer(void)
{
    skf_module *m = skf_nn_linear(1, 1, .no_bias = true);
    skf_init_constant_(skf_module_tensor(m, "weight"), 1);
    return m;
}

/* The weight after steps whose gradient is 1. Frees both. */
static double weight_after(int steps, skf_module *m, skf_optimizer *optimizer)
{
    for (int step = 0; step < steps; step++) {
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_forward(m, skf_ones(SKF_DIMS(1, 1))));
        skf_optimizer_step(optimizer);
    }
    const double weight = skf_item(skf_module_tensor(m, "weight"));
    skf_optimizer_free(optimizer);
    skf_module_free(m);
    return weight;
}

TEST(older_optimizer_options)
{
    OLDER(sgd, double momentum, weight_decay; bool nesterov;);
    SOIL(sgd, nesterov, sgd + 1);
    sgd->momentum = 0.5;
    skf_module *m = unit_layer();
    ck_assert_double_eq(weight_after(2, m, skf_sgd_with(m, 0.25, (const skf_sgd_options *)sgd)), 1 - 0.25 * 2.5);

    OLDER(adam, double betas[2], eps, weight_decay;);
    adam->weight_decay = 0.5;
    m = unit_layer();
    ck_assert_double_eq_tol(weight_after(1, m, skf_adamw_with(m, 0.25, (const skf_adam_options *)adam)), 0.625, 1e-6);
}

TEST(older_loader_and_checkpoint_options)
{
    OLDER(batches, int64_t batch_size; bool shuffle, drop_last;);
    SOIL(batches, drop_last, batches + 1);
    batches->batch_size = 2;
    OLDER(parts, skf_optimizer * optimizer; skf_loader * loader;);
    parts->loader =
        skf_loader_new_with(skf_dataset_tensors(ramp(SKF_DIMS(4)), SKF_NONE), (const skf_loader_options *)batches);
    skf_module *m = unit_layer();
    skf_batch batch;
    ck_assert(skf_loader_next(parts->loader, &batch));
    skf_save_with(temp_path("state.safetensors"), m, (const skf_checkpoint_options *)parts);
    skf_loader_reset(parts->loader);
    skf_load_with(temp_path("state.safetensors"), m, (const skf_checkpoint_options *)parts);
    ck_assert(skf_loader_next(parts->loader, &batch));
    ASSERT_VALUES(batch.x, 3, 4);
    skf_loader_free(parts->loader);
    skf_module_free(m);
}

TEST(older_export_options)
{
    OLDER(older, skf_onnx_target target; bool dynamic_batch;);
    SOIL(older, dynamic_batch, older + 1);
    older->dynamic_batch = true;
    skf_module *m = unit_layer();
    skf_onnx_export_with(temp_path("m.onnx"), m, skf_ones(SKF_DIMS(2, 1)), (const skf_onnx_options *)older);
    skf_module *imported = skf_onnx_import(temp_path("m.onnx"));
    ASSERT_VALUES(skf_forward(imported, ramp(SKF_DIMS(4, 1))), 1, 2, 3, 4);
    skf_module_free(imported);
    skf_module_free(m);
}

TEST(a_size_that_no_release_has_had_is_refused)
{
    OLDER(between, double momentum;);
    skf_module *m = unit_layer();
    ck_assert_ptr_null(skf_sgd_with(m, 0.1, (const skf_sgd_options *)between));
    ASSERT_ERROR(SKF_EINVAL, "struct_size is 16");
    OLDER(newer, double fields[64];);
    ck_assert_ptr_null(skf_sgd_with(m, 0.1, (const skf_sgd_options *)newer));
    ASSERT_ERROR(SKF_EINVAL, "struct_size is 520");
    skf_module_free(m);
}
