/* Importing: training, names, external data, and files that are damaged or past a limit. */
#include "core/error.h"
#include "tests/onnx_import/model.h"
#include "tests/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const float numbers[] = {1, 2, 3, 4};

static skf_module *import(const model *m)
{
    return skf_onnx_import(model_write(m, temp_path("model.onnx")));
}

static skf_module *import_text(const char *text)
{
    model m;
    model_init(&m, text);
    return import(&m);
}

static void linear_model(model *m)
{
    model_init(m, "x; Gemm transB=1 x fc.weight fc.bias > t; Mul t half > y; y");
    model_weight(m, "fc.weight", numbers, (int64_t[]){2, 2}, 2);
    model_weight(m, "fc.bias", numbers, (int64_t[]){2}, 1);
    static const float half = 0.5F;
    model_weight(m, "half", &half, NULL, 0);
}

TEST(an_imported_model_trains_under_its_own_names)
{
    model m;
    linear_model(&m);
    skf_module *net = import(&m);
    ck_assert_int_eq(skf_module_numel(net), 6);
    const skf_tensor y = skf_forward(net, skf_from(SKF_FLOATS(1, 10), SKF_DIMS(1, 2)));
    ASSERT_VALUES(y, 11, 22.5);
    skf_optimizer *optimizer = skf_sgd(net, 2);
    skf_backward(skf_sum(y));
    skf_optimizer_step(optimizer);
    ASSERT_VALUES(skf_module_tensor(net, "fc.weight"), 0, -8, 2, -6);
    ASSERT_VALUES(skf_module_tensor(net, "half"), 0.5);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
}

TEST_LOOP(a_mask_is_not_trained, 3)
{
    const float mask[] = {0, (const float[]){-INFINITY, -1e9F, -100}[index]};
    model m;
    model_init(&m, "x; Mul x w > s; Add s mask > t; Softmax t > y; y");
    model_weight(&m, "w", numbers, (int64_t[]){2}, 1);
    model_weight(&m, "mask", mask, (int64_t[]){2}, 1);
    skf_module *net = import(&m);
    ck_assert_int_eq(skf_module_numel(net), 2);
    ck_assert(!skf_requires_grad(skf_module_tensor(net, "mask")));
    skf_module_free(net);
}

/* A transformer's table, the same after a little training, and a learned one that starts as zeros. */
TEST_LOOP(a_table_of_sines_and_cosines_is_not_trained, 3)
{
    float table[40][8];
    for (int position = 0; position < 40; position++)
        for (int i = 0; i < 8; i++)
            table[position][i] = index == 2 ? 0 : (i % 2 ? cosf : sinf)((float)position * powf(0.1F, (float)(i >> 1)));
    table[5][3] += index == 1 ? 1e-3F : 0;
    model m;
    model_init(&m, "x; Add x table > y; y");
    model_weight(&m, "table", table[0], (int64_t[]){40, 1, 8}, 3);
    skf_module *net = import(&m);
    ck_assert(skf_requires_grad(skf_module_tensor(net, "table")) == (index > 0));
    skf_module_free(net);
}

/* Gives a message one entry of metadata, in a field that ONNX's schema need not know. */
static void annotate(ProtobufCMessage *message, uint32_t field, const char *key, const char *value)
{
    static ProtobufCMessageUnknownField fields[MODEL_ITEMS];
    static uint8_t bytes[MODEL_ITEMS][256];
    static size_t used;
    Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
    entry.key = (char *)key;
    entry.value = (char *)value;
    const size_t i = used++ % MODEL_ITEMS, length = onnx__string_string_entry_proto__pack(&entry, bytes[i] + 2);
    bytes[i][0] = (uint8_t)(length | 0x80);
    bytes[i][1] = (uint8_t)(length >> 7);
    fields[i] = (ProtobufCMessageUnknownField){field, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, length + 2, bytes[i]};
    message->unknown_fields = &fields[i];
    message->n_unknown_fields = 1;
}

