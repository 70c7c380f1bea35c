/* Stands in for the exchange of tensors through DLPack. */
#include "core/handle.h"
#include "minimal/left_out.h"
#include "skiff/files.h"

static void refuse(const char *who)
{
    SKF__LEFT_OUT("dlpack", who, "DLPack");
}

struct DLManagedTensor *skf_dlpack_export(skf_tensor t)
{
    refuse("dlpack_export");
    return NULL;
}

skf_tensor skf_dlpack_import(struct DLManagedTensor *managed)
{
    refuse("dlpack_import");
    return SKF__POISON;
}

struct DLManagedTensorVersioned *skf_dlpack_export_versioned(skf_tensor t)
{
    refuse("dlpack_export_versioned");
    return NULL;
}

skf_tensor skf_dlpack_import_versioned(struct DLManagedTensorVersioned *managed)
{
    refuse("dlpack_import_versioned");
    return SKF__POISON;
}
