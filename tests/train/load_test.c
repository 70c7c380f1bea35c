/* Saving and loading weights: names, dtypes, ties and damaged files. */
#include "formats/safetensors.h"
#include "tests/train/training.h"

#include <float.h>
#include <stdlib.h>
#include <unistd.h>

static skf_module *network(const char *head, int64_t classes)
{
    skf_module *m = skf_module_new(NULL, 0);
    skf_module_add(m, "conv", skf_nn_conv2d(2, 3, .kernel = 2));
    skf_module_add(m, "norm", skf_nn_batch_norm(3));
    skf_module_add(m, head, skf_nn_linear(3, classes));
    return m;
}

static const char *saved(skf_module *m)
{
    const char *path = temp_path("net.safetensors");
    ck_assert_int_eq(skf_save(path, m), SKF_OK);
    return path;
}

static const char *handmade(const char *header, size_t data_bytes)
{
    char file[1024] = {0};
    const size_t length = (size_t)snprintf(file + 8, sizeof file - 8, "%s", header);
    file[0] = (char)length;
    const char *path = temp_path("handmade");
    write_file(path, file, 8 + length + data_bytes);
    return path;
}

TEST_LOOP(weights_come_back_in_the_modules_dtype, 3)
{
    const skf_dtype dtype = (const skf_dtype[]){SKF_F32, SKF_F64, SKF_BF16}[index];
    skf_module *a = network("fc", 2), *b = network("fc", 2);
    skf_fill_(skf_module_tensor(a, "norm.num_batches_tracked"), 7);
    skf_module_to(b, .dtype = dtype);
    const skf_tensor borrowed = skf_module_tensor(b, "conv.weight");
    skf_load(saved(a), b);
    skf_module_to(a, .dtype = dtype);
    assert_same_state(a, b, 0);
    ck_assert(skf_dtype_of(borrowed) == dtype && skf_requires_grad(borrowed));
    skf_module_free(a);
    skf_module_free(b);
}

TEST(a_module_with_no_tensors_round_trips_with_its_version)
{
    skf_module *m = skf_nn_relu();
    const char *path = saved(m);
    ck_assert_int_eq(skf_load(path, m), SKF_OK);
    skf__safetensors *file = skf__safetensors_open(path, "test");
    ck_assert_int_eq(file->count, 0);
    ck_assert_str_eq(skf__safetensors_metadata(file, "skiff.version"), "2");
    skf__safetensors_close(file);
    skf_module_free(m);
}

TEST(mismatches_are_listed_and_nothing_is_loaded)
{
    skf_module *a = network("head", 2), *b = network("fc", 2), *c = network("head", 5), *before = network("fc", 2);
    skf_load(saved(b), before);
    ck_assert_int_eq(skf_load(saved(a), b), SKF_EFORMAT);
    ASSERT_ERROR(SKF_EFORMAT, "missing \"fc.weight\" [2, 3], \"fc.bias\" [2]; unexpected \"head.bias\" [2], \"head.we");
    assert_same_state(b, before, 0);
    skf_load(saved(a), c);
    ASSERT_ERROR(SKF_ESHAPE, "mis-shaped \"head.bias\" [2] for the module's [5], \"head.weight\" [2, 3] for");
    skf_module_free(a);
    skf_module_free(b);
    skf_module_free(c);
    skf_module_free(before);
}

TEST(a_long_list_ends_in_a_count)
{
    skf_module *small = holder(VECTOR(1)), *large = holder(VECTOR(1));
    for (int i = 0; i < 500; i++) {
        char name[16];
        snprintf(name, sizeof name, "p%03d", i);
        skf_module_add_buffer(large, name, VECTOR(1));
    }
    skf_load(saved(small), large);
    ASSERT_ERROR(SKF_EFORMAT, "\"p090\" [1] and 409 more");
    skf_module_free(small);
    skf_module_free(large);
}

TEST_LOOP(a_new_head_is_left_alone_by_skip_and_by_partial, 2)
{
    skf_module *a = network("fc", 2), *b = network("fc", 5);
    const skf_tensor head = skf_clone(skf_module_tensor(b, "fc.weight"));
    capture_stderr();
    skf_load(saved(a), b, .partial = index, .skip = index ? NULL : "fc");
    char *warning = captured_stderr();
    ck_assert(index ? strstr(warning, "taking 7 of 9 tensors") && strstr(warning, "\"fc.bias\"") : !*warning);
    free(warning);
    ASSERT_CLOSE(skf_module_tensor(b, "conv.weight"), skf_module_tensor(a, "conv.weight"), 0);
    ASSERT_CLOSE(skf_module_tensor(b, "fc.weight"), head, 0);
    skf_load(saved(a), b, .partial = true, .rename = "=other.");
    ASSERT_ERROR(SKF_EFORMAT, "unexpected \"other.conv.bias\"");
    skf_module_free(a);
    skf_module_free(b);
}

