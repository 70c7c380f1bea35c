/* Export: what is in the file, what is refused, and what is left as it was. Conformance checks run the graphs. */
#include "onnx/export/table.h"
#include "ops/dispatch/table.h"
#include "tests/onnx/exported.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static skf_module *small_net(void)
{
    return skf_nn_sequential(skf_nn_conv2d(2, 16, .kernel = 3), skf_nn_batch_norm(16), skf_nn_relu(), skf_nn_flatten(),
                             skf_nn_dropout(0.5), skf_nn_linear(16 * 9, 3));
}

static skf_tensor images(void)
{
    return skf_ones(SKF_DIMS(2, 2, 5, 5));
}

static skf_status export_function(skf_tensor (*forward)(skf_module *, skf_tensor), const skf_onnx_options *options)
{
    skf_module *m = skf_module_new(forward, 0);
    const skf_status status = skf_onnx_export_with(temp_path("f.onnx"), m, skf_ones(SKF_DIMS(2, 3)), options);
    skf_module_free(m);
    return status;
}
#define EXPORT(forward, ...) export_function(forward, SKF__OPTIONS(skf_onnx_options, __VA_ARGS__))
#define FORWARD(name) static skf_tensor name(__attribute__((unused)) skf_module *self, skf_tensor x)

static const Onnx__TensorShapeProto__Dimension *dimension(const Onnx__ValueInfoProto *port, int axis)
{
    return port->type->tensor_type->shape->dim[axis];
}

TEST(every_op_is_lowered_composed_or_refused_by_its_row)
{
    for (size_t i = 0; skf__op_at(i); i++) {
        const skf__op *op = skf__op_at(i);
        const bool of_gradients =
            strstr(op->name, "_backward") || strstr(op->name, "_gradient") || strcmp(op->name, "sum_to") == 0;
        const bool constant = strstr("arange linspace eye", op->name) != NULL;
        const bool composed =
            !op->kernel || (op->compose && strstr("index_put roll searchsorted", op->name)); /* in a trace */
        ck_assert_msg(of_gradients || constant || composed || skf__find_lowering(SKF_ONNX_STANDARD, op->name), "%s",
                      op->name);
    }
}

TEST(layout_fusion_autocast_and_training_leave_no_mark)
{
    skf_module *m = small_net();
    skf_module_train(skf_module_child(m, "1"), false);
    skf_autocast();
    skf_onnx_export(temp_path("m.onnx"), m, images(), .dynamic_batch = true, .input_names = " image ",
                    .output_names = "logits");
    const Onnx__ModelProto *model = read_exported(temp_path("m.onnx"));
    ck_assert_str_eq(node_types(model), "Conv BatchNormalization Relu Flatten Gemm");
    ck_assert_int_eq(model->ir_version, 8);
    ck_assert_int_eq(model->opset_import[0]->version, 17);
    ck_assert_str_eq(model->graph->input[0]->name, "image");
    ck_assert_str_eq(model->graph->output[0]->name, "logits");
    ck_assert_str_eq(dimension(model->graph->output[0], 0)->dim_param, "batch");
    ck_assert_int_eq(dimension(model->graph->output[0], 1)->dim_value, 3);
    ASSERT_CLOSE(initializer_values(model, "0.weight"), skf_module_tensor(m, "0.weight"), 0);
    ASSERT_CLOSE(initializer_values(model, "1.running_mean"), skf_zeros(SKF_DIMS(16)), 0);
    ck_assert(skf_module_is_training(m) && !skf_module_is_training(skf_module_child(m, "1")));
    ck_assert_int_eq(skf_dtype_of(skf_forward(m, images())), SKF_BF16);
    skf_module_free(m);
}

TEST(pads_list_all_befores_first)
{
    skf_module *m = skf_nn_conv2d(2, 1, .kernel = 3, .paddings = {{1, 1}, {0, 0}});
    skf_onnx_export(temp_path("m.onnx"), m, images());
    const Onnx__GraphProto *graph = read_exported(temp_path("m.onnx"))->graph;
    ASSERT_VALUES(skf_from(find_attribute(graph->node[0], "pads")->ints, SKF_DIMS(4), .dtype = SKF_I64), 1, 0, 1, 0);
    ck_assert(dimension(graph->output[0], 2)->dim_value == 5 && dimension(graph->output[0], 3)->dim_value == 3);
    skf_module_free(m);
}

