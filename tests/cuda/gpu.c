/* Finding a GPU or the emulator, which lies beside the test program, and watching what runs there. */
#include "tests/cuda/gpu.h"

#include "core/observe/profile.h"
#include "device/device.h"
#include "device/queue.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool emulated;
static skf__notes kernels;
static FILE *warnings;
static int real_stderr;

/* A process can load only one CUDA library, so a child looks. */
static bool has_real_gpu(void)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(have_cuda() ? 0 : 1);
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

bool find_gpu(bool emulator_only)
{
    setenv("SKIFF_CACHE_DIR", temp_path("cache"), 1);
    if (!emulator_only && access("/dev/nvidiactl", F_OK) == 0 && has_real_gpu())
        return true;
    ck_assert_msg(emulator_only || !getenv("TESTS_NEED_GPU"),
                  "no GPU started, and TESTS_NEED_GPU rules out the emulator");
    char program[PATH_MAX] = "", path[PATH_MAX + 32];
    ck_assert_int_gt(readlink("/proc/self/exe", program, sizeof program - 1), 0);
    snprintf(path, sizeof path, "%.*s/libskiff-cuda-emulated.so", (int)(strrchr(program, '/') - program), program);
    if (access(path, F_OK) != 0)
        return false;
    setenv("SKIFF_CUDA_LIBRARY", path, 1);
    return emulated = true;
}

bool on_emulator(void)
{
    return emulated;
}

void *mark_gpu(void)
{
    skf__device *device = skf__find_device("cuda", "test");
    return device->backend->queue->mark(device);
}

double milliseconds_since(void *mark)
{
    skf__device *device = skf__find_device("cuda", "test");
    const skf__queue *queue = device->backend->queue;
    void *end = mark_gpu();
    const double seconds = queue->seconds_between(device, mark, end);
    queue->free_mark(device, mark);
    queue->free_mark(device, end);
    return seconds * 1000;
}

void watch_kernels(void)
{
    kernels = (skf__notes){0};
    skf__self()->kernel_notes = &kernels;
}

const char *watched_kernels(void)
{
    skf__self()->kernel_notes = NULL;
    return kernels.text;
}

void watch_warnings(void)
{
    real_stderr = dup(STDERR_FILENO);
    warnings = tmpfile();
    ck_assert(warnings && dup2(fileno(warnings), STDERR_FILENO) >= 0);
}

void assert_only_warning(const char *text)
{
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    char said[2048] = "";
    ck_assert_int_ge(pread(fileno(warnings), said, sizeof said - 1, 0), 0);
    fclose(warnings);
    ck_assert_msg(text ? strstr(said, text) && strchr(said, '\n') == strrchr(said, '\n') : !*said, "stderr had: %s",
                  said);
}

bool has_flash_hardware(void)
{
    skf__device *device = skf__find_device("cuda", "test");
    return device->backend->accelerates(device, SKF_BF16);
}

double distance(skf_tensor actual, skf_tensor expected)
{
    SKF_SCOPED;
    expected = skf_to(expected, .device = "cpu", .dtype = SKF_F64);
    const skf_tensor error = skf_sub(skf_to(actual, .device = "cpu", .dtype = SKF_F64), expected);
    return skf_item(skf_vector_norm(error)) / skf_item(skf_vector_norm(expected));
}

skf_tensor on_cpu(skf_tensor t)
{
    return skf_to(t, .device = "cpu");
}

skf_tensor on_gpu(skf_tensor t)
{
    return skf_to(t, .device = "cuda");
}
