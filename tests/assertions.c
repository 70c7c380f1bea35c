/* Assertions about tensors and errors. */
#include "core/dtype.h"
#include "core/shape.h"
#include "tests/test.h"

#include <stdlib.h>

#define FAIL_AT(file, line, ...) _ck_assert_failed(file, line, "assertion", __VA_ARGS__)

static void require_tensor(const char *file, int line, skf_tensor t)
{
    if (skf_numel(t) < 0)
        FAIL_AT(file, line, "%s", skf_error_message());
}

double *read_doubles(skf_tensor t)
{
    require_tensor(__FILE__, __LINE__, t);
    const int64_t count = skf_numel(t);
    const skf_dtype dtype = skf_dtype_of(t);
    double *values = calloc((size_t)count + 1, sizeof *values);
    void *raw = malloc((size_t)(count + 1) * sizeof *values);
    ck_assert(values && raw);
    ck_assert_msg(skf_read(t, raw, (size_t)count * skf__dtype_size(dtype)) == SKF_OK, "%s", skf_error_message());
    for (int64_t i = 0; i < count; i++)
        values[i] = skf__load_double(raw, dtype, i);
    free(raw);
    return values;
}

void assert_values_at(const char *file, int line, skf_tensor t, double tolerance, const double *expected, size_t count)
{
    require_tensor(file, line, t);
    if ((size_t)skf_numel(t) != count)
        FAIL_AT(file, line, "%lld elements, expected %zu", (long long)skf_numel(t), count);
    double *values = read_doubles(t);
    for (size_t i = 0; i < count; i++) {
        const bool same = values[i] == expected[i] || (isnan(values[i]) && isnan(expected[i]));
        if (!same && !(isfinite(expected[i]) && fabs(values[i] - expected[i]) <= tolerance * (1 + fabs(expected[i]))))
            FAIL_AT(file, line, "element %zu is %.10g, expected %.10g", i, values[i], expected[i]);
    }
    free(values);
}

void assert_shape_at(const char *file, int line, skf_tensor t, skf_dims shape)
{
    require_tensor(file, line, t);
    const skf_dims actual = skf_shape(t);
    if (!skf__same_dims(&actual, &shape))
        FAIL_AT(file, line, "shape %s, expected %s", SKF__DIMS_TEXT(&actual), SKF__DIMS_TEXT(&shape));
}

void assert_close_at(const char *file, int line, skf_tensor t, skf_tensor expected, double tolerance)
{
    require_tensor(file, line, expected);
    assert_shape_at(file, line, t, skf_shape(expected));
    double *values = read_doubles(expected);
    assert_values_at(file, line, t, tolerance, values, (size_t)skf_numel(expected));
    free(values);
}

void assert_error_at(const char *file, int line, skf_status status, const char *text)
{
    if (skf_error() != status || !strstr(skf_error_message(), text))
        FAIL_AT(file, line, "error %d \"%s\", expected %d with \"%s\"", skf_error(), skf_error_message(), status, text);
    skf_error_clear();
}
