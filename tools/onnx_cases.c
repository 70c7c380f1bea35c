/* Runs folders in ONNX's test layout: model.onnx, and test_data_set_N/ with input_N.pb and output_N.pb. */
#include "core/memory.h"
#include "core/shape.h"
#include "onnx/import/proto.h"

#include <dirent.h>
#include <limits.h>
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_TENSORS = 256 };

static skf_tensor read_tensor(const char *folder, const char *kind, size_t index)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s_%zu.pb", folder, kind, index);
    Onnx__TensorProto *proto = skf__read_message(path, &onnx__tensor_proto__descriptor);
    skf__tensor_source source = {.path = path};
    const skf_tensor t = proto ? skf__take_tensor(proto, &source) : SKF_NONE;
    skf__free(source.files);
    skf__free_message(proto);
    return t;
}

/* By the tolerances of ONNX's own runner. Returns NULL, or what differs. */
static const char *difference(skf_tensor actual, skf_tensor expected)
{
    const skf_dims shapes[] = {skf_shape(actual), skf_shape(expected)};
    const skf_dtype dtype = skf_dtype_of(expected);
    if (!skf__same_dims(&shapes[0], &shapes[1]) || skf_dtype_of(actual) != dtype)
        return "an output has another shape or dtype";
    skf_tensor matches = skf_eq(actual, expected);
    if (dtype <= SKF_BF16) {
        const skf_tensor a = skf_to(actual, .dtype = SKF_F64), b = skf_to(expected, .dtype = SKF_F64);
        const skf_tensor allowed =
            skf_add(skf_mul(skf_abs(b), skf_scalar(dtype == SKF_BF16 ? 0x1p-6 : 1e-3)), skf_scalar(1e-7));
        matches = skf_logical_or(matches, skf_logical_and(skf_isfinite(b), skf_le(skf_abs(skf_sub(a, b)), allowed)));
        matches = skf_logical_or(matches, skf_logical_and(skf_isnan(a), skf_isnan(b)));
    }
    return skf_item(skf_all(matches)) == 1 ? NULL : "an output has other values";
}

static const char *run_set(skf_module *m, const char *folder)
{
    SKF_SCOPED;
    skf_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
    size_t input_count = 0, output_count = 0;
    for (; input_count < MOST_TENSORS && skf_onnx_input_name(m, input_count); input_count++)
        inputs[input_count] = read_tensor(folder, "input", input_count);
    while (output_count < MOST_TENSORS && skf_onnx_output_name(m, output_count))
        output_count++;
    skf_onnx_run(m, inputs, input_count, outputs, output_count);
    const char *fault = NULL;
    for (size_t i = 0; i < output_count && !fault; i++)
        fault = difference(outputs[i], read_tensor(folder, "output", i));
    return fault;
}

static bool run_case(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model.onnx", folder);
    skf_module *m = skf_onnx_import(path);
    const char *fault = "it has no test_data_set_0";
    for (int set = 0; m && (set == 0 || !fault); set++) {
        snprintf(path, sizeof path, "%s/test_data_set_%d", folder, set);
        if (access(path, F_OK) != 0)
            break;
        fault = run_set(m, path);
    }
    fault = skf_error() != SKF_OK ? skf_error_message() : fault;
    if (fault)
        printf("FAILED %s: %s\n", folder, fault);
    skf_module_free(m);
    skf_error_clear();
    return !fault;
}

static int counts[2]; /* failed and passed */

/* A folder without a model stands for the cases in it. */
static void run_folder(const char *folder)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/model.onnx", folder);
    struct dirent **entries = NULL;
    const int count = access(pattern, F_OK) == 0 ? 0 : scandir(folder, &entries, NULL, alphasort);
    const int before = counts[0] + counts[1];
    for (int i = 0; i < count; i++) {
        const int length = snprintf(pattern, sizeof pattern, "%s/%s/model.onnx", folder, entries[i]->d_name);
        if (entries[i]->d_name[0] != '.' && length < PATH_MAX && access(pattern, F_OK) == 0) {
            *strrchr(pattern, '/') = '\0';
            counts[run_case(pattern)]++;
        }
        free(entries[i]);
    }
    free(entries);
    if (counts[0] + counts[1] == before)
        counts[run_case(folder)]++;
}

int main(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "--help") == 0) {
        puts("usage: onnx_cases DIR...\nRuns each DIR, or the folders in it, as an ONNX test case. Plain files are "
             "passed over.");
        return argc < 2 ? 2 : 0;
    }
    skf_on_error(NULL, NULL);
    for (int i = 1; i < argc; i++) {
        struct stat status;
        if (stat(argv[i], &status) != 0 || !S_ISREG(status.st_mode))
            run_folder(argv[i]);
    }
    printf("%d passed, %d failed\n", counts[1], counts[0]);
    return counts[0] > 0 || counts[1] == 0;
}
