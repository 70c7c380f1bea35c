/* Stands in for the loader of the CUDA and MPI libraries. */
#include "device/plugin.h"
#include "minimal/left_out.h"

#include <stdio.h>

const void *skf__load_plugin(const char *file, const char *variable, skf__reason *why)
{
    snprintf(why->text, sizeof why->text, "%s",
             strstr(file, "cuda") ? SKF__HOW_TO_GET("cuda") : SKF__HOW_TO_GET("mpi"));
    return NULL;
}
