/* Results, files and messages are the same in Turkish, where numbers have a comma and I is not the capital of i. */
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/sample_files.h"

#include <ctype.h>
#include <locale.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool build_turkish(void)
{
    char *arguments[] = {
        "localedef", "--quiet", "-i", "tr_TR", "-f", "ISO-8859-9", (char *)temp_path("tr_TR.ISO-8859-9"), NULL};
    pid_t child;
    int status;
    return posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0 && setenv("LOCPATH", temp_path(""), true) == 0;
}

/* Copies a file's text with every run of digits as one 0, for those that hold times. */
static void add_outline(FILE *out, const char *path)
{
    size_t bytes;
    for (const char *at = (const char *)file_contents(path, &bytes); *at; at++)
        if (!isdigit((unsigned char)*at) || !isdigit((unsigned char)at[1]))
            fputc(isdigit((unsigned char)*at) ? '0' : *at, out);
}

static void add_file(FILE *out, const char *name)
{
    fprintf(out, "%s %llx\n", name, (unsigned long long)hash_file(0, temp_path(name)));
}

static void report_model(FILE *out)
{
    trainee t = trainee_new(CONVNET_AUTOCAST, 1, 1);
    trainee_run_until(&t, 1);
    trainee_transfer(&t, skf_save_with, temp_path("checkpoint"));
    trainee_transfer(&t, skf_load_with, temp_path("checkpoint"));
    trainee_run_until(&t, 2);
    const skf_tensor x = random_input(false, 2);
    skf_onnx_export(temp_path("onnx"), t.net, x, .external_data = true);
    skf_module *imported = skf_onnx_import(temp_path("onnx"));
    skf_module_train(imported, false);
    skf_autocast(.allow = "sigmoid", .block = "linear");
    skf_npy_write(temp_path("npy"), skf_forward(imported, x));
    skf_png_write(temp_path("png"), skf_npy_read(temp_path("npy")));
    skf_graph_write(temp_path("graph"), skf_forward(t.net, x));
    skf_module_summary(t.net, .example = x, .path = temp_path("summary"));
    ASSERT_OK();
    static const char *const names[] = {"checkpoint", "onnx", "onnx.data", "npy", "png", "graph", "summary"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        add_file(out, names[i]);
    skf_sgd(t.net, -0.5);
    fprintf(out, "%s\n", skf_error_message());
    ASSERT_ERROR(SKF_EINVAL, "-0.5");
    skf_module_free(imported);
    trainee_free(&t);
}

static void report_folder(FILE *out)
{
    sample_jpeg("photos/iris/A.JFIF", 4, 4, (jpeg_form){0});
    sample_jpeg("photos/Zinnia/b.jfif", 4, 4, (jpeg_form){0});
    skf_dataset *photos = skf_dataset_folder(temp_path("photos"));
    fprintf(out, "%d photos, first %s\n", (int)skf_dataset_length(photos), skf_dataset_class_name(photos, 0));
    skf_dataset_free(photos);
}

static void report_logs(FILE *out)
{
    unlink(temp_path("run/scalars.csv"));
    skf_metrics *metrics = skf_metrics_new(temp_path("run"));
    skf_metrics_scalar(metrics, "loss", 1000, 1234.5);
    skf_metrics_free(metrics);
    add_outline(out, temp_path("run/scalars.csv"));

    const skf_tensor loss = skf_full(SKF_DIMS(1), 1234.5);
    skf_profile_begin();
    skf_neg(loss);
    skf_profile_end(.trace = temp_path("trace"), .table = "/dev/null");
    add_outline(out, temp_path("trace"));

    const int usual = dup(STDOUT_FILENO);
    ck_assert_ptr_nonnull(freopen(temp_path("printed"), "w", stdout));
    skf_print(loss);
    skf_progress *bar = skf_progress_new(1);
    skf_progress_step(bar, loss);
    skf_progress_free(bar);
    dup2(usual, STDOUT_FILENO);
    close(usual);
    size_t bytes;
    const char *printed = (const char *)file_contents(temp_path("printed"), &bytes);
    ck_assert_msg(strstr(printed, "[1234.5]") && strstr(printed, "loss 1234.5000") && !strchr(printed, ','), "%s",
                  printed);
}

static void report(char *text, size_t size)
{
    SKF_SCOPED;
    FILE *out = fmemopen(text, size, "w");
    report_folder(out);
    report_logs(out);
    report_model(out);
    ck_assert_int_eq(fclose(out), 0);
}

TEST(nothing_depends_on_the_locale)
{
    if (!build_turkish())
        SKIP("localedef cannot build tr_TR, which needs the package locales");
    spend_precision_notice();
    char plain[4000], turkish[4000], number[8];
    report(plain, sizeof plain);
    ck_assert(strstr(plain, "2 photos, first Zinnia") && strstr(plain, "0,\"loss\",0.0,0.0\n"));
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "tr_TR.ISO-8859-9"));
    report(turkish, sizeof turkish);
    /* It is in force, and skiff has left it so. */
    snprintf(number, sizeof number, "%.1f", 0.5);
    ck_assert(strcmp(number, "0,5") == 0 && tolower('I') != 'i');
    setlocale(LC_ALL, "C");
    for (size_t at = 0; plain[at] || turkish[at]; at++)
        ck_assert_msg(plain[at] == turkish[at], "\"%.80s\" became \"%.80s\"", plain + at, turkish + at);
}
