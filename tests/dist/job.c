/* A small training run, and starting this program again under mpirun. */
#include "tests/dist/job.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Irregular numbers from -1 to 1. */
static skf_tensor pattern(skf_dims shape, double phase)
{
    const double count = (double)skf_numel(skf_zeros(shape));
    const skf_tensor angles = skf_square(skf_arange(phase, phase + count - 0.5, 1, .dtype = SKF_F64));
    return skf_reshape(skf_to(skf_sin(angles), .dtype = SKF_F32), shape);
}

skf_tensor all_images(void)
{
    return pattern(SKF_DIMS(SAMPLES, 2, 6, 6), 1);
}

skf_tensor all_labels(void)
{
    return skf_remainder(skf_arange(0, SAMPLES, 1, .dtype = SKF_I64), skf_scalar(3));
}

skf_tensor my_share(skf_tensor t)
{
    const int64_t rows = skf_size(t, 0) / skf_world_size();
    return skf_narrow(t, 0, rows * skf_rank(), rows);
}

skf_module *new_net(bool batch_norm, int seed)
{
    SKF_SCOPED;
    skf_module *net = skf_nn_sequential(skf_nn_conv2d(2, 16, .kernel = 3, .padding = 1, .no_bias = batch_norm),
                                        batch_norm ? skf_nn_batch_norm(16) : skf_nn_group_norm(2, 16), skf_nn_silu(),
                                        skf_nn_flatten(), skf_nn_linear(16 * 36, 3));
    skf_tensor parameters[8];
    skf_set_grad(false);
    for (int64_t i = skf_module_parameters(net, parameters, 8); i-- > 0;)
        skf_copy_(parameters[i], skf_mul(pattern(skf_shape(parameters[i]), 100.0 * seed + (double)i), skf_scalar(0.2)));
    return net;
}

skf_loader *new_loader(bool shared)
{
    SKF_SCOPED;
    const int32_t size = shared ? skf_world_size() : 1;
    return skf_loader_new(skf_dataset_tensors(all_images(), all_labels()), .batch_size = WHOLE_BATCH / size,
                          .shuffle = true, .seed = 5, .rank = shared ? skf_rank() : 0, .world_size = size);
}

void train_steps(skf_module *net, skf_optimizer *optimizer, skf_loader *loader, int steps)
{
    for (skf_batch batch; steps > 0 && skf_error() == SKF_OK;) {
        SKF_SCOPED;
        if (!skf_loader_next(loader, &batch))
            continue;
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_cross_entropy(skf_forward(net, batch.x), batch.y));
        skf_optimizer_step(optimizer);
        steps--;
    }
}

typedef struct {
    skf_module *expected;
    double tolerance;
} comparison;

static bool compare_entry(const skf_named_tensor *entry, void *user)
{
    const comparison *c = user;
    ASSERT_CLOSE(entry->tensor, skf_module_tensor(c->expected, entry->name), c->tolerance);
    return true;
}

void assert_same_state(skf_module *actual, skf_module *expected, double tolerance)
{
    ASSERT_OK();
    skf_module_visit(actual, compare_entry, &(comparison){expected, tolerance});
}

static const char *this_program(void)
{
    static char path[PATH_MAX];
    ck_assert_int_gt(readlink("/proc/self/exe", path, sizeof path - 1), 0);
    return path;
}

const char *beside_program(const char *name)
{
    static char path[PATH_MAX + 64];
    const char *program = this_program();
    snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(program, '/') - program), program, name);
    return path;
}

static const char *plugin_path(void)
{
    return beside_program("../lib/libskiff-dist.so");
}

const char *launcher_problem(void)
{
    if (access(plugin_path(), R_OK) != 0)
        return "libskiff-dist.so is not built";
    return system("command -v mpirun >/dev/null") == 0 ? NULL : "there is no mpirun";
}

int launch(int ranks, const char *const *settings, const char **output)
{
    static const char *const usual[] = {"CK_FORK=no",
                                        "OMP_NUM_THREADS=1",
                                        "ASAN_OPTIONS=detect_leaks=0", /* Open MPI leaks */
                                        "OMPI_ALLOW_RUN_AS_ROOT=1",
                                        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                        "OMPI_MCA_mpi_yield_when_idle=1",
                                        "OMPI_MCA_pml=ob1",
                                        "OMPI_MCA_btl=self,vader",
                                        "OMPI_MCA_btl_vader_single_copy_mechanism=none",
                                        "OMPI_MCA_oob_tcp_if_include=lo",
                                        "OMPI_MCA_odls_base_sigkill_timeout=0"};
    static char text[1 << 15];
    char count[16];
    snprintf(count, sizeof count, "%d", ranks);
    const char *path = temp_path("output"), *folder = temp_path("");
    const pid_t child = fork();
    if (child == 0) {
        unsetenv("CK_RUN_SUITE");
        unsetenv("CK_RUN_CASE");
        setenv("SKIFF_DIST_LIBRARY", plugin_path(), 1);
        setenv("TMPDIR", folder, 1);
        for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
            putenv((char *)usual[i]);
        for (; *settings; settings++)
            putenv((char *)*settings);
        if (freopen("/dev/null", "r", stdin) && freopen(path, "w", stdout) && dup2(STDOUT_FILENO, STDERR_FILENO) >= 0)
            execlp("mpirun", "mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "240", "-n", count,
                   this_program(), (char *)NULL);
        _exit(127);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    *output = text;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}
