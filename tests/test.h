/* What every test file uses. Each folder under tests/ is one program, and each TEST runs in a process of its own. */
#ifndef SKF_TESTS_TEST_H
#define SKF_TESTS_TEST_H

#include <check.h>
#include <math.h>
#include <skiff.h>

/* `TEST(behaviour) { ... }` defines and registers a test. It runs in a scope, with errors silenced and seed 0, and
 * fails if it leaves an error pending or a tensor alive. TEST_LOOP runs its body for `index` in 0..count-1. */
#define TEST_LOOP(name, count)                                     \
    static void name(int index);                                   \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        test_register(#name, __FILE__, __LINE__, name, count);     \
    }                                                              \
    static void name(__attribute__((unused)) int index)
#define TEST(name) TEST_LOOP(name, 1)
void test_register(const char *name, const char *file, int line, void (*body)(int), int count);

/* Ends the test, which is counted and reported as skipped. */
#define SKIP(reason)       \
    do {                   \
        test_skip(reason); \
        return;            \
    } while (0)
void test_skip(const char *reason);
bool have_cuda(void);
#define REQUIRE_CUDA() \
    if (!have_cuda())  \
    SKIP("no CUDA device")
bool fusion_is_forced_off(void);
#define REQUIRE_FUSION()        \
    if (fusion_is_forced_off()) \
    SKIP("SKIFF_FUSION=0")

/* t, in logical order, is these numbers, each within tolerance * (1 + |expected|). NaN matches NaN. */
#define ASSERT_NEAR(t, tolerance, ...)                                                \
    assert_values_at(__FILE__, __LINE__, t, tolerance, (const double[]){__VA_ARGS__}, \
                     sizeof((double[]){__VA_ARGS__}) / sizeof(double))
#define ASSERT_VALUES(t, ...) ASSERT_NEAR(t, 0, __VA_ARGS__)
/* Two tensors have one shape, and values as near as in ASSERT_NEAR. */
#define ASSERT_CLOSE(t, expected, tolerance) assert_close_at(__FILE__, __LINE__, t, expected, tolerance)
#define ASSERT_SHAPE(t, ...) assert_shape_at(__FILE__, __LINE__, t, SKF_DIMS(__VA_ARGS__))
#define ASSERT_OK() ck_assert_msg(skf_error() == SKF_OK, "%s", skf_error_message())
/* This error is pending, with `text` in its message. Clears it. */
#define ASSERT_ERROR(status, text) assert_error_at(__FILE__, __LINE__, status, text)
void assert_values_at(const char *file, int line, skf_tensor t, double tolerance, const double *expected, size_t count);
void assert_close_at(const char *file, int line, skf_tensor t, skf_tensor expected, double tolerance);
void assert_shape_at(const char *file, int line, skf_tensor t, skf_dims shape);
void assert_error_at(const char *file, int line, skf_status status, const char *text);

/* t's values in logical order, to be freed. */
double *read_doubles(skf_tensor t);
/* A path in a folder of this test's own, which is removed afterwards. Valid until the test ends. */
const char *temp_path(const char *name);

#endif
