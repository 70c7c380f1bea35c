/* The main program of each test folder: runs the registered tests under Check, and counts them.
 * `--list` prints each test's suite, name and number of loops instead, and `--index N` runs only that turn of a loop.
 */
#include "core/op.h"
#include "tests/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_TESTS = 2048, MOST_PATHS = 256, PATH_BYTES = 512, SUITE_BYTES = 64, TIMEOUT_SECONDS = 600 };

static struct {
    const char *name, *file;
    int line, count;
    void (*body)(int);
    TTest check;
} tests[MOST_TESTS];
static size_t test_count, current;
static int *skipped; /* shared with the tests' processes */
static char root[PATH_BYTES / 2];

#ifdef __SANITIZE_ADDRESS__
/* gcc 12's sanitizer guesses the bounds of a loaded library's thread-local block, and its leak check crashes on a wrong
 * guess. It finds those blocks among the loader's allocations anyway. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}
#endif

void test_register(const char *name, const char *file, int line, void (*body)(int), int count)
{
    if (test_count == MOST_TESTS)
        abort();
    tests[test_count].name = name;
    tests[test_count].file = file;
    tests[test_count].line = line;
    tests[test_count].count = count;
    tests[test_count++].body = body;
}

void test_skip(const char *reason)
{
    /* Once for each test, however many times it loops. */
    if (skipped[1 + current]++ == 0)
        printf("skipped %s: %s\n", tests[current].name, reason);
    fflush(stdout);
    skipped[0]++;
}

bool fusion_is_forced_off(void)
{
    const char *value = getenv("SKIFF_FUSION");
    return value && value[0] == '0';
}

bool have_cuda(void)
{
    SKF_SCOPED;
    return skf_set_device("auto") == SKF_OK && strcmp(skf_device_of(skf_zeros(SKF_DIMS(0))), "cpu") != 0;
}

const char *temp_path(const char *name)
{
    static char folder[PATH_BYTES / 2 + 8], paths[MOST_PATHS][PATH_BYTES];
    static size_t count;
    if (!folder[0]) {
        snprintf(folder, sizeof folder, "%s/XXXXXX", root);
        ck_assert_ptr_nonnull(mkdtemp(folder));
    }
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (size_t i = 0; i < count; i++)
        if (strcmp(paths[i], path) == 0)
            return paths[i];
    ck_assert_uint_lt(count, MOST_PATHS);
    return memcpy(paths[count++], path, sizeof path);
}

/* Check passes the loop index, which here counts through all the tests' loops. */
static void run_test(int index)
{
    for (current = 0; index >= tests[current].count; current++)
        index -= tests[current].count;
    skf_on_error(NULL, NULL);
    skf_error_clear();
    skf_seed(0);
    const int64_t live = skf_counter(SKF_LIVE_TENSORS);
    const skf_scope scope = skf_scope_begin();
    tests[current].body(index);
    skf_scope_end(scope);
    ck_assert_msg(skf_error() == SKF_OK, "%s (index %d) left an error: %s", tests[current].name, index,
                  skf_error_message());
    ck_assert_msg(skf_counter(SKF_LIVE_TENSORS) == live, "%s (index %d) leaked %lld tensors", tests[current].name,
                  index, (long long)(skf_counter(SKF_LIVE_TENSORS) - live));
}

static void name_suite(char name[SUITE_BYTES], const char *file)
{
    const char *base = strrchr(file, '/') + 1;
    snprintf(name, SUITE_BYTES, "%.*s", (int)strcspn(base, "."), base);
}

static void list_tests(void)
{
    for (size_t i = 0; i < test_count; i++) {
        char suite[SUITE_BYTES];
        name_suite(suite, tests[i].file);
        printf("%s %s %d\n", suite, tests[i].name, tests[i].count);
    }
}

/* A suite for each file, named by its stem, and a case for each test. A negative index stands for all. */
static SRunner *make_runner(int index)
{
    static char stems[MOST_TESTS][SUITE_BYTES];
    SRunner *runner = srunner_create(NULL);
    Suite *suite = NULL;
    int first = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (i == 0 || strcmp(tests[i].file, tests[i - 1].file) != 0) {
            name_suite(stems[i], tests[i].file);
            suite = suite_create(stems[i]);
            srunner_add_suite(runner, suite);
        }
        TCase *one = tcase_create(tests[i].name);
        tcase_set_tags(one, tests[i].name); /* for CK_INCLUDE_TAGS and CK_EXCLUDE_TAGS */
        tcase_set_timeout(one, TIMEOUT_SECONDS);
        tests[i].check = (TTest){tests[i].name, run_test, tests[i].file, tests[i].line};
        if (index < 0)
            tcase_add_loop_test(one, &tests[i].check, first, first + tests[i].count);
        else if (index < tests[i].count)
            tcase_add_loop_test(one, &tests[i].check, first + index, first + index + 1);
        first += tests[i].count;
        suite_add_tcase(suite, one);
    }
    return runner;
}

/* Check passes over a tag that no test has, so a renamed test would silently leave a list. */
static bool included_tests_exist(void)
{
    const char *name = getenv("CK_INCLUDE_TAGS");
    for (size_t length; name && (length = strcspn(name += strspn(name, " "), " ")); name += length) {
        size_t i = 0;
        while (i < test_count && (strncmp(tests[i].name, name, length) != 0 || tests[i].name[length]))
            i++;
        if (i == test_count) {
            fprintf(stderr, "tests: CK_INCLUDE_TAGS has %.*s, which is no test\n", (int)length, name);
            return false;
        }
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        list_tests();
        return EXIT_SUCCESS;
    }
    if (!included_tests_exist())
        return EXIT_FAILURE;
    const int index = argc == 3 && strcmp(argv[1], "--index") == 0 ? (int)strtol(argv[2], NULL, 10) : -1;
    snprintf(root, sizeof root, "%s/skiff-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    skipped = mmap(NULL, (1 + MOST_TESTS) * sizeof *skipped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!mkdtemp(root) || skipped == MAP_FAILED) {
        perror("tests");
        return EXIT_FAILURE;
    }
    skf__host_program_elements = SKF__FUSION_ELEMENTS;
    SRunner *runner = make_runner(index);
    srunner_run_all(runner, CK_SILENT);
    const int run = srunner_ntests_run(runner), failed = srunner_ntests_failed(runner);
    TestResult **failures = srunner_failures(runner);
    for (int i = 0; i < failed; i++)
        printf("%s:%d: FAILED %s: %s\n", tr_lfile(failures[i]), tr_lno(failures[i]), tr_tcname(failures[i]),
               tr_msg(failures[i]));
    free(failures);
    srunner_free(runner);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    const char *name = strrchr(argv[0], '/');
    printf("%s: %d passed, %d failed, %d skipped\n", name ? name + 1 : argv[0], run - failed - skipped[0], failed,
           skipped[0]);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
