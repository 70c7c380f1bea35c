/* The mock NCCL shares a library with the emulated GPU, whose entry has the usual name. This leads to the other. */
#include "device/plugin.h"

const void *skf__mock_dist_plugin(const skf__host *host);

const void *skf__plugin(const skf__host *host)
{
    return skf__mock_dist_plugin(host);
}
