#!/usr/bin/env bash
# Runs the manual's batch script, the tour and some tests under a real Slurm, on a cluster of two
# nodes that is made from namespaces on this machine.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source ci/slurm-cluster.sh

# The first process of a PID namespace takes all others with it when it ends.
isolated=(unshare --net --mount --uts --pid --mount-proc --kill-child)

if [ "${1:-}" != --inside ]; then
    if ! "${isolated[@]}" true 2>/dev/null; then
        echo "Skipped: the tests under Slurm need the right to make namespaces."
        exit
    fi
    need ip iproute2
    need hostname hostname
    need script bsdutils
    need_hdf5
    need_judges
    need_slurm
    cargo build --example tour
    TOUR="$(cd "$CARGO_TARGET_DIR" && pwd)/debug/examples/tour"
    TESTS="$(built test --all-features --test mpi)"
    # A short path, since Slurm's sockets go in here.
    WORK="$(mktemp -d /tmp/slurm.XXXXXX)"
    trap 'rm -rf "$WORK"' EXIT
    export TOUR TESTS WORK
    timeout --foreground --signal=KILL 900 "${isolated[@]}" ci/slurm.sh --inside
    exit
fi

start_cluster
# The nodes talk over the bridge that start_cluster made.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=eth0 OMPI_MCA_mpi_yield_when_idle=1
export UCX_TLS=self,sm,tcp UCX_NET_DEVICES=eth0 FI_PROVIDER=tcp FI_TCP_IFACE=eth0 I_MPI_FABRICS=shm:ofi
# Open MPI speaks PMIx. MPICH and its kin speak PMI-2 unless they were built for PMIx.
if is_open_mpi; then plugin=pmix; else plugin=pmi2; fi

# expect passes|fails WORDS COMMAND...: the command ends that way, and prints the words.
expect() {
    local output ending=passes
    output="$(timeout 120 "${@:3}" 2>&1 </dev/null)" || ending=fails
    [[ $ending == "$1" && $output == *"$2"* ]] && return
    printf 'Expected: it %s, and prints "%s". It %s, and prints:\n%s\n' "$1" "$2" $ending "$output" >&2
    exit 1
}

# The manual's script is for Open MPI.
if is_open_mpi; then
    echo "== the manual's batch script"
    project="$WORK/project"
    mkdir -p "$project/target/release" "$project/bin"
    awk '/^```/ { inside = 0 } $0 == "#!/bin/sh" { inside = 1 } inside' docs/cluster.md >"$project/job.sh"
    ln -s "$TOUR" "$project/target/release/solver"
    # This MPI is in the environment already, so there is no module to load.
    ln -s /bin/true "$project/bin/module"
    # Options on the command line shrink the script's request to this cluster.
    PATH="$project/bin:$PATH" expect passes "Submitted batch job" \
        sbatch --wait --chdir="$project" --output=job.out --nodes=2 --ntasks-per-node=2 "$project/job.sh"
    expect passes "node2: ranks [2, 3]" cat "$project/job.out"
fi

echo "== the tour on two nodes"
expect passes node2 srun --mpi=$plugin --nodes=2 --ntasks=3 "$TOUR"

# Open MPI 4 stops in MPI_Init under any srun that does not speak PMIx, before our check can run.
is_open_mpi_4() { is_open_mpi && [[ "$("$MPIEXEC" --version)" == *") 4."* ]]; }

echo "== a wrong plugin is refused"
if is_open_mpi_4; then refusal="PMIx support"; else refusal="srun --mpi=pmix"; fi
expect fails "$refusal" srun --mpi=none --ntasks=2 "$TOUR"

echo "== one rank runs in an interactive shell"
if is_open_mpi_4; then alone=("$MPIEXEC" -n 1 "$TOUR"); else alone=("$TOUR"); fi
# As in `srun --pty bash`, only the task with the terminal gets a command. `script` makes a terminal.
echo "if [ -t 0 ]; then ${alone[*]@Q}; fi" >"$WORK/shell.sh"
# shellcheck disable=SC2016
expect passes "node1: ranks [0]" script -qec 'srun --nodes=1 --ntasks=2 --pty bash "$WORK/shell.sh"' /dev/null

echo "== tests, with srun as their launcher"
# Each job is spread over both nodes, which share no temporary folder.
export SLURM_MPI_TYPE=$plugin
allocation=(salloc --quiet --nodes=2 --ntasks=4)
expect passes node2 "${allocation[@]}" srun -n 2 hostname
PROCMESH_LAUNCHER=srun "${allocation[@]}" "$TESTS" --test-threads=1 \
    launching::two_ranks launching::ranks_share launching::a_failing launching::a_job \
    halos::wide_halos strict::a_whole_program </dev/null

echo "== no job is left"
for _ in {1..20}; do
    [ -z "$(squeue --noheader)" ] && exit
    sleep 1
done
squeue >&2
exit 1
