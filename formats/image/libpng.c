/* Loads libpng for its reader and its writer. */
#include "formats/image/libpng.h"

#include "core/sync.h"

struct skf__libpng_functions skf__libpng;
static skf__reason why;
static bool ready;

static void load(void)
{
    const skf__library wanted = {
        "libpng16.so.16", "libpng", "libpng16-16", {"libpng16.so.16"}, .symbols = SKF__SYMBOLS(SKF__LIBPNG_FUNCTIONS)};
    ready = skf__load_library(&wanted, &skf__libpng, &why);
}

const char *skf__load_libpng(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load);
    return ready ? NULL : why.text;
}
