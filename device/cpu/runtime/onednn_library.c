/* Loads the major version of oneDNN whose headers skiff was built with. */
#include "device/cpu/runtime/onednn_library.h"

#include "core/error.h"

#define TEXT(number) #number
#define FILE_OF(major) "libdnnl.so." TEXT(major)
#define LIBRARY FILE_OF(DNNL_VERSION_MAJOR)

struct skf__dnnl_functions skf__dnnl;

bool skf__load_onednn(void)
{
    const skf__library library = {LIBRARY,   "oneDNN",     "libdnnl-dev",
                                  {LIBRARY}, .lazy = true, .symbols = SKF__SYMBOLS(SKF__DNNL_FUNCTIONS)};
    skf__reason why;
    if (skf__load_library(&library, &skf__dnnl, &why))
        return true;
    skf__warn("oneDNN", "using skiff's own kernels, which may be slower, because %s", why.text);
    return false;
}
