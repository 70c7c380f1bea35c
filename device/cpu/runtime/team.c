/* The team is OpenMP's, which oneDNN and OpenBLAS share. */
#include "device/cpu/runtime/team.h"

void skf__run_on_team(const skf__loop *loop)
{
    /* Always the whole team, since libgomp ends the threads that a smaller one leaves out. */
#pragma omp parallel for schedule(static, 1)
    for (int32_t part = 0; part < loop->parts; part++)
        skf__run_part(loop, part);
}
