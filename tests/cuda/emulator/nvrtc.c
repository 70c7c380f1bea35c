/* NVRTC and the driver's modules. An image is a shared library, which the host's C++ compiler builds from the source.
 */
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/program.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

__asm__(".pushsection .rodata\n"
        "emulated_header: .incbin \"tests/cuda/emulator/program.h\"\n"
        ".byte 0\n"
        ".popsection");
extern const char emulated_header[] __attribute__((visibility("hidden")));
static const char footer[] = "extern \"C\" const __SIZE_TYPE__ argument_bytes = sizeof(Arguments);\n"
                             "extern \"C\" void run(const void *state) { program(*(const Arguments *)state); }\n";

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct _nvrtcProgram {
    int source, image; /* files without names */
};

struct CUmod_st {
    void *library;
    int file; /* stays open, so that no other module gets its name */
    int device;
};

static nvrtcResult version(int *major, int *minor)
{
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

static nvrtcResult count_architectures(int *count)
{
    *count = 1;
    return NVRTC_SUCCESS;
}

static nvrtcResult list_architectures(int *architectures)
{
    *architectures = 90;
    return NVRTC_SUCCESS;
}

static nvrtcResult create(nvrtcProgram *program, const char *source, const char *name, int header_count,
                          const char *const *headers, const char *const *header_names)
{
    (void)name, (void)headers, (void)header_names;
    if (header_count || !(*program = malloc(sizeof **program)))
        return NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
    **program = (struct _nvrtcProgram){memfd_create("source", MFD_CLOEXEC), -1};
    return dprintf((*program)->source, "%s%s%s", emulated_header, source, footer) > 0 ? NVRTC_SUCCESS
                                                                                      : NVRTC_ERROR_OUT_OF_MEMORY;
}

/* A misaligned access traps. The compiler's complaints go to stderr. */
static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options)
{
    bool contracts = true;
    for (int i = 0; i < count; i++)
        contracts &= strcmp(options[i], "--fmad=false") != 0;
    if (contracts)
        emulate_fault("NVRTC would contract a product and a sum of different steps");
    if (emulated_quirk("compiling_fails"))
        return NVRTC_ERROR_COMPILATION;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/skiff-emulated-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (close(mkstemp(path)) != 0)
        return NVRTC_ERROR_INTERNAL_ERROR;
    /* clang-format off */
    char *const command[] = {
        "c++", "-x", "c++", "-std=c++17", "-w", "-pipe", "-fPIC", "-shared", "-nostdlib", "-fno-exceptions",
        "-ffp-contract=off", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-", "-lm", "-o", path, NULL};
    /* clang-format on */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, program->source, STDIN_FILENO);
    pid_t child = 0;
    int status = 1;
    if (lseek(program->source, 0, SEEK_SET) == 0 && !posix_spawnp(&child, *command, &actions, NULL, command, environ))
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    program->image = open(path, O_RDONLY | O_CLOEXEC);
    unlink(path);
    return status == 0 && program->image >= 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static nvrtcResult image_size(nvrtcProgram program, size_t *bytes)
{
    *bytes = (size_t)lseek(program->image, 0, SEEK_END);
    return NVRTC_SUCCESS;
}

static nvrtcResult get_image(nvrtcProgram program, char *image)
{
    const off_t bytes = lseek(program->image, 0, SEEK_END);
    return pread(program->image, image, (size_t)bytes, 0) == bytes ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}

static nvrtcResult log_size(nvrtcProgram program, size_t *bytes)
{
    (void)program;
    *bytes = 1;
    return NVRTC_SUCCESS;
}

static nvrtcResult get_log(nvrtcProgram program, char *log)
{
    (void)program;
    *log = '\0';
    return NVRTC_SUCCESS;
}

static const char *describe_result(nvrtcResult result)
{
    return result == NVRTC_ERROR_COMPILATION ? "emulated compilation error" : "emulated error";
}

static nvrtcResult destroy(nvrtcProgram *program)
{
    close((*program)->source);
    if ((*program)->image >= 0)
        close((*program)->image);
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

/* Like the driver, it trusts an image to be whole. The table of sections ends one. */
static CUresult load_module(CUmodule *module, const void *image)
{
    const ElfW(Ehdr) *header = image;
    const size_t bytes = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    if (emulated_quirk("loading_fails"))
        return CUDA_ERROR_INVALID_IMAGE;
    const int file = memfd_create("module", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    void *library = write(file, image, bytes) == (ssize_t)bytes ? dlopen(path, RTLD_NOW) : NULL;
    if (!library || !(*module = malloc(sizeof **module)))
        emulate_fault("a module did not load");
    **module = (struct CUmod_st){library, file, emulated_device()};
    *(emulated_hardware *)dlsym(library, "hardware") =
        (emulated_hardware){&emulated_place.thread.x, &emulated_place.block.x, emulate_barrier,
                            emulate_shuffle,          skf__from_f16,           skf__to_f16};
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    *function = (CUfunction)module;
    return dlsym(module->library, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static CUresult unload_module(CUmodule module)
{
    emulate_wait(module->device);
    dlclose(module->library);
    close(module->file);
    free(module);
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                       unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream, void **arguments,
                       void **extra)
{
    const struct CUmod_st *module = (CUmodule)function;
    if (module->device != emulated_device())
        emulate_fault("a kernel is launched on another GPU than its module's");
    if (blocks == 0 || blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes || extra)
        return CUDA_ERROR_INVALID_VALUE;
    const size_t *bytes = dlsym(module->library, "argument_bytes");
    void (*run)(const void *) = (void (*)(const void *))dlsym(module->library, "run");
    return emulate_queue(stream, run, arguments[0], *bytes, blocks, threads) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult describe_status(CUresult status, const char **text)
{
    (void)status;
    *text = "emulated error";
    return CUDA_SUCCESS;
}

/* The conditional checks a stand-in's type against NVIDIA's declaration. */
#define STAND_IN(name, function)                                         \
    {                                                                    \
#name, (void (*)(void))(1 ? function : (__typeof__(name) *)NULL) \
    } /* NOLINT */
static const struct {
    const char *name;
    void (*function)(void);
} stand_ins[] = {
    STAND_IN(nvrtcVersion, version),
    STAND_IN(nvrtcGetNumSupportedArchs, count_architectures),
    STAND_IN(nvrtcGetSupportedArchs, list_architectures),
    STAND_IN(nvrtcCreateProgram, create),
    STAND_IN(nvrtcCompileProgram, compile),
    STAND_IN(nvrtcGetCUBINSize, image_size),
    STAND_IN(nvrtcGetCUBIN, get_image),
    STAND_IN(nvrtcGetPTXSize, image_size),
    STAND_IN(nvrtcGetPTX, get_image),
    STAND_IN(nvrtcGetProgramLogSize, log_size),
    STAND_IN(nvrtcGetProgramLog, get_log),
    STAND_IN(nvrtcGetErrorString, describe_result),
    STAND_IN(nvrtcDestroyProgram, destroy),
    STAND_IN(cuModuleLoadData, load_module),
    STAND_IN(cuModuleGetFunction, get_function),
    STAND_IN(cuModuleUnload, unload_module),
    STAND_IN(cuLaunchKernel, launch),
    STAND_IN(cuGetErrorString, describe_status),
};

/* Takes the place of core/library.c. The tests of other kernels would compile thousands of programs, so there are none
 * unless EMULATED_PROGRAMS is set. An empty reason gets no notice. */
bool skf__load_library(const skf__library *library, void *functions, skf__reason *why)
{
    if (!getenv("EMULATED_PROGRAMS")) {
        *why->text = '\0';
        return false;
    }
    snprintf(why->text, sizeof why->text, "%s did not load", library->name);
    if (emulated_quirk(strstr(library->name, "nvrtc") ? "no_nvrtc" : "no_driver_calls"))
        return false;
    for (size_t i = 0; library->symbols[i]; i++) {
        size_t k = 0;
        while (k < SKF__COUNT(stand_ins) && strcmp(stand_ins[k].name, library->symbols[i]) != 0)
            k++;
        if (k == SKF__COUNT(stand_ins))
            emulate_fault("a call of NVRTC or the driver has no stand-in");
        memcpy((char *)functions + i * sizeof stand_ins[k].function, (const void *)&stand_ins[k].function,
               sizeof stand_ins[k].function);
    }
    return true;
}
