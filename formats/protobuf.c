/* Loads protobuf-c for ONNX's files and TensorBoard's. */
#include "formats/protobuf.h"

#include "core/error.h"
#include "core/sync.h"

static skf__protobuf_functions functions;
static skf__reason why;
static bool ready;

static void load(void)
{
    const skf__library wanted = {"libprotobuf-c.so.1",
                                 "protobuf-c",
                                 "libprotobuf-c1",
                                 {"libprotobuf-c.so.1"},
                                 .symbols = SKF__SYMBOLS(SKF__PROTOBUF_FUNCTIONS)};
    ready = skf__load_library(&wanted, &functions, &why);
}

const skf__protobuf_functions *skf__protobuf(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load);
    return ready ? &functions : NULL;
}

bool skf__require_protobuf(const char *who)
{
    return skf__protobuf() || skf__fail(SKF_EUNSUPPORTED, who, "%s", why.text);
}
