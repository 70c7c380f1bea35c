/* Threads that train their own models, or share one for inference, get the bits of a serial run. */
#include "device/cpu/conv/geometry.h"
#include "tests/faults/trainee.h"
#include "tests/sample_files.h"
#include "tests/threads/team.h"

#include <stdio.h>

enum { STEPS = 4, ROUNDS = 6 };

static const char *checkpoints[TEAM];
static training_recipe chosen;

/* With a loader's workers, and through a checkpoint. */
static uint64_t train_own_model(int member)
{
    trainee t = trainee_new(chosen, 1 + (uint64_t)member, 2);
    trainee_run_until(&t, STEPS / 2);
    trainee_transfer(&t, skf_save_with, checkpoints[member]);
    trainee_transfer(&t, skf_load_with, checkpoints[member]);
    trainee_run_until(&t, STEPS);
    const uint64_t hash = hash_module(hash_trainee(&t), t.net, true);
    trainee_free(&t);
    return hash;
}

static void prepare_training(training_recipe which)
{
    spend_precision_notice();
    chosen = which;
    for (int member = 0; member < TEAM; member++)
        checkpoints[member] = temp_path((char[]){(char)('a' + member), '\0'});
}

TEST_LOOP(four_threads_train_their_own_models, RECIPES)
{
    prepare_training(index);
    assert_team_matches_serial(train_own_model);
}

/* Member 0 keeps starting and ending profiles under the others' feet. */
static uint64_t train_while_profiling(int member)
{
    uint64_t hash = 0;
    for (int round = 0; round < (member == 0 ? 3 : 1); round++) {
        if (member == 0)
            skf_profile_begin();
        const skf_span span = skf_span_begin(checkpoints[member]);
        hash = train_own_model(member);
        skf_span_end(span);
        if (member == 0)
            skf_profile_end(.trace = "/dev/null", .table = "/dev/null");
    }
    return hash;
}

TEST(a_profile_may_start_and_end_while_others_train)
{
    prepare_training(CONVNET_AUTOCAST);
    assert_team_matches_serial(train_while_profiling);
}

enum { PLAIN, WITH_GRAD, AUTOCAST, INT8, IMPORTED, TRANSFORMER, SHARINGS };

static skf_module *shared;
static skf_tensor common_input;
static int sharing;

static uint64_t infer(int member)
{
    uint64_t hash = 0;
    skf_seed((uint64_t)member);
    skf_set_grad(sharing == WITH_GRAD);
    if (sharing == AUTOCAST)
        skf_autocast(.dtype = member % 2 ? SKF_F16 : SKF_BF16, .block = member < 2 ? "relu" : "add");
    for (int round = 0; round < ROUNDS; round++) {
        SKF_SCOPED;
        const skf_tensor x = round % 2 ? random_input(sharing == TRANSFORMER, 1 + member + round) : common_input;
        if (sharing == WITH_GRAD && round % 2) {
            skf_set_requires_grad(x, true);
            hash = hash_tensor(hash, skf_gradient(skf_sum(skf_forward(shared, x)), x));
        }
        hash = hash_tensor(hash, skf_forward(shared, x));
    }
    return hash;
}

/* The threads are the first to run the model, so they also race to fill its caches. */
TEST_LOOP(four_threads_share_a_model_for_inference, SHARINGS)
{
    spend_precision_notice();
    sharing = index;
    shared = index == TRANSFORMER ? new_transformer() : new_convnet();
    common_input = skf_keep(skf_relu(random_input(index == TRANSFORMER, 8)));
    if (index == INT8)
        skf_int8_prepare(shared, common_input);
    if (index == IMPORTED) {
        skf_onnx_export(temp_path("model.onnx"), shared, common_input, .dynamic_batch = true);
        skf_module_free(shared);
        shared = skf_onnx_import(temp_path("model.onnx"));
    }
    skf_module_train(shared, false);
    assert_team_matches_serial(infer);
    skf_drop(common_input);
    skf_module_free(shared);
}

/* Each algorithm has workspaces or caches of its own, and f64 goes to OpenBLAS. */
static uint64_t convolve_every_way(int member)
{
    uint64_t hash = 0;
    skf_seed((uint64_t)member);
    for (int way = SKF__CONV_BY_RULE; way <= SKF__CONV_ONEDNN; way++) {
        SKF_SCOPED;
        *skf__forced_conv_algorithm() = (skf__conv_algorithm)way;
        const skf_dtype dtype = way == SKF__CONV_BY_RULE ? SKF_F64 : SKF_F32;
        const int64_t groups = way == SKF__CONV_DEPTHWISE ? 16 : 1;
        const skf_tensor x = skf_randn(SKF_DIMS(2, 16, 16, 16), .dtype = dtype, .requires_grad = true);
        const skf_tensor w = skf_randn(SKF_DIMS(16, 16 / groups, 3, 3), .dtype = dtype, .requires_grad = true);
        skf_backward(skf_mean(skf_square(skf_conv2d(x, w, .padding = 1, .groups = groups))));
        hash = hash_tensor(hash_tensor(hash, skf_grad(x)), skf_grad(w));
    }
    *skf__forced_conv_algorithm() = SKF__CONV_BY_RULE;
    return hash;
}

TEST(four_threads_use_every_convolution_algorithm_at_once)
{
    assert_team_matches_serial(convolve_every_way);
}

static skf_dataset *parts[2][TEAM];

static uint64_t load_photos(int member)
{
    skf_dataset **part = parts[0][member] ? &parts[0][member] : &parts[1][member];
    skf_loader *loader = skf_loader_new(*part, .batch_size = 2, .shuffle = true, .seed = 1, .mixup = 1, .workers = 3);
    *part = NULL;
    uint64_t hash = 0;
    for (int epoch = 0; epoch < 3; epoch++) {
        for (skf_batch batch; skf_loader_next(loader, &batch) && (epoch != 1 || skf_loader_position(loader) == 1);)
            hash = hash_tensor(hash_tensor(hash, batch.x), batch.y);
        skf_loader_reset(loader);
    }
    skf_loader_free(loader);
    return hash;
}

TEST(loaders_on_four_threads_share_the_images_of_one_dataset)
{
    for (int i = 0; i < 6 * TEAM; i++) {
        char name[32];
        snprintf(name, sizeof name, "photos/%d/%d.jpg", i % 2, i);
        i % 3 ? sample_jpeg(name, 16 + i, 20, (jpeg_form){0}) : sample_png(name, sample_picture(12, 10 + i));
    }
    for (int copy = 0; copy < 2; copy++) {
        skf_dataset *all = skf_dataset_folder(temp_path("photos"));
        skf_transform_random_resized_crop(all, 8, 8);
        for (int member = 0; member < TEAM; member++)
            parts[copy][member] = skf_dataset_split(all, 1.0 / (TEAM - member), 0);
        skf_dataset_free(all);
    }
    assert_team_matches_serial(load_photos);
}

static uint64_t fail_in_turn(int member)
{
    char message[32];
    snprintf(message, sizeof message, "[%d] and [9]", member + 2);
    uint64_t recognized = 0;
    for (int round = 0; round < 100; round++) {
        SKF_SCOPED;
        skf_on_error(NULL, NULL);
        skf_add(skf_ones(SKF_DIMS(member + 2)), skf_ones(SKF_DIMS(9)));
        recognized += strstr(skf_error_message(), message) != NULL;
        skf_error_clear();
    }
    return recognized == 100 ? (uint64_t)member : 0;
}

TEST(each_thread_has_its_own_error)
{
    assert_team_matches_serial(fail_in_turn);
}
