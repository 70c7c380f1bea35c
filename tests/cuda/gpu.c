/* Finding a GPU or the emulator, which lies beside the test program. */
#include "tests/cuda/gpu.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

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
    char program[PATH_MAX] = "", path[PATH_MAX + 32];
    ck_assert_int_gt(readlink("/proc/self/exe", program, sizeof program - 1), 0);
    snprintf(path, sizeof path, "%.*s/libskiff-cuda-emulated.so", (int)(strrchr(program, '/') - program), program);
    if (access(path, F_OK) != 0)
        return false;
    setenv("SKIFF_CUDA_LIBRARY", path, 1);
    return true;
}

skf_tensor on_cpu(skf_tensor t)
{
    return skf_to(t, .device = "cpu");
}

skf_tensor on_gpu(skf_tensor t)
{
    return skf_to(t, .device = "cuda");
}