TEST(pytorchs_notes_decide_what_is_trained)
{
    static const char kind[] = "pkg.torch.export.graph_signature.InputSpec.kind",
                      sources[] = "pkg.onnxscript.optimizer.folded_from";
    static const struct {
        const char *name, *key, *value;
        bool trained;
    } notes[] = {{"scalar", kind, "PARAMETER", true},
                 {"buffer", kind, "BUFFER", false},
                 {"constant", kind, "CONSTANT_TENSOR", false},
                 {"transposed", sources, "['val_1', 'fc.weight']", true},
                 {"sliced", sources, "['table', 'val_1']", false},
                 {"untold", "other", "", true}};
    model m;
    model_init(&m, "x scalar buffer constant transposed sliced untold; Sum x scalar buffer constant transposed sliced "
                   "untold > y; y");
    annotate(&m.graph.base, 16, "pkg.torch.export.ExportedProgram.graph_signature",
             "p_fc_weight: PARAMETER target='fc.weight'\nb_table: BUFFER target='table' persistent=True\n");
    for (size_t i = 0; i < SKF__COUNT(notes); i++) {
        model_weight(&m, notes[i].name, numbers, (int64_t[]){2}, i > 0);
        annotate(&m.values[0][1 + i].base, 4, notes[i].key, notes[i].value);
    }
    skf_module *net = import(&m);
    ASSERT_OK();
    for (size_t i = 0; i < SKF__COUNT(notes); i++)
        ck_assert_msg(skf_requires_grad(skf_module_tensor(net, notes[i].name)) == notes[i].trained, "%s",
                      notes[i].name);
    skf_module_free(net);
}

static void norm_model(model *m)
{
    model_init(m, "x; BatchNormalization x bn.weight bn.bias bn.running_mean bn.running_var > y; y");
    for (int i = 0; i < 4; i++)
        model_weight(m, m->nodes[0].input[1 + i], (const float *[]){numbers, numbers + 1}[i == 1], (int64_t[]){1}, 1);
}

/* Left alone; switched by the option; switched by the exporter's note that the model was in training. */
TEST_LOOP(a_batch_norm_for_evaluation_can_be_switched_to_training, 3)
{
    model m;
    norm_model(&m);
    if (index == 2)
        annotate(&m.graph.base, 16, "pkg.torch.export.ExportedProgram.graph_signature",
                 "getitem: BUFFER_MUTATION target='bn.running_mean'\n");
    skf_module *net = skf_onnx_import(model_write(&m, temp_path("model.onnx")), .train_batch_norm = index == 1);
    const skf_tensor x = skf_from(SKF_FLOATS(1, 5), SKF_DIMS(2, 1));
    ASSERT_NEAR(skf_forward(net, x), 1e-4, index ? 1 : 2, index ? 3 : 6);
    const double mean = index ? 0.9 + 0.1 * 3 : 1, variance = index ? 0.9 + 0.1 * 8 : 1;
    skf_module_train(net, false);
    ASSERT_NEAR(skf_forward(net, x), 1e-4, (1 - mean) / sqrt(variance) + 2, (5 - mean) / sqrt(variance) + 2);
    ASSERT_NEAR(skf_module_tensor(net, "bn.running_var"), 1e-6, variance);
    skf_module_free(net);
}

TEST(batch_norms_that_were_folded_away_cannot_be_trained)
{
    model m;
    model_init(&m, "x; Conv x onnx::Conv_7 > y; y");
    model_weight(&m, "onnx::Conv_7", numbers, (int64_t[]){1, 1, 4}, 3);
    ck_assert_ptr_null(skf_onnx_import(model_write(&m, temp_path("model.onnx")), .train_batch_norm = true));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "folded them away; export it with dynamo=True and optimize=False");
}

TEST(unsorted_nodes_with_several_inputs_and_outputs_run)
{
    skf_module *net = import_text("a b; Neg s > n; Sub a b > s; n s a");
    skf_tensor inputs[] = {skf_full(SKF_DIMS(1), 5), skf_ones(SKF_DIMS(1))}, outputs[3];
    ck_assert_int_eq(skf_onnx_run(net, inputs, 2, outputs, 3), SKF_OK);
    ASSERT_VALUES(skf_cat(outputs, 3, 0), -4, 4, 5);
    skf_fill_(outputs[2], 0);
    ASSERT_VALUES(inputs[0], 5);
    ck_assert_str_eq(skf_onnx_input_name(net, 1), "b");
    ck_assert_ptr_null(skf_onnx_output_name(net, 3));
    skf_forward(net, inputs[0]);
    ASSERT_ERROR(SKF_EINVAL, "2 inputs and 3 outputs");
    skf_module_free(net);
}

TEST(names_that_cannot_be_paths_still_import)
{
    model m;
    model_init(&m, "x; Sum x a a.b .c > y; y");
    for (int i = 0; i < 3; i++)
        model_weight(&m, (const char *[]){"a", "a.b", ".c"}[i], numbers + i, (int64_t[]){1}, 1);
    skf_module *net = import(&m);
    ASSERT_VALUES(skf_forward(net, skf_zeros(SKF_DIMS(1))), 6);
    ck_assert_int_eq(skf_module_numel(net), 3);
    skf_module_free(net);
}

