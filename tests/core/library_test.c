/* Optional libraries load through one helper, whose errors say what to install. */
#include "core/library.h"
#include "tests/test.h"

#include <string.h>

#define ROOTS(X) X(sqrt) X(cbrt)

TEST(the_first_path_that_loads_fills_every_function)
{
    const skf__library library = {
        "libm.so.6", "libm", "libc6", {"libskiff-absent.so", "libm.so.6"}, .symbols = SKF__SYMBOLS(ROOTS)};
    struct {
        ROOTS(SKF__POINTER_TO)
    } roots;
    skf__reason why;
    ck_assert(skf__load_library(&library, &roots, &why));
    ck_assert_double_eq(roots.sqrt(64), 8);
    ck_assert_double_eq_tol(roots.cbrt(64), 4, 1e-14);
}

TEST_LOOP(a_missing_library_or_symbol_names_the_package, 2)
{
    const char *file = index ? "libm.so.6" : "libskiff-absent.so";
    const skf__library library = {
        file, "a codec", "libcodec1", {file}, .symbols = (const char *const[]){"decode", NULL}};
    void (*decode)(void);
    skf__reason why;
    ck_assert(!skf__load_library(&library, (void *)&decode, &why));
    ck_assert_ptr_nonnull(
        strstr(why.text, index ? "libm.so.6 is not a codec: it lacks decode" : "libskiff-absent.so did not load ("));
    ck_assert_ptr_nonnull(strstr(why.text, "; install the Debian package libcodec1"));
}
