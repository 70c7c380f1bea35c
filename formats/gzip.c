/* gzip by zlib, which is loaded on first use. */
#include "formats/gzip.h"

#include "core/library.h"
#include "core/sync.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

/* clang-format off */
#define ZLIB_FUNCTIONS(X) \
    X(gzdopen) X(gzbuffer) X(gzfread) X(gzerror) X(gzclose_r)
/* clang-format on */

static struct {
    ZLIB_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_zlib(void)
{
    const skf__library wanted = {"libz.so.1", "zlib", "zlib1g", {"libz.so.1"}, .symbols = SKF__SYMBOLS(ZLIB_FUNCTIONS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

skf__gzip *skf__gzip_open(const skf__input_file *file)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_zlib);
    if (!library.ready) {
        skf__raise(SKF_EUNSUPPORTED, file->who, "%s is compressed with gzip, but %s", file->path, library.why.text);
        return NULL;
    }
    const int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0); /* for zlib to close */
    gzFile stream = descriptor >= 0 ? library.gzdopen(descriptor, "rb") : NULL;
    if (stream) {
        library.gzbuffer(stream, 1 << 16);
        return stream;
    }
    skf__raise(descriptor >= 0 ? SKF_ENOMEM : SKF_EIO, file->who, "cannot open %s: %m", file->path);
    if (descriptor >= 0)
        close(descriptor);
    return NULL;
}

void skf__gzip_close(skf__gzip *stream)
{
    library.gzclose_r(stream);
}

int64_t skf__gzip_read(skf__gzip *stream, const skf__input_file *file, void *data, size_t bytes)
{
    const size_t read = library.gzfread(data, 1, bytes, stream);
    int code = Z_OK;
    if (read < bytes)
        library.gzerror(stream, &code);
    if (code == Z_OK)
        return (int64_t)read;
    if (code == Z_BUF_ERROR)
        skf__raise(SKF_EFORMAT, file->who, "%s is truncated: it ends inside its gzip data", file->path);
    else if (code == Z_ERRNO)
        skf__raise(SKF_EIO, file->who, "cannot read %s: %m", file->path);
    else if (code == Z_MEM_ERROR)
        skf__raise(SKF_ENOMEM, file->who, "out of memory for reading %s", file->path);
    else
        skf__raise(SKF_EFORMAT, file->who, "%s has damaged gzip data", file->path);
    return -1;
}
