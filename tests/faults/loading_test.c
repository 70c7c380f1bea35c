/* Loading checkpoints and importing ONNX files under faults: all or nothing, and the model trains on. */
#include "formats/safetensors.h"
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/sample_files.h"

#include <stdio.h>

static const char *path;
static trainee run;
static skf_tensor pending_loss;
static uint64_t outcomes[2];

/* A graph holds on to the weights, so that writing them takes memory. */
static void start_other_run(int recipe)
{
    run = trainee_new(recipe, 2, SKF_NO_WORKERS);
    trainee_run_until(&run, 1);
    skf_clone(skf_module_tensor(run.net, "5.weight"));
    pending_loss = skf_sum(skf_square(skf_module_tensor(run.net, "0.weight")));
}

static void load(int recipe)
{
    (void)recipe;
    trainee_transfer(&run, skf_load_with, path);
}

/* One more step depends on everything that a checkpoint holds. */
static uint64_t outcome(bool loaded)
{
    if (!loaded)
        skf_backward(pending_loss); /* which a write to the weights would have made an error */
    trainee_run_until(&run, loaded ? 3 : 2);
    ASSERT_OK();
    const uint64_t hash = hash_module(hash_trainee(&run), run.net, true);
    trainee_free(&run);
    return hash;
}

static void check_load(int recipe, bool failed)
{
    ck_assert_msg(outcome(!failed) == outcomes[!failed], "recipe %d went astray after a load that %s", recipe,
                  failed ? "failed" : "succeeded");
}

TEST_LOOP(a_load_is_all_or_nothing, 2)
{
    const training_recipe recipe = index ? CONVNET_SCALED : CONVNET_AUTOCAST;
    spend_precision_notice();
    path = temp_path("checkpoint");
    run = trainee_new(recipe, 1, SKF_NO_WORKERS);
    trainee_run_until(&run, 2);
    trainee_transfer(&run, skf_save_with, path);
    trainee_free(&run);
    for (int loaded = 0; loaded < 2; loaded++) {
        start_other_run(recipe);
        if (loaded)
            load(recipe);
        outcomes[loaded] = outcome(loaded);
    }
    ck_assert(outcomes[0] != outcomes[1]);
    const scenario loading = {start_other_run, load, check_load};
    ck_assert_int_gt(sweep_allocations(&loading, recipe), 200);
    ck_assert_int_gt(sweep_disk(&loading, recipe, DISK_FLAKY), 20);
}

static skf__safetensors *opened;

static void open_file(int unused)
{
    (void)unused;
    opened = skf__safetensors_open(path, "load");
}

static void check_name(int unused, bool failed)
{
    (void)unused;
    ck_assert(failed ? !opened : skf__safetensors_find(opened, "w") != NULL);
    skf__safetensors_close(opened);
}

TEST(opening_a_header_survives_a_lack_of_memory)
{
    char file[256] = "\xf8";
    snprintf(file + 8, sizeof file - 8, "%-247s",
             "{\"__metadata__\":{\"a\":\"b\"},\"w\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}}");
    file[sizeof file - 1] = ' ';
    path = sample_bytes("file", file, sizeof file);
    ck_assert_int_ge(sweep_allocations(&(scenario){NULL, open_file, check_name}, 0), 4);
}

static skf_module *imported;
static skf_optimizer *optimizer;
static skf_tensor example;
static uint64_t trained;

static void step_imported(void)
{
    SKF_SCOPED;
    skf_optimizer_zero_grad(optimizer);
    skf_backward(skf_mean(skf_square(skf_forward(imported, example))));
    skf_optimizer_step(optimizer);
}

static void import_and_step(int unused)
{
    (void)unused;
    imported = skf_onnx_import(path);
    skf_module_train(imported, false);
    optimizer = skf_sgd(imported, 0.1);
    step_imported();
}

static uint64_t finish_imported(void)
{
    const uint64_t hash = optimizer ? hash_module(0, imported, true) : trained;
    skf_optimizer_free(optimizer);
    skf_module_free(imported);
    return hash;
}

static void check_import(int variant, bool failed)
{
    if (failed && optimizer)
        step_imported();
    ck_assert_msg(finish_imported() == trained, "model %d trained to other bits", variant);
}

TEST_LOOP(an_import_gives_an_error_or_a_model_that_trains, 2)
{
    path = temp_path("model.onnx");
    skf_module *original = index ? new_transformer() : new_convnet();
    example = random_input(index, 2);
    skf_onnx_export(path, original, example, .external_data = index == 0, .dynamic_batch = index == 0);
    skf_module_free(original);
    import_and_step(index);
    ASSERT_OK();
    trained = finish_imported();
    const scenario importing = {NULL, import_and_step, check_import};
    ck_assert_int_gt(sweep_allocations(&importing, index), 400);
    ck_assert_int_gt(sweep_disk(&importing, index, DISK_FLAKY), 1);
}
