/* Every writer, with each allocation and each call on a file failing in turn: the old files stay whole, or the new
 * ones are, and nothing else is left in the folder. */
#include "core/files/atomic_file.h"
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/sample_files.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *path, *data_path;
static trainee run;
static skf_tensor picture, example, traced;

static void save(void)
{
    trainee_transfer(&run, skf_save_with, path);
}

static void write_npy(void)
{
    skf_npy_write(path, picture);
}

static void write_png(void)
{
    skf_png_write(path, picture);
}

static void export_onnx(void)
{
    skf_onnx_export(path, run.net, example);
}

static void export_with_data(void)
{
    skf_onnx_export(path, run.net, example, .dynamic_batch = true, .fold_batch_norm = true, .external_data = true);
}

static void write_graph(void)
{
    skf_graph_write(path, traced);
}

static void write_summary(void)
{
    skf_module_summary(run.net, .example = example, .path = path);
}

static void write_trace(void)
{
    if (skf_profile_begin() != SKF_OK)
        return;
    skf_drop(skf_neg(example));
    skf_profile_end(.table = "/dev/null", .trace = path);
}

static void (*const writers[])(void) = {save,        write_npy,     write_png,  export_onnx, export_with_data,
                                        write_graph, write_summary, write_trace};
enum { WRITERS = SKF__COUNT(writers) };

static bool has_old_files;
static uint64_t old_hash, new_hash;

static uint64_t hash_files(void)
{
    return hash_file(hash_file(0, path), data_path);
}

static void put_old_files(int writer)
{
    unlink(path);
    unlink(data_path);
    if (has_old_files)
        sample_bytes("out/file", "old", 3);
    if (has_old_files && writers[writer] == export_with_data)
        sample_bytes("out/file.data", "old data", 8);
    old_hash = hash_files();
}

static void attempt(int writer)
{
    writers[writer]();
}

/* A trace has times in it, and comes before a table that can fail by itself. */
static bool is_whole_trace(void)
{
    size_t bytes;
    const char *text = access(path, F_OK) == 0 ? (const char *)file_contents(path, &bytes) : "";
    return text[0] == '{' && strcmp(text + strlen(text) - 4, "\n]}\n") == 0;
}

static void check_files(int writer, bool failed)
{
    const bool is_new = writers[writer] == write_trace ? is_whole_trace() : hash_files() == new_hash;
    ck_assert_msg(failed ? hash_files() == old_hash || (is_new && writers[writer] == write_trace) : is_new,
                  "writer %d %s, and left other bytes", writer, failed ? "failed" : "succeeded");
    ck_assert_int_eq(count_entries(temp_path("out")),
                     is_new || has_old_files ? 1 + (writers[writer] == export_with_data) : 0);
    ck_assert(skf_module_is_training(run.net));
}

static const scenario writing = {put_old_files, attempt, check_files};

static void set_up(int writer)
{
    spend_precision_notice();
    ck_assert_int_eq(mkdir(temp_path("out"), 0777), 0);
    path = temp_path("out/file");
    data_path = temp_path("out/file.data");
    run = trainee_new(CONVNET_AUTOCAST, 1, SKF_NO_WORKERS);
    trainee_run_until(&run, 1);
    picture = skf_transpose(skf_to(sample_picture(5, 7), .dtype = SKF_BF16), 1, 2);
    example = random_input(false, 2);
    traced = skf_sum(skf_forward(run.net, example));
    attempt(writer);
    new_hash = hash_files();
}

TEST_LOOP(a_writer_without_memory_leaves_the_old_files, WRITERS)
{
    set_up(index);
    has_old_files = true;
    const uint64_t model = hash_module(0, run.net, true);
    ck_assert_int_gt(sweep_allocations(&writing, index), 1);
    ck_assert(hash_module(0, run.net, true) == model);
    trainee_free(&run);
}

TEST_LOOP(a_failing_disk_leaves_the_old_files_and_no_others, WRITERS)
{
    set_up(index);
    for (int setting = 0; setting < 4; setting++) {
        has_old_files = setting & 1;
        disk_refuse_unnamed_files(setting & 2);
        /* At the least a write, a sync, a close and a rename, of which the first two take space. */
        ck_assert_int_ge(sweep_disk(&writing, index, DISK_FLAKY), 4);
        ck_assert_int_ge(sweep_disk(&writing, index, DISK_FULL), 2);
    }
    ck_assert_int_eq(sweep_disk(&writing, index, DISK_INTERRUPTED), 0);
    trainee_free(&run);
}

/* The weight goes to the data file, and the bias stays in the model. */
static skf_status export_generation(skf_module *layer, double generation)
{
    skf_init_constant_(skf_module_tensor(layer, "weight"), generation);
    skf_init_constant_(skf_module_tensor(layer, "bias"), generation);
    return skf_onnx_export(path, layer, skf_ones(SKF_DIMS(1, 256)), .external_data = true);
}

/* Returns whether the export got to its end. */
static bool export_until_killed(skf_module *layer, double generation, int64_t calls)
{
    const pid_t child = fork();
    if (child == 0) {
        disk_fail_after(DISK_DEADLY, calls);
        _exit(export_generation(layer, generation));
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && (status == 0 || WTERMSIG(status) == SIGKILL));
    skf_module *found = skf_onnx_import(path);
    const double bias = skf_item(skf_module_tensor(found, "bias"));
    ASSERT_CLOSE(skf_module_tensor(found, "weight"), skf_full(SKF_DIMS(1, 256), bias), 0);
    ck_assert(status != 0 || bias == generation);
    skf_module_free(found);
    return status == 0;
}

TEST(a_killed_export_leaves_a_model_with_its_own_data)
{
    path = temp_path("model.onnx");
    skf_module *layer = skf_nn_linear(256, 1);
    int64_t calls = 0;
    for (bool finished = false; !finished; calls++) {
        ck_assert_int_eq(export_generation(layer, 1), SKF_OK);
        finished = export_until_killed(layer, 2, calls);
        export_until_killed(layer, 3, calls); /* over whatever that one left */
    }
    ck_assert_int_gt(calls, 20);
    skf_module_free(layer);
}

TEST_LOOP(the_kernels_own_refusal_leaves_the_old_files, WRITERS)
{
    set_up(index);
    has_old_files = true;
    put_old_files(index);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, usual.rlim_max});
    attempt(index);
    setrlimit(RLIMIT_FSIZE, &usual);
    ASSERT_ERROR(SKF_EIO, "File too large");
    check_files(index, true);
    trainee_free(&run);
}
