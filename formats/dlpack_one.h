/* DLPack's header, and the parts of DLPack 1 that older copies of it lack. */
#ifndef SKF_FORMATS_DLPACK_ONE_H
#define SKF_FORMATS_DLPACK_ONE_H

#include <dlpack/dlpack.h>

enum { SKF__DLPACK_BOOL = 6, SKF__DLPACK_READ_ONLY = 1 };

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
};
#endif

#endif
