/* Compressed layers: their formats, their products on each path, and what they refuse. */
#include "device/kernels/weight.h"
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>

static const skf_weight_format formats[] = {SKF_WEIGHTS_BF16, SKF_WEIGHTS_F16, SKF_WEIGHTS_INT8, SKF_WEIGHTS_NF4};
static const double levels[] = {SKF__NF4_LEVELS};

/* The layer's weight in f64, decoded as the header describes it. */
static skf_tensor decoded(skf_module *layer, skf_weight_format format)
{
    if (format < SKF_WEIGHTS_INT8)
        return skf_to(skf_module_tensor(layer, "weight"), .dtype = SKF_F64);
    const skf_tensor stored = skf_module_tensor(layer, "weight_scales");
    double *codes = read_doubles(skf_module_tensor(layer, "weight_codes")), *scales = read_doubles(stored);
    double *values = malloc((size_t)skf_numel(stored) * 32 * sizeof *values);
    for (int64_t i = 0; i < skf_numel(stored) * 32; i++) {
        const int byte = (int)codes[format == SKF_WEIGHTS_INT8 ? i : i / 32 * 16 + i % 16];
        values[i] = scales[i / 32] * (format == SKF_WEIGHTS_INT8 ? byte : levels[i % 32 < 16 ? byte % 16 : byte / 16]);
    }
    const skf_tensor weight =
        skf_from(values, SKF_DIMS(skf_size(stored, 0), skf_size(stored, 1) * 32), .dtype = SKF_F64);
    free(codes);
    free(scales);
    free(values);
    return weight;
}

static skf_tensor in_f64(skf_tensor t)
{
    return skf_to(skf_detach(t), .dtype = SKF_F64);
}

TEST_LOOP(each_value_takes_the_nearest_code, 2)
{
    const skf_weight_format format = formats[2 + index];
    skf_module *layer = skf_nn_linear(96, 7);
    skf_set_grad(false);
    skf_fill_(skf_select(skf_module_tensor(layer, "weight"), 0, 3), 0);
    double *before = read_doubles(skf_module_tensor(layer, "weight"));
    skf_module_compress(layer, format);
    double *after = read_doubles(decoded(layer, format));
    double *scales = read_doubles(skf_module_tensor(layer, "weight_scales"));
    for (int group = 0; group < 21; group++) {
        double largest = 0;
        for (int i = 32 * group; i < 32 * group + 32; i++) {
            double nearest = INFINITY;
            for (int code = 0; code < (index ? 16 : 255); code++)
                nearest = fmin(nearest, fabs(before[i] - scales[group] * (index ? levels[code] : code - 127)));
            ck_assert_double_le(fabs(after[i] - before[i]), nearest + 1e-8);
            largest = fmax(largest, fabs(before[i]) / (index ? 1 : 127));
        }
        ck_assert(scales[group] >= largest * (1 - 1e-7) && scales[group] <= largest * (1 + 1.0 / 128));
    }
    free(before);
    free(after);
    free(scales);
    skf_module_free(layer);
}

static void check_product(skf_module *layer, skf_tensor weight, int64_t rows, skf_dtype dtype)
{
    SKF_SCOPED;
    const skf_tensor x = skf_randn(SKF_DIMS(rows, skf_size(weight, 1)), .dtype = dtype, .requires_grad = true);
    const skf_tensor y = skf_forward(layer, x), grad = skf_randn(skf_shape(y), .dtype = dtype);
    skf_backward(y, .grad = grad);
    ck_assert_int_eq(skf_dtype_of(y), dtype);
    ASSERT_CLOSE(y, skf_linear(in_f64(x), weight, in_f64(skf_module_tensor(layer, "bias"))), 1e-5);
    ASSERT_CLOSE(skf_grad(x), skf_matmul(in_f64(grad), weight), 1e-5);
}

static void check_products(skf_weight_format format, int64_t inputs, int64_t outputs)
{
    const int64_t rows[] = {1, 2, 3, 4, 7, 16, 25, 50}, odd = format < SKF_WEIGHTS_INT8 ? 5 : 0;
    skf_module *layer = skf_nn_linear(inputs + odd, outputs);
    skf_module_compress(layer, format);
    const skf_tensor weight = decoded(layer, format);
    for (size_t k = 0; k < sizeof rows / sizeof *rows; k++)
        check_product(layer, weight, rows[k], SKF_F32);
    skf_module_free(layer);
}

TEST_LOOP(products_and_input_gradients_are_those_of_the_decoded_weight, 4)
{
    check_products(formats[index], 32, 1);
    check_products(formats[index], 96, 71);
}

TEST_LOOP(compressed_products_cross_block_and_thread_boundaries, 4)
{
    check_products(formats[index], 1120, 613);
}

/* f64 takes the path of a device that has no kernel. */
TEST_LOOP(without_the_kernel_a_weight_is_widened_in_slabs, 2)
{
    const skf_weight_format format = index ? SKF_WEIGHTS_NF4 : SKF_WEIGHTS_BF16;
    skf_module *layer = skf_nn_linear(2048, 2100);
    skf_module_compress(layer, format);
    check_product(layer, decoded(layer, format), 2, SKF_F64);
    skf_module_free(layer);
}

TEST_LOOP(no_wide_copy_of_a_weight_is_made, 4)
{
    skf_module *layer = skf_nn_linear(2048, 4096);
    skf_module_compress(layer, formats[index]);
    const skf_tensor x = skf_randn(SKF_DIMS(16, 2048), .requires_grad = true);
    skf_reset_peak_bytes();
    const int64_t before = skf_counter(SKF_PEAK_BYTES);
    skf_backward(skf_sum(skf_forward(layer, x)));
    ck_assert_int_lt(before, 2048 * 4096 * ((const double[]){2.05, 2.05, 1.1, 0.6})[index]);
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, 2048 * 4096 * 2);
    skf_module_free(layer);
}

