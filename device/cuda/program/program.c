/* Finds a program's kernel in memory, on disk or by compiling it, and launches it. */
#include "device/cuda/program/program.h"

#include "device/cuda/program/saved.h"
#include "device/cuda/program/source.h"
#include "device/cuda/runtime/libraries.h"

#include <cuda.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define DRIVER(X) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel) X(cuGetErrorString)
static struct {
    DRIVER(SKF__POINTER_TO)
} driver;

typedef struct {
    const skf__device *device;
    CUmodule module;
    CUfunction function;
} kernel;

bool skf__cuda_start_programs(skf__reason *why)
{
    const skf__library library = {"libcuda.so.1", "NVIDIA's driver", .paths = {"libcuda.so.1"},
                                  .symbols = SKF__SYMBOLS(DRIVER)};
    return skf__load_library(&library, &driver, why) && skf__load_compiler(why);
}

static const char *describe(CUresult status)
{
    const char *text = NULL;
    return driver.cuGetErrorString(status, &text) == CUDA_SUCCESS ? text : "unknown error";
}

static bool load_image(kernel *k, const skf__image *image, skf__reason *why)
{
    CUresult status = driver.cuModuleLoadData(&k->module, image->data);
    if (!status && (status = driver.cuModuleGetFunction(&k->function, k->module, SKF__PROGRAM_KERNEL)))
        driver.cuModuleUnload(k->module);
    if (status)
        snprintf(why->text, sizeof why->text, "the driver did not load it: %s", describe(status));
    return !status;
}

static bool load_source(kernel *k, const char *source, skf__reason *why)
{
    const int32_t architecture = skf__gpu_of(k->device)->architecture;
    char folder[PATH_MAX], compiler[128];
    skf__describe_compiler(architecture, compiler, sizeof compiler);
    const bool saves = skf__cache_path(folder, sizeof folder, "programs");
    skf__image image = {0};
    bool loaded = saves && skf__find_saved_program(folder, compiler, source, &image) && load_image(k, &image, why);
    if (!loaded) {
        free(image.data);
        skf__cuda_host->note_kernel("compiling");
        loaded = skf__compile(source, architecture, &image, why) && load_image(k, &image, why);
        if (loaded && saves)
            skf__save_program(folder, compiler, source, &image);
    }
    free(image.data);
    return loaded;
}

static void *build(skf__device *device, const void *layout, bool *failed)
{
    kernel *k = skf__cuda_host->try_malloc(sizeof *k);
    char *source = k ? skf__program_source(layout) : NULL;
    skf__reason why = {""};
    if (source)
        k->device = device;
    const bool loaded = source && load_source(k, source, &why);
    if (!source) {
        skf__raise(SKF_ENOMEM, device->name, "out of memory for the source of a fused kernel");
        *failed = true;
    } else if (!loaded) {
        SKF__WARN_SLOW(device->name, "a fused kernel could not be built (%s), so its ops run one by one", why.text);
    }
    free(source);
    if (!loaded)
        skf__cuda_host->free(k);
    return loaded ? k : NULL;
}

/* Unloading may wait for the whole GPU, which would break a capture, so a module that makes room in one stays. */
static void destroy(void *plan)
{
    kernel *k = plan;
    if (!skf__cuda_capturing(k->device))
        driver.cuModuleUnload(k->module);
    skf__cuda_host->free(k);
}

static skf__outcome launch(skf__device *device, void *plan, const void *problem)
{
    const kernel *k = plan;
    const skf__program_layout *layout = problem;
    skf__word words[SKF__MOST_WORDS];
    skf__fill_words(layout, words);
    skf__cuda_host->note_kernel("nvrtc");
    const unsigned blocks = (unsigned)skf__ceil_div(layout->jobs * layout->team, SKF__PROGRAM_BLOCK);
    const CUresult status = driver.cuLaunchKernel(k->function, blocks, 1, 1, SKF__PROGRAM_BLOCK, 1, 1, 0,
                                                  skf__cuda_stream(device), (void *[]){words}, NULL);
    if (status)
        skf__raise(status == CUDA_ERROR_OUT_OF_MEMORY ? SKF_ENOMEM : SKF_EDEVICE, device->name,
                   "launching a fused kernel failed: %s", describe(status));
    return status ? SKF__FAILED : SKF__DONE;
}

/* All of the workspace is taken before the first launch, which may overwrite an input. */
static skf__outcome run_compiled(skf__device *device, const skf__program_args *args)
{
    static const skf__planner planner = {build, launch, destroy};
    skf__program_layout layout;
    skf__lay_out_program(args, skf__gpu_of(device)->processors, skf__cuda_uses(SKF__PATH_VECTORS), &layout);
    int64_t starts[SKF__PROGRAM_OPERANDS], doubles = 0;
    for (int32_t i = 0; i < args->operand_count; i++) {
        starts[i] = doubles; /* even, for 16-byte accesses */
        doubles += layout.sums[i].terms ? skf__ceil_div(layout.sums[i].terms * layout.sums[i].results, 2) * 2 : 0;
    }
    SKF__WORKSPACE skf__memory partials = {0};
    if (doubles && !(partials = skf__allocate(device, (size_t)doubles * sizeof(double))).data)
        return SKF__FAILED;
    for (int32_t i = 0; doubles && i < args->operand_count; i++)
        layout.sums[i].data = (double *)partials.data + starts[i];

    const skf__cache_key key = skf__program_key(&layout);
    const skf__outcome outcome = skf__cuda_run_plan(device, &planner, &key, &layout);
    for (const skf__step *step = args->steps; outcome == SKF__DONE && step < args->steps + args->step_count; step++)
        if (step->kind == SKF__STEP_ACCUMULATE && !skf__cuda_store_totals(device, args, step, &layout.sums[step->code]))
            return SKF__FAILED;
    return outcome;
}

bool skf__cuda_program(skf__device *device, const skf__program_args *args)
{
    const skf__outcome outcome = skf__cuda_enter(device) ? run_compiled(device, args) : SKF__FAILED;
    return outcome == SKF__DECLINED ? skf__cuda_run_stepwise(device, args) : outcome == SKF__DONE;
}
