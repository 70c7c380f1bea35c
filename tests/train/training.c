/* Small models and gradients for the training tests. */
#include "tests/train/training.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

skf_module *holder(skf_tensor initial)
{
    skf_module *m = skf_module_new(NULL, 0);
    skf_module_add_parameter(m, "w", initial);
    return m;
}

skf_tensor weight(skf_module *m)
{
    return skf_module_tensor(m, "w");
}

void add_grad(skf_tensor leaf, skf_tensor grad)
{
    SKF_SCOPED;
    const skf_tensor fitted = skf_to(grad, .dtype = skf_dtype_of(leaf), .device = skf_device_of(leaf));
    skf_backward(skf_mul(leaf, skf_scalar(1)), .grad = fitted);
}

void step_with(skf_optimizer *o, skf_module *m, skf_tensor grad)
{
    skf_optimizer_zero_grad(o);
    add_grad(weight(m), grad);
    skf_optimizer_step(o);
    ASSERT_OK();
}

typedef struct {
    skf_module *other;
    double tolerance;
} comparison;

static bool compare_entry(const skf_named_tensor *entry, void *user)
{
    const comparison *with = user;
    ASSERT_CLOSE(entry->tensor, skf_module_tensor(with->other, entry->name), with->tolerance);
    return true;
}

void assert_same_state(skf_module *a, skf_module *b, double tolerance)
{
    ASSERT_OK();
    ck_assert_int_eq(skf_module_visit(a, compare_entry, &(comparison){b, tolerance}), SKF_OK);
}

char *read_file(const char *path, size_t *bytes)
{
    struct stat status = {0};
    const int descriptor = open(path, O_RDONLY);
    ck_assert_msg(descriptor >= 0 && fstat(descriptor, &status) == 0, "cannot read %s", path);
    char *text = calloc((size_t)status.st_size + 1, 1);
    ck_assert_int_eq(read(descriptor, text, (size_t)status.st_size), status.st_size);
    close(descriptor);
    if (bytes)
        *bytes = (size_t)status.st_size;
    return text;
}

void write_file(const char *path, const void *data, size_t bytes)
{
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ck_assert_int_eq(write(descriptor, data, bytes), bytes);
    close(descriptor);
}

static int real_stderr;

void capture_stderr(void)
{
    real_stderr = dup(STDERR_FILENO);
    const int descriptor = open(temp_path("stderr"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dup2(descriptor, STDERR_FILENO);
    close(descriptor);
}

char *captured_stderr(void)
{
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    return read_file(temp_path("stderr"), NULL);
}
