/* Stands in for oneDNN by declining every call, which skiff's own kernels then take. */
#include "device/cpu/runtime/onednn.h"

skf__onednn_result skf__onednn_conv(skf__device *device, const skf__conv_args *args)
{
    return SKF__ONEDNN_DECLINED;
}

skf__onednn_result skf__onednn_matmul(skf__device *device, const skf__matmul_args *args)
{
    return SKF__ONEDNN_DECLINED;
}

skf__onednn_result skf__onednn_int8_prepare(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept,
                                            bool alone, skf__onednn_product *product)
{
    return SKF__ONEDNN_DECLINED;
}

bool skf__onednn_has_vnni(void)
{
    return false;
}

/* No product is ever prepared, so none runs. */
int32_t skf__onednn_int8_run(const skf__onednn_product *product, const void *read, float *sums, void *scratch)
{
    return -1;
}

bool skf__onednn_check(int32_t status, const char *who)
{
    return status == 0 || skf__fail(SKF_EDEVICE, who, "oneDNN is not in this build");
}
