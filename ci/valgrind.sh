#!/usr/bin/env bash
# Runs the copy kernel and the transfers under valgrind's memcheck.
set -euo pipefail
# As the tests' launcher: -n RANKS PROGRAM [ARGS]. Leaks and uninitialized bytes are left out: the
# MPI libraries report their own by the hundred.
if [ "${1:-}" = -n ]; then
    exec "$REAL_MPIEXEC" -n "$2" valgrind -q --error-exitcode=9 --undef-value-errors=no "${@:3}"
fi
source "$(dirname "$0")/setup.sh"
need valgrind valgrind
stay_on_this_machine

valgrind -q --error-exitcode=9 "$(built test --release --lib)" sys::
REAL_MPIEXEC="$MPIEXEC" PROCMESH_LAUNCHER="$PWD/ci/valgrind.sh" "$(built test --release --test mpi)" \
    --test-threads=1 random_arrays::movement_in halos:: subarrays:: odd_elements slices_longer large_files \
    combine_keeps work_runs_while neighbours_swap_vectors
