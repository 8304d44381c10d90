#!/usr/bin/env bash
# Runs the multi-rank tests on two and three unequal hosts, with a small /dev/shm, and with a full
# disk, all made from namespaces on this machine. ci/hosts.sh --bench SECTION [WORDS] runs a
# section of the benchmark on two hosts instead.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

if [ -z "${HOSTS_PROGRAM:-}" ]; then
    if ! unshare --net --mount --uts true 2>/dev/null; then
        echo "Skipped: the tests on several hosts need the right to make namespaces."
        exit
    fi
    need ip iproute2
    need hostname hostname
    need_hdf5
    need_judges
    if [ "${1:-}" = --bench ]; then
        HOSTS_PROGRAM="$(built bench --all-features --bench speed)"
    else
        HOSTS_PROGRAM="$(built test --all-features --test mpi)"
    fi
    HOSTS_PROGRAM="$HOSTS_PROGRAM" exec unshare --net --mount ci/hosts.sh "$@"
fi

ip link set lo up
stay_on_this_machine
IS_OPEN_MPI=$(is_open_mpi && echo yes || echo no)
export IS_OPEN_MPI REAL_MPIEXEC="$MPIEXEC"
# With an interface named, MPICH's launcher takes no address for itself.
unset HYDRA_IFACE

on_hosts() {
    echo "== $1 hosts"
    HOSTS=$1 PROCMESH_LAUNCHER="$PWD/ci/hosts-launcher.sh" "$HOSTS_PROGRAM" --include-ignored "${@:2}"
}

if [ "${1:-}" = --bench ]; then
    # UCX would notice that the hosts share memory.
    export UCX_TLS=self,tcp
    [ "${RANKS:-2}" != 2 ] || export CORE_FOR_EACH_HOST=yes
    HOSTS=2 MPIEXEC="$PWD/ci/hosts-launcher.sh" launch "${RANKS:-2}" "$HOSTS_PROGRAM" "${@:2}"
    exit
fi

if [ "$IS_OPEN_MPI" = yes ]; then
    # These need two ranks to share a node, or all peers to be reached in the same way.
    one_node=(--skip limits:: --skip costs::a_kept_plan)
    # Linux counts what comes from a socket among the bytes that a process has read.
    one_node+=(--skip datasets::a_slab_costs)
    on_hosts 2 "${one_node[@]}" --skip large:: --skip soak:: --skip launching:: --skip hosts::small --skip hosts::full
    on_hosts 3 hosts::several arrays:: halos:: nodes::
else
    # MPICH never yields a core, so it gets the tests that depend on hosts most.
    on_hosts 2 hosts::several halos:: random_arrays::movement_in
    on_hosts 3 hosts::several random_arrays::movement_in
fi

echo "== a full disk"
SMALL_DISK="$(mktemp -d)"
export SMALL_DISK
trap 'umount -R "$SMALL_DISK" && rmdir "$SMALL_DISK"' EXIT
mount -t tmpfs -o size=6m tmpfs "$SMALL_DISK"
touch "$SMALL_DISK/mounted.npy"
mount --bind "$SMALL_DISK/mounted.npy" "$SMALL_DISK/mounted.npy"
"$HOSTS_PROGRAM" --ignored hosts::full

echo "== a /dev/shm of 64 MB"
mount -t tmpfs -o size=64m tmpfs /dev/shm
EXPECT_WINDOWS=yes "$HOSTS_PROGRAM" --include-ignored --test-threads=1 hosts::small eight_ranks

if [ "$IS_OPEN_MPI" = yes ]; then
    # MPICH itself does not start without one.
    echo "== no usable /dev/shm"
    mount -o remount,ro /dev/shm
    EXPECT_WINDOWS=no "$HOSTS_PROGRAM" --ignored hosts::small
fi
