/* Reads what a launcher says about this process. */
#include "core/world.h"

#include <stdlib.h>

int32_t skf__joined_rank;

int32_t skf__environment_number(const char *variable, int32_t fallback)
{
    const char *text = getenv(variable);
    char *end = NULL;
    const long long number = text && *text ? strtoll(text, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && !*end ? (int32_t)number : fallback;
}

int32_t skf__launched_local_rank(int32_t fallback)
{
    return skf__environment_number("OMPI_COMM_WORLD_LOCAL_RANK", skf__environment_number("SLURM_LOCALID", fallback));
}

int32_t skf__launched_ranks(void)
{
    return skf__environment_number("OMPI_COMM_WORLD_SIZE", skf__environment_number("SLURM_STEP_NUM_TASKS", 1));
}