TEST(a_batch_norm_folds_into_its_convolution)
{
    skf_module *m = skf_nn_sequential(skf_nn_conv2d(2, 1, .kernel = 1), skf_nn_batch_norm(1, .eps = 1));
    const char *names[] = {"0.weight", "0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var"};
    skf_set_grad(false);
    for (int i = 0; i < 6; i++)
        skf_fill_(skf_module_tensor(m, names[i]), (double[]){2, 5, 6, 7, 1, 3}[i]);
    skf_onnx_export(temp_path("m.onnx"), m, images(), .fold_batch_norm = true);
    const Onnx__ModelProto *model = read_exported(temp_path("m.onnx"));
    ck_assert_str_eq(node_types(model), "Conv");
    ASSERT_VALUES(initializer_values(model, "0.weight"), 6, 6);
    ASSERT_VALUES(initializer_values(model, "0.bias"), (5 - 1) * 3 + 7);
    ASSERT_VALUES(skf_module_tensor(m, "0.weight"), 2, 2);
    skf_module_free(m);
}

FORWARD(grouped)
{
    const skf_tensor ones = skf_ones(SKF_DIMS(3));
    return skf_group_norm(x, 1, .weight = ones, .bias = ones);
}

TEST(each_target_has_its_own_group_norm)
{
    EXPORT(grouped, .target = SKF_ONNX_TENSORRT);
    ck_assert(strstr(node_types(read_exported(temp_path("f.onnx"))), "Reshape InstanceNormalization Reshape"));
    EXPORT(grouped, .target = SKF_ONNX_POPART);
    const Onnx__ModelProto *model = read_exported(temp_path("f.onnx"));
    ck_assert_str_eq(node_types(model), "GroupNormalization");
    ck_assert_str_eq(model->graph->node[0]->domain, "ai.graphcore");
    ck_assert(model->graph->node[0]->n_output == 3 && model->opset_import[0]->version == 11 &&
              model->n_opset_import == 2);
}

FORWARD(shuffled)
{
    skf_randperm(9);
    const skf_tensor noise = skf_add(skf_randint(SKF_DIMS(3), 0, 2), skf_randint(SKF_DIMS(3), 0, 2));
    return skf_dropout(skf_add(x, noise), 0.5);
}

TEST(the_ops_that_matter_are_refused_in_one_message_and_no_file_is_written)
{
    skf_seed(3);
    const skf_tensor next = skf_rand(SKF_DIMS(4));
    skf_seed(3);
    EXPORT(shuffled, .target = SKF_ONNX_TENSORRT);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "TensorRT target has no lowering for randint (random), dropout (in training form)");
    ck_assert_int_ne(access(temp_path("f.onnx"), F_OK), 0);
    ASSERT_CLOSE(skf_rand(SKF_DIMS(4)), next, 0);
}

FORWARD(fixed_shape)
{
    return skf_reshape(x, SKF_DIMS(3, 2));
}

FORWARD(branching)
{
    return skf_size(x, 0) > 2 ? skf_tanh(x) : skf_relu(x);
}

FORWARD(halving)
{
    return skf_narrow(x, 0, 0, skf_size(x, 0) / 2);
}

FORWARD(regrouping)
{
    return skf_reshape(x, SKF_DIMS(skf_size(x, 0) * 3, 1));
}

TEST(a_dynamic_batch_is_followed_or_refused)
{
    EXPORT(fixed_shape, .dynamic_batch = true);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "cannot be dynamic: at batch size 3, reshape");
    EXPORT(branching, .dynamic_batch = true);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "differs between batch sizes 2 and 3, from relu on");
    EXPORT(halving, .dynamic_batch = true);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "that narrow takes changes");
    EXPORT(regrouping, .dynamic_batch = true);
    const Onnx__ModelProto *model = read_exported(temp_path("f.onnx"));
    ASSERT_VALUES(initializer_values(model, model->graph->node[0]->input[1]), -1, 1);
    ck_assert_str_eq(dimension(model->graph->output[0], 0)->dim_param, "output_axis_0");
}

static const char *const readers[] = {"skf_item",           "skf_read",      "skf_dlpack_export",
                                      "skf_npy_write",      "skf_png_write", "skf_module_add_buffer",
                                      "skf_dataset_tensors"};
static int reader;

