/* Loads NVRTC and compiles with it. */
#include "device/cuda/program/compiler.h"

#include "core/error.h"

#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
#define NVRTC(X) \
    X(nvrtcVersion) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) X(nvrtcCreateProgram) \
    X(nvrtcCompileProgram) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX) \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetErrorString) X(nvrtcDestroyProgram)
/* clang-format on */
static struct {
    NVRTC(SKF__POINTER_TO)
} nvrtc;

enum { MOST_ARCHITECTURES = 64 };
static int major, minor, architectures[MOST_ARCHITECTURES], architecture_count;

/* No product and sum may become one rounding, here or in the map kernel, so that each step has that kernel's bits. */
#define LANGUAGE "--std=c++17"
#define ROUNDING "--fmad=false"
#define QUIET "--disable-warnings"

bool skf__load_compiler(skf__reason *why)
{
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", CUDART_VERSION / 1000);
    if (!skf__load_library(&(skf__library){name, "NVRTC", .paths = {name}, .symbols = SKF__SYMBOLS(NVRTC)}, &nvrtc,
                           why))
        return false;
    snprintf(why->text, sizeof why->text, "%s does not say what it can compile for", name);
    return !nvrtc.nvrtcVersion(&major, &minor) && !nvrtc.nvrtcGetNumSupportedArchs(&architecture_count) &&
           architecture_count <= MOST_ARCHITECTURES && !nvrtc.nvrtcGetSupportedArchs(architectures);
}

typedef struct {
    char option[48];
    bool is_virtual;
} target;

static target target_for(int32_t architecture)
{
    int nearest = 0;
    for (int i = 0; i < architecture_count; i++)
        nearest = architectures[i] <= architecture && architectures[i] > nearest ? architectures[i] : nearest;
    target chosen = {.is_virtual = nearest != architecture};
    snprintf(chosen.option, sizeof chosen.option, "--gpu-architecture=%s_%d", chosen.is_virtual ? "compute" : "sm",
             nearest);
    return chosen;
}

void skf__describe_compiler(int32_t architecture, char *text, size_t size)
{
    const target chosen = target_for(architecture);
    snprintf(text, size, "NVRTC %d.%d %s " LANGUAGE " " ROUNDING, major, minor, chosen.option);
}

/* The status, and the first line of the log. */
static void explain(nvrtcProgram program, nvrtcResult status, skf__reason *why)
{
    size_t bytes = 0;
    char *log = program && !nvrtc.nvrtcGetProgramLogSize(program, &bytes) && bytes > 1 ? malloc(bytes) : NULL;
    const char *line = log && !nvrtc.nvrtcGetProgramLog(program, log) ? log : "";
    snprintf(why->text, sizeof why->text, "%s%s%.*s", nvrtc.nvrtcGetErrorString(status), *line ? ": " : "",
             (int)strcspn(line, "\n"), line);
    free(log);
}

bool skf__compile(const char *source, int32_t architecture, skf__image *image, skf__reason *why)
{
    const target chosen = target_for(architecture);
    const char *const options[] = {chosen.option, LANGUAGE, ROUNDING, QUIET};
    nvrtcProgram program = NULL;
    *image = (skf__image){0};
    nvrtcResult status = nvrtc.nvrtcCreateProgram(&program, source, "program.cu", 0, NULL, NULL);
    if (!status)
        status = nvrtc.nvrtcCompileProgram(program, (int)SKF__COUNT(options), options);
    if (!status)
        status = (chosen.is_virtual ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize)(program, &image->bytes);
    if (!status && !(image->data = malloc(image->bytes)))
        status = NVRTC_ERROR_OUT_OF_MEMORY;
    if (!status)
        status = (chosen.is_virtual ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN)(program, image->data);
    if (status) {
        explain(program, status, why);
        free(image->data);
        *image = (skf__image){0};
    }
    if (program)
        nvrtc.nvrtcDestroyProgram(&program);
    return !status;
}