static skf_module *tied_model(void)
{
    skf_module *m = skf_nn_sequential(skf_nn_embedding(50, 64), skf_nn_linear(64, 50, .no_bias = true));
    skf_module_tie(m, "1.weight", "0.weight");
    return m;
}

TEST_LOOP(an_embedding_and_its_tied_head_share_one_compressed_weight, 4)
{
    skf_module *m = tied_model(), *table = skf_module_child(m, "0"), *head = skf_module_child(m, "1");
    skf_module_compress(table, formats[index]);
    ck_assert_int_eq(skf_module_numel(m), 50 * 64);
    const skf_tensor weight = decoded(table, formats[index]), ids = skf_randint(SKF_DIMS(2, 5), 0, 50);
    const skf_tensor x = skf_forward(table, ids), logits = skf_linear(skf_embedding(ids, weight), weight, SKF_NONE);
    ck_assert_int_eq(skf_dtype_of(x), SKF_F32);
    ASSERT_CLOSE(skf_forward(m, ids), logits, 1e-5);
    ASSERT_CLOSE(skf_nn_head(table, x), logits, 1e-5);
    const skf_tensor labels = skf_randint(SKF_DIMS(2, 5), 0, 50);
    const skf_tensor loss = skf_cross_entropy(skf_flatten(logits, 0, 1), skf_flatten(labels, 0, 1));
    ASSERT_CLOSE(skf_nn_head_loss(table, x, labels), loss, 1e-5);
    ASSERT_CLOSE(skf_nn_head_loss(head, x, labels), loss, 1e-5);
    skf_module_free(m);
}

static skf_module *small_gpt2(void)
{
    return skf_nn_gpt2(.vocabulary = 40, .context = 8, .width = 64, .layers = 1, .heads = 2);
}

TEST_LOOP(gpt2_stays_near_its_logits_and_survives_a_file, 4)
{
    skf_module *m = small_gpt2(), *other = small_gpt2();
    const skf_tensor ids = skf_randint(SKF_DIMS(2, 8), 0, 40), before = skf_detach(skf_forward(m, ids));
    const int64_t count = skf_module_numel(m);
    skf_module_compress(m, formats[index]);
    skf_module_compress(other, formats[index]);
    ck_assert_int_eq(skf_module_numel(m), count);
    ASSERT_CLOSE(skf_forward(m, ids), before, ((const double[]){0.005, 0.001, 0.01, 0.15})[index]);
    skf_save(temp_path("model"), m);
    skf_load(temp_path("model"), other);
    ASSERT_CLOSE(skf_forward(other, ids), skf_forward(m, ids), 0);
    skf_module_free(m);
    skf_module_free(other);
}

TEST(rows_that_fill_no_groups_become_bf16_and_skipped_layers_stay)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(10, 32), skf_nn_linear(32, 32), skf_nn_linear(32, 2));
    skf_module_compress(m, SKF_WEIGHTS_NF4, .skip = "2");
    ck_assert_int_eq(skf_dtype_of(skf_module_tensor(m, "0.weight")), SKF_BF16);
    ck_assert(!skf_requires_grad(skf_module_tensor(m, "0.weight")));
    ck_assert(skf_requires_grad(skf_module_tensor(m, "2.weight")));
    skf_module_summary(m, .path = temp_path("summary"));
    char text[1024] = "";
    FILE *file = fopen(temp_path("summary"), "r");
    ck_assert_uint_gt(fread(text, 1, sizeof text - 1, file), 0);
    fclose(file);
    ck_assert_msg(strstr(text, "1,056  bias [32]  weight [32, 32] in nf4") && strstr(text, "1,474 parameters"), "%s",
                  text);
    skf_module_free(m);
}

TEST(what_would_go_wrong_is_refused_by_name)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(32, 32), skf_nn_linear(32, 32));
    skf_save(temp_path("plain"), m);
    skf_module_compress(m, SKF_WEIGHTS_INT8, .skip = "head");
    ASSERT_ERROR(SKF_EINVAL, "\"head\", which matches no module");
    skf_optimizer *optimizer = skf_sgd(m, 0.1);
    skf_module_compress(m, SKF_WEIGHTS_INT8);
    ASSERT_ERROR(SKF_EINVAL, "an optimizer holds the weight of \"0\"");
    skf_optimizer_free(optimizer);
    skf_init_constant_(skf_module_tensor(m, "1.weight"), 1e6);
    skf_module_compress(m, SKF_WEIGHTS_F16);
    ASSERT_ERROR(SKF_EDTYPE, "\"1\" holds a number that is not finite, or too large");
    skf_init_constant_(skf_module_tensor(m, "1.weight"), INFINITY);
    skf_module_compress(m, SKF_WEIGHTS_INT8);
    ASSERT_ERROR(SKF_EDTYPE, "\"1\" holds a number");
    skf_module_compress(m, SKF_WEIGHTS_NF4);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "\"0\" is in int8 already");
    skf_load(temp_path("plain"), m);
    ASSERT_ERROR(SKF_EFORMAT, "0.weight_codes");
    skf_module_to(m, .dtype = SKF_F16);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "belongs to a compressed layer");
    skf_int8_prepare(m, skf_ones(SKF_DIMS(1, 32)));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "\"0\" is compressed");
    skf_module_free(m);
}