TEST(renaming_replaces_the_first_prefix_that_fits)
{
    skf_module *wrapped = skf_nn_sequential(network("head", 2)), *b = network("fc", 2);
    const char *path = saved(wrapped);
    skf_load(path, b, .rename = "0.head.=fc., 0.=");
    ASSERT_CLOSE(skf_module_tensor(b, "fc.bias"), skf_module_tensor(wrapped, "0.head.bias"), 0);
    skf_load(path, b, .rename = "0.head.=conv.,0.=");
    ASSERT_ERROR(SKF_EINVAL, "turns both \"0.conv.bias\" and \"0.head.bias\" into");
    skf_load(path, b, .rename = "fc");
    ASSERT_ERROR(SKF_EINVAL, "old=new");
    skf_module_free(wrapped);
    skf_module_free(b);
}

TEST(tied_weights_stay_tied_and_need_one_of_their_names)
{
    skf_module *single = holder(VECTOR(1)), *tied = holder(VECTOR(0)), *untied = holder(VECTOR(0));
    const skf_tensor second = skf_module_tie(tied, "head", "w");
    const skf_tensor own = skf_module_add_parameter(untied, "head", VECTOR(0));
    skf_load(saved(single), tied, .rename = "w=head");
    skf_add_(skf_detach(weight(tied)), VECTOR(1));
    ASSERT_VALUES(second, 2);
    skf_load(saved(tied), untied);
    ASSERT_VALUES(own, 2);
    ck_assert_int_eq(skf_load(saved(tied), tied), SKF_OK);
    skf_fill_(skf_detach(own), 3);
    skf_load(saved(untied), tied);
    ASSERT_ERROR(SKF_EFORMAT, "\"w\" and \"head\" are tied");
    skf_load(saved(untied), tied, .skip = "w");
    ASSERT_VALUES(weight(tied), 3);
    skf_module_free(single);
    skf_module_free(tied);
    skf_module_free(untied);
}

TEST(damaged_foreign_and_newer_files_leave_the_model_alone)
{
    skf_module *m = holder(VECTOR(5));
    skf_load(handmade("{\"w\":{\"dtype\":\"F32\",\"shape\":[1000,1000],\"data_offsets\":[0,4]}}", 4), m);
    ASSERT_ERROR(SKF_EFORMAT, "handmade");
    skf_load(handmade("{\"__metadata__\":{\"skiff.version\":\"3\"}}", 0), m);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "format version 3");
    skf_load(handmade("{\"__metadata__\":{\"skiff.version\":\"1.x\"}}", 0), m);
    ASSERT_ERROR(SKF_EFORMAT, "format version");
    const char zip[64] = "PK\3\4";
    write_file(temp_path("model.pt"), zip, sizeof zip);
    skf_load(temp_path("model.pt"), m);
    ASSERT_ERROR(SKF_EFORMAT, "damaged zip archive");
    skf_load(temp_path("absent"), m);
    ASSERT_ERROR(SKF_EIO, "absent");
    ASSERT_VALUES(weight(m), 5);
    skf_load(handmade("{\"w\":{\"dtype\":\"F16\",\"shape\":[1],\"data_offsets\":[0,2]}}", 2), m);
    ASSERT_VALUES(weight(m), 0);
    skf_module_free(m);
}

static const struct {
    skf_dtype from, to;
    double fitting, loaded, excessive;
} narrowings[] = {
    {SKF_F32, SKF_F16, 65519, 65504, 65520},
    {SKF_F32, SKF_F16, -INFINITY, -INFINITY, -1e5},
    {SKF_BF16, SKF_F16, 1e-30, 0, 65536},
    {SKF_F32, SKF_BF16, 0x1p127, 0x1p127, FLT_MAX},
    {SKF_F64, SKF_F32, -FLT_MAX, -FLT_MAX, 1e39},
    {SKF_I32, SKF_F16, 2049, 2048, 100000},
    {SKF_I64, SKF_I32, INT32_MIN, INT32_MIN, 0x1p31},
    {SKF_I32, SKF_I8, -128, -128, 128},
    {SKF_I8, SKF_U8, 127, 127, -1},
    {SKF_U8, SKF_I8, 127, 127, 200},
    {SKF_F32, SKF_I32, -3, -3, 0.5},
    {SKF_F32, SKF_I64, 0x1p62, 0x1p62, 0x1p63},
    {SKF_F16, SKF_I64, 7, 7, NAN},
    {SKF_U8, SKF_BOOL, 1, 1, 2},
};