FORWARD(peeking)
{
    const skf_tensor seen = skf_detach(skf_sum(x, .keepdim = true));
    skf_module *keeper = skf_module_new(NULL, 0);
    switch (reader) {
    case 0:
        skf_item(seen);
        break;
    case 1:
        skf_read(seen, &(float){0}, sizeof(float));
        break;
    case 2:
        skf_drop(skf_dlpack_import(skf_dlpack_export(seen)));
        break;
    case 3:
        skf_npy_write(temp_path("seen"), seen);
        break;
    case 4:
        skf_png_write(temp_path("seen"), seen);
        break;
    case 5:
        skf_module_add_buffer(keeper, "seen", seen);
        break;
    default:
        skf_dataset_free(skf_dataset_tensors(seen, SKF_NONE));
    }
    skf_module_free(keeper);
    return skf_neg(x);
}

TEST_LOOP(reading_a_value_that_follows_the_input_needs_the_callers_word, SKF__COUNT(readers))
{
    reader = index;
    export_function(peeking, NULL);
    ASSERT_ERROR(SKF_EUNSUPPORTED, readers[index]);
    ck_assert_int_ne(access(temp_path("f.onnx"), F_OK), 0);
    ck_assert_int_eq(EXPORT(peeking, .fixed_reads = true, .dynamic_batch = true), SKF_OK);
    ck_assert_str_eq(node_types(read_exported(temp_path("f.onnx"))), "Neg");
}

FORWARD(gated)
{
    return skf_item(skf_sum(skf_module_tensor(self, "gate"))) > 0 ? skf_neg(x) : x;
}

TEST(reading_a_value_that_follows_parameters_alone_is_no_error)
{
    skf_module *m = skf_module_new(gated, 0);
    skf_module_add_parameter(m, "gate", skf_ones(SKF_DIMS(2)));
    ck_assert_int_eq(skf_onnx_export(temp_path("f.onnx"), m, images()), SKF_OK);
    ck_assert_str_eq(node_types(read_exported(temp_path("f.onnx"))), "Neg");
    skf_module_free(m);
}

FORWARD(shifted)
{
    return skf_add(skf_add(skf_forward(skf_module_child(self, "net"), x), skf_module_tensor(self, "table")),
                   skf_arange(0, 3, 1, .dtype = SKF_F32));
}

TEST_LOOP(only_parameters_come_back_as_parameters, 2)
{
    skf_module *m = skf_module_new(shifted, 0);
    skf_module_add(m, "net", small_net());
    skf_module_add_buffer(m, "table", skf_rand(SKF_DIMS(3)));
    skf_onnx_export(temp_path("m.onnx"), m, images(), .fold_batch_norm = index);
    skf_module *imported = skf_onnx_import(temp_path("m.onnx"));
    ck_assert_int_eq(skf_module_numel(imported), skf_module_numel(m) - (index ? 2 * 16 : 0));
    skf_module_free(imported);
    skf_module_free(m);
}

FORWARD(writing)
{
    const skf_tensor total = skf_zeros(SKF_DIMS(2, 3));
    skf_neg_(x);
    skf_add_(total, x);
    return total;
}

FORWARD(writing_past_an_alias)
{
    const skf_tensor alias = skf_detach(x);
    skf_neg_(x);
    return alias;
}

TEST(writes_in_place_are_traced_and_spare_the_example)
{
    skf_module *m = skf_module_new(writing, 0);
    const skf_tensor example = skf_ones(SKF_DIMS(2, 3));
    skf_onnx_export(temp_path("m.onnx"), m, example);
    ck_assert_str_eq(node_types(read_exported(temp_path("m.onnx"))), "Neg Add");
    ASSERT_VALUES(example, 1, 1, 1, 1, 1, 1);
    skf_module_free(m);
    export_function(writing_past_an_alias, NULL);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "aliased");
}

static void on_the_host(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = skf_mul(inputs[0], skf_scalar(skf_item(skf_max(inputs[0])) * *(float *)skf_context_state(context)));
}

static void with_ops(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)context;
    outputs[0] = skf_exp(inputs[0]);
}

FORWARD(customized)
{
    skf_tensor y, z;
    skf_custom(&x, 1, &y, 1, .name = "boost", .forward = on_the_host, .state = &(float){2.5F});
    skf_custom(&y, 1, &z, 1, .name = "plain", .forward = with_ops);
    return z;
}

static void lower_boost(skf_onnx_graph *graph, const skf_onnx_value *inputs, skf_onnx_value *outputs, void *state)
{
    const skf_onnx_attribute gain = {"gain", SKF_ONNX_FLOAT, .real = *(float *)state};
    const skf_onnx_value both[] = {inputs[0], skf_onnx_constant(graph, skf_ones(skf_onnx_input_shape(graph, 0)))};
    outputs[0] = skf_onnx_node(graph, "Boost", both, 2, .attributes = &gain, .attribute_count = 1,
                               .domain = "com.example", .domain_version = skf_onnx_opset(graph));
}

