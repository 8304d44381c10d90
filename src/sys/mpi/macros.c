/* Values that mpi.h gives only as macros or enumerators, which differ between MPIs. */
#include <mpi.h>

void *const PROCMESH_IN_PLACE = MPI_IN_PLACE;
const int PROCMESH_ORDER_C = MPI_ORDER_C;
const int PROCMESH_MODE_NOCHECK = MPI_MODE_NOCHECK;
const int PROCMESH_MODE_RDONLY = MPI_MODE_RDONLY;
const int PROCMESH_MODE_WRONLY = MPI_MODE_WRONLY;
const int PROCMESH_WIN_MODEL = MPI_WIN_MODEL;
const int PROCMESH_WIN_UNIFIED = MPI_WIN_UNIFIED;
const int PROCMESH_MAX_ERROR_STRING = MPI_MAX_ERROR_STRING;

int procmesh_source(const MPI_Status *status) { return status->MPI_SOURCE; }
int procmesh_tag(const MPI_Status *status) { return status->MPI_TAG; }