TEST_LOOP(a_value_that_its_dtype_cannot_hold_is_named_and_nothing_is_loaded, SKF__COUNT(narrowings))
{
    const __typeof__(narrowings[0]) *n = &narrowings[index];
    skf_module *wide = holder(VECTOR(1)), *narrow = holder(VECTOR(2));
    const skf_tensor source = skf_module_add_buffer(wide, "b", skf_zeros(SKF_DIMS(3), .dtype = n->from));
    const skf_tensor target = skf_module_add_buffer(narrow, "b", skf_zeros(SKF_DIMS(3), .dtype = n->to));
    skf_fill_(skf_select(source, 0, 2), n->excessive);
    skf_load(saved(wide), narrow);
    ASSERT_ERROR(SKF_EDTYPE, "\"b\" in");
    ASSERT_VALUES(weight(narrow), 2);
    ASSERT_VALUES(target, 0, 0, 0);
    skf_fill_(skf_select(source, 0, 2), n->fitting);
    ck_assert_int_eq(skf_load(saved(wide), narrow), SKF_OK);
    ck_assert(skf_item(skf_select(target, 0, 2)) == n->loaded);
    skf_module_free(wide);
    skf_module_free(narrow);
}

TEST(a_moment_that_its_dtype_cannot_hold_is_named)
{
    skf_module *wide = holder(skf_ones(SKF_DIMS(1), .dtype = SKF_F64)), *narrow = holder(VECTOR(2));
    skf_optimizer *first = skf_adam(wide, 0.1), *second = skf_adam(narrow, 0.1);
    step_with(first, wide, skf_full_like(weight(wide), 1e60));
    skf_save(temp_path("run"), wide, .optimizer = first);
    skf_load(temp_path("run"), narrow, .optimizer = second);
    ASSERT_ERROR(SKF_EDTYPE, "exp_avg/w\" in");
    ASSERT_VALUES(weight(narrow), 2);
    skf_optimizer_free(first);
    skf_optimizer_free(second);
    skf_module_free(wide);
    skf_module_free(narrow);
}

TEST(other_classes_are_refused_with_both_lists)
{
    skf_module *m = holder(VECTOR(1));
    const char *path = temp_path("net"), *names[500] = {"cat", "dog"};
    skf_save(path, m, .classes = names, .class_count = 2);
    ck_assert(skf_load(path, m) == SKF_OK && skf_load(path, m, .classes = names, .class_count = 2) == SKF_OK);
    skf_load(path, m, .classes = (const char *[]){"dog", "kitten"}, .class_count = 2);
    ASSERT_ERROR(SKF_EFORMAT, "classes \"cat\", \"dog\", but now they are \"dog\", \"kitten\"");
    skf_load(path, m, .classes = (const char *[]){"cat\ndog"}, .class_count = 1);
    ASSERT_ERROR(SKF_EFORMAT, "\"cat%0Adog\"");

    for (size_t i = 0; i < SKF__COUNT(names); i++)
        names[i] = "caf\xe9"; /* Latin-1 */
    skf_save(path, m, .classes = names, .class_count = SKF__COUNT(names));
    ck_assert_int_eq(skf_load(path, m, .classes = names, .class_count = SKF__COUNT(names)), SKF_OK);
    names[400] = "tea";
    skf_load(path, m, .classes = names, .class_count = SKF__COUNT(names));
    ASSERT_ERROR(SKF_EFORMAT, "\"caf%E9\", \"tea\"");
    skf_module_free(m);
}

TEST(nothing_is_saved_or_loaded_while_an_error_is_pending)
{
    skf_module *m = holder(VECTOR(1));
    const char *path = saved(m);
    skf_fill_(skf_detach(weight(m)), 2);
    skf_save(NULL, m);
    ck_assert_int_eq(skf_load(path, m), SKF_EINVAL);
    ck_assert_int_eq(skf_save(temp_path("other"), m), SKF_EINVAL);
    ASSERT_ERROR(SKF_EINVAL, "save: the path is NULL");
    ASSERT_VALUES(weight(m), 2);
    ck_assert_int_ne(access(temp_path("other"), F_OK), 0);
    skf_module_free(m);
}