static void lower_badly(skf_onnx_graph *graph, const skf_onnx_value *inputs, skf_onnx_value *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_onnx_node(graph, "Boost", &(skf_onnx_value){inputs[0] + 99}, 1);
}

TEST(a_custom_op_needs_a_lowering_unless_it_is_made_of_ops)
{
    export_function(customized, NULL);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "boost (a custom op");
    EXPORT(customized, .lowerings = &(skf_onnx_lowering){"boost", lower_badly}, .lowering_count = 1);
    ASSERT_ERROR(SKF_EINVAL, "not in the graph");
    EXPORT(customized, .lowerings = &(skf_onnx_lowering){"boost", lower_boost}, .lowering_count = 1);
    const Onnx__ModelProto *model = read_exported(temp_path("f.onnx"));
    ck_assert_str_eq(node_types(model), "Boost Exp");
    ck_assert(find_attribute(model->graph->node[0], "gain")->f == 2.5F && model->opset_import[1]->version == 17);
    ck_assert_str_eq(model->opset_import[1]->domain, "com.example");
}

static void two_to_three(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)m;
    outputs[0] = outputs[1] = skf_mul(inputs[0], inputs[1]);
    outputs[2] = inputs[1];
}

TEST(several_inputs_and_outputs)
{
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor examples[] = {skf_ones(SKF_DIMS(2, 3)), skf_ones(SKF_DIMS(3))};
    skf_onnx_export_many(temp_path("m.onnx"), m, two_to_three, examples, 2, 3, .dynamic_batch = true);
    ASSERT_ERROR(SKF_ESHAPE, "\"input_1\" is [3]");
    skf_onnx_export_many(temp_path("m.onnx"), m, two_to_three, examples, 2, 4);
    ASSERT_ERROR(SKF_EINVAL, "did not set \"output_3\"");
    skf_onnx_export_many(temp_path("m.onnx"), m, two_to_three, examples, 2, 3, .dynamic_batch = true,
                         .fixed_inputs = "input_1");
    const Onnx__ModelProto *model = read_exported(temp_path("m.onnx"));
    ck_assert_str_eq(node_types(model), "Mul Identity Identity");
    ck_assert_int_eq(dimension(model->graph->output[2], 0)->dim_value, 3);
    skf_module_free(m);
}

TEST(external_data_lies_beside_the_model)
{
    skf_module *m = small_net();
    skf_onnx_export(temp_path("m.onnx"), m, images(), .external_data = true);
    const Onnx__TensorProto *weight = find_initializer(read_exported(temp_path("m.onnx")), "5.weight");
    ck_assert_str_eq(weight->external_data[0]->value, "m.onnx.data");
    float values[3 * 144];
    const int data = open(temp_path("m.onnx.data"), O_RDONLY);
    ck_assert_int_eq(pread(data, values, sizeof values, strtol(weight->external_data[1]->value, NULL, 10)),
                     sizeof values);
    ASSERT_CLOSE(skf_from(values, SKF_DIMS(3, 144)), skf_module_tensor(m, "5.weight"), 0);
    skf_module_free(m);
}

TEST(bad_arguments_are_errors)
{
    const char *path = temp_path("m.onnx");
    skf_module *m = small_net();
    skf_onnx_export(NULL, m, images());
    ASSERT_ERROR(SKF_EINVAL, "the path");
    skf_onnx_export(path, NULL, images());
    ASSERT_ERROR(SKF_EINVAL, "NULL");
    skf_onnx_export(path, m, SKF_NONE);
    ASSERT_ERROR(SKF_EINVAL, "onnx_export");
    skf_onnx_export(path, m, images(), .target = (skf_onnx_target)7);
    ASSERT_ERROR(SKF_EINVAL, "not a skf_onnx_target");
    skf_onnx_export(path, m, images(), .opset = 25);
    ASSERT_ERROR(SKF_EINVAL, "17 to 24");
    skf_onnx_export(path, m, images(), .input_names = "a,b");
    ASSERT_ERROR(SKF_EINVAL, "input_names");
    skf_onnx_export(path, m, images(), .output_names = "0.bias");
    ASSERT_ERROR(SKF_EINVAL, "taken");
    skf_onnx_export(path, m, skf_ones(SKF_DIMS(2, 7, 5, 5)));
    ASSERT_ERROR(SKF_ESHAPE, "conv2d");
    ck_assert(skf_module_is_training(m) && access(path, F_OK) != 0);
    skf_module_free(m);
}