TEST(bad_graphs_name_the_cause)
{
    ck_assert_ptr_null(import_text("x; Scan x > a; Relu a > b; Loop b > c; Scan c > d; Cast to=8 d > y; y"));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "lacks: Scan, Loop, Cast(to=8)");
    ck_assert_ptr_null(import_text("x; Add x b > a; Relu a > b; b"));
    ASSERT_ERROR(SKF_EFORMAT, "cycle");
    ck_assert_ptr_null(import_text("x; Relu z > y; y"));
    ASSERT_ERROR(SKF_EFORMAT, "\"z\", which nothing defines");
    ck_assert_ptr_null(import_text("x; Relu x > y; Neg x > y; y"));
    ASSERT_ERROR(SKF_EFORMAT, "defined twice");
    model m;
    linear_model(&m);
    m.opset.version = 6;
    ck_assert_ptr_null(import(&m));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "opset 6");
    m.opset.version = 24;
    m.dims[0][0] = INT64_C(1) << 40;
    ck_assert_ptr_null(import(&m));
    ASSERT_ERROR(SKF_EFORMAT, "but has 16");
    m.dims[0][0] = -1;
    ck_assert_ptr_null(import(&m));
    ASSERT_ERROR(SKF_EFORMAT, "impossible length");
}

TEST(every_truncation_is_refused)
{
    model m;
    linear_model(&m);
    const char *path = model_write(&m, temp_path("cut.onnx"));
    for (off_t size = (off_t)onnx__model_proto__get_packed_size(&m.proto); size-- > 0;) {
        ck_assert_int_eq(truncate(path, size), 0);
        ck_assert_ptr_null(skf_onnx_import(path));
        ASSERT_ERROR(SKF_EFORMAT, "cut.onnx");
    }
}

static skf_module *import_external(const char *location, const char *offset, size_t copies)
{
    model m;
    model_init(&m, "x; Add x w > y; y");
    Onnx__TensorProto *t = model_weight(&m, "w", NULL, (int64_t[]){2}, 1);
    Onnx__StringStringEntryProto entries[] = {ONNX__STRING_STRING_ENTRY_PROTO__INIT,
                                              ONNX__STRING_STRING_ENTRY_PROTO__INIT};
    entries[0].key = "location", entries[0].value = (char *)location;
    entries[1].key = "offset", entries[1].value = (char *)offset;
    t->external_data = (Onnx__StringStringEntryProto *[]){&entries[0], &entries[1]};
    t->n_external_data = 2;
    t->has_data_location = 1;
    t->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    char names[MODEL_ITEMS][2] = {{0}};
    for (size_t i = 0; i < copies; i++) {
        names[i][0] = (char)('a' + i);
        Onnx__TensorProto *copy = model_weight(&m, names[i], NULL, NULL, 0);
        *copy = *t;
        copy->name = names[i];
    }
    return skf_onnx_import(model_write(&m, temp_path("folder/model.onnx")));
}

TEST(external_data_comes_only_from_beside_the_model)
{
    ck_assert_int_eq(mkdir(temp_path("folder"), 0700), 0);
    for (int i = 0; i < 2; i++) {
        FILE *file = fopen(temp_path(i ? "outside" : "folder/data"), "wb");
        ck_assert_uint_eq(fwrite(numbers, sizeof numbers, 1, file), 1);
        fclose(file);
    }
    ck_assert_int_eq(symlink("../outside", temp_path("folder/link")), 0);
    skf_module *net = import_external("data", "8", 0);
    ASSERT_VALUES(skf_forward(net, skf_zeros(SKF_DIMS(2))), 3, 4);
    skf_module_free(net);
    ck_assert_ptr_null(import_external("data", "12", 0));
    ASSERT_ERROR(SKF_EFORMAT, "needs 8 bytes");
    ck_assert_ptr_null(import_external("missing", "0", 0));
    ASSERT_ERROR(SKF_EIO, "missing");
    const char *elsewhere[] = {"../outside", "link", temp_path("outside")};
    for (int i = 0; i < 3; i++) {
        ck_assert_ptr_null(import_external(elsewhere[i], "0", 0));
        ASSERT_ERROR(SKF_EFORMAT, "not beside the model");
    }
}

TEST(tensors_share_external_data_only_so_far)
{
    ck_assert_int_eq(mkdir(temp_path("folder"), 0700), 0);
    FILE *file = fopen(temp_path("folder/data"), "wb");
    ck_assert_uint_eq(fwrite(numbers, sizeof *numbers, 2, file), 2);
    fclose(file);
    skf_module *net = import_external("data", "0", 3);
    ASSERT_VALUES(skf_forward(net, skf_zeros(SKF_DIMS(2))), 1, 2);
    skf_module_free(net);
    ck_assert_ptr_null(import_external("data", "0", 4));
    ASSERT_ERROR(SKF_ELIMIT, "four times the size");
}
