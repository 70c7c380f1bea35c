/* Checks, through MPI's profiling interface, that every message has been received when MPI shuts down. */
#include "tests/cuda/emulator/emulator.h"

#include <mpi.h>

static int unreceived; /* summed over the ranks; atomic */

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, MPI_Request *request)
{
    __atomic_fetch_add(&unreceived, 1, __ATOMIC_RELAXED);
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Mrecv(void *buf, int count, MPI_Datatype type, MPI_Message *message, MPI_Status *status)
{
    __atomic_fetch_sub(&unreceived, 1, __ATOMIC_RELAXED);
    return PMPI_Mrecv(buf, count, type, message, status);
}

int MPI_Finalize(void)
{
    PMPI_Allreduce(MPI_IN_PLACE, &unreceived, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (unreceived != 0)
        emulate_fault("MPI shuts down with messages that nobody has received");
    return PMPI_Finalize();
}
