#!/usr/bin/env bash
# ci/bench.sh: the whole benchmark. ci/bench.sh SECTION [WORDS]: one section of it, on RANKS ranks
# (2 by default), and only the cases whose names contain the words. BENCH_SEED picks other shapes.
# BENCH_FOLDER puts the files elsewhere than in /dev/shm.
# ci/bench.sh hosts SECTION [WORDS]: the same with one rank on each of two hosts, over TCP.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
stay_on_this_machine

need_hdf5
program="$(built bench --all-features --bench speed)"

# Debian has a parallel HDF5 for each of its two MPIs.
build_parallel_hdf5() {
    local flavor=mpich flags
    ! is_open_mpi || flavor=openmpi
    pkg-config --exists "hdf5-$flavor" || install_packages "libhdf5-$flavor-dev"
    read -ra flags <<<"$(pkg-config --cflags --libs "hdf5-$flavor")"
    export PARALLEL_HDF5="$CARGO_TARGET_DIR/parallel_hdf5.so"
    "${MPICC:-mpicc}" -O2 -shared -fPIC benches/parallel_hdf5.c -o "$PARALLEL_HDF5" "${flags[@]}"
}

section() {
    [[ " $* " != *" hdf5 "* ]] || build_parallel_hdf5
    echo
    echo "== $*, ${RANKS:-2} ranks${PROCMESH_TRANSPORT:+, $PROCMESH_TRANSPORT}"
    if [ "$1" = hosts ]; then
        ci/hosts.sh --bench "${@:2}"
    else
        # Open MPI and Intel MPI bind two ranks to cores by themselves.
        HYDRA_BINDING=core launch "${RANKS:-2}" "$program" "$@"
    fi
}

if [ $# -gt 0 ]; then
    section "$@"
    exit
fi
for name in listed random strided files hdf5 collectives everyday nodes solvers reductions forms scale; do section $name; done
for name in listed random collectives everyday solvers; do section hosts $name; done
PROCMESH_TRANSPORT=messages section scale
# MPICH never yields a core, so its times there would say nothing.
if is_open_mpi; then RANKS=8 section listed; fi
cargo test --release --lib -q -- --ignored --nocapture planning_times
