/* Has a rank that waits in MPICH yield its core, as Open MPI's ranks do when they outnumber the cores.
 * Otherwise each step of a collective takes a time slice. MPICH polls UCX in every wait, so
 * ci/test.sh preloads this wrapper around that call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>

/* Returns the number of events that it handled. */
typedef unsigned Progress(void *worker);

unsigned ucp_worker_progress(void *worker) {
    static _Thread_local Progress *real;
    if (!real) real = (Progress *)dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned events = real(worker);
    if (events == 0) sched_yield();
    return events;
}
