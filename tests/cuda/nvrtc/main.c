/* Compiles, with the real NVRTC, the programs that fusion makes on the CPU. Their source and PTX go to a folder. */
#include "core/op.h"
#include "device/cuda/program/compiler.h"
#include "device/cuda/program/source.h"
#include "device/device.h"
#include "tests/cuda/formulas.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { PROCESSORS = 132 };

static const skf__backend *host;
static const char *folder, *subject;
static int programs, of_subject, passed, failed;
static skf__cache seen;

static void report(bool ok, const char *what)
{
    if (!ok)
        printf("%s, program %d: %s\n", subject, of_subject, what);
    ++*(ok ? &passed : &failed);
}

static void save(const char *text, int32_t architecture, const char *ending)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%d.sm_%d.%s", folder, subject, of_subject, architecture, ending);
    FILE *file = fopen(path, "w");
    const bool written = file && fputs(text, file) >= 0;
    if (!file || fclose(file) != 0 || !written)
        report(false, "it could not be saved");
}

/* Whether PTX moves 16 bytes at a time where the layout asks for that, with `verb` as "ld.global" or "st.global". */
static bool has_vectors(const skf__program_layout *layout, const char *ptx, skf__step_kind kind, const char *verb)
{
    const skf__program_args *args = layout->args;
    bool wanted = false;
    for (const skf__step *step = args->steps; step < args->steps + args->step_count; step++)
        wanted |= step->kind == kind && layout->form.operands[step->code].access == SKF__ACCESS_PACKED &&
                  skf__dtype_size(args->operands[step->code].dtype) * layout->form.width >= 16;
    for (const char *at = ptx; wanted && (at = strstr(at, verb)); at++) {
        const char *type = at + strlen(verb);
        if ((strncmp(type, ".v4.", 4) == 0 && type[5] == '3') || (strncmp(type, ".v2.", 4) == 0 && type[5] == '6'))
            return true;
    }
    return !wanted;
}

/* The two architectures take turns, and every fifth program has 64-bit indices. */
static void check(const skf__program_args *args)
{
    skf__program_layout layout;
    skf__lay_out_program(args, PROCESSORS, true, &layout);
    const skf__cache_key key = skf__program_key(&layout);
    if (skf__cache_find(&seen, &key))
        return;
    skf__cache_add(&seen, &key, NULL, NULL);
    layout.form.long_indices = ++programs % 5 == 0;
    const int32_t architecture = programs % 2 ? 90 : 75, other = programs % 2 ? 75 : 90;
    char *source = skf__program_source(&layout);
    skf__image image = {0};
    skf__reason why = {"there is no source"};
    if (source)
        save(source, architecture, "cu");
    /* The compiler does not know the next number, so that gets PTX. */
    if (source && skf__compile(source, architecture + 1, &image, &why)) {
        save(image.data, architecture, "ptx");
        report(has_vectors(&layout, image.data, SKF__STEP_LOAD, "ld.global") &&
                   has_vectors(&layout, image.data, SKF__STEP_STORE, "st.global"),
               "its packs do not move 16 bytes at a time");
    } else {
        report(false, why.text);
    }
    free(image.data);
    if (source && of_subject == 0) {
        const bool compiled = skf__compile(source, other, &image, &why);
        report(compiled && memcmp(image.data, "\177ELF", 4) == 0, compiled ? "it is no machine code" : why.text);
        free(image.data);
    }
    free(source);
    of_subject++;
}

static bool check_and_run(skf__device *device, const skf__program_args *args)
{
    check(args);
    return host->program(device, args);
}

int main(int argc, char **argv)
{
    skf__reason why;
    if (argc != 2 || !skf__load_compiler(&why)) {
        printf("nvrtc: %s\n", argc != 2 ? "name a folder" : why.text);
        return 1;
    }
    folder = argv[1];
    skf__host_program_elements = SKF__FUSION_ELEMENTS; /* as on a GPU */
    host = skf__cpu()->backend;
    static skf__backend watched;
    watched = *host;
    watched.program = check_and_run;
    skf__cpu()->backend = &watched;
    for (const formula_case *chosen = formula_cases; chosen < formula_cases + FORMULA_CASES; chosen++) {
        SKF_SCOPED;
        skf_tensor results[FORMULA_RESULTS];
        subject = chosen->name;
        of_subject = 0;
        run_formula_case(chosen, "cpu", chosen->dtype, results);
        report(skf_error() == SKF_OK && of_subject > 0, "it failed, or fused nothing");
    }
    subject = "sampler";
    of_subject = 0;
    for (int32_t i = 0; i < 2 * SAMPLERS; i++) {
        static double data[SKF__PROGRAM_OPERANDS];
        const skf__program_args args = sampler(i / 2, i % 2 ? SKF_F64 : SKF_F32, data, 1);
        check(&args);
    }
    printf("nvrtc: %d passed, %d failed, 0 skipped\n", passed, failed);
    return failed != 0;
}
