#!/usr/bin/env bash
# A launcher for ci/hosts.sh. `-n RANKS PROGRAM [ARGS]` deals the ranks unequally to HOSTS hosts.
# The MPI launcher also calls this as its remote shell, which gives the command the host's name.
set -euo pipefail

if [ "$1" != -n ]; then
    while [[ "$1" == -* ]]; do shift; done
    # For timings, the first host gets core 0 and the second core 1.
    [ -z "${CORE_FOR_EACH_HOST:-}" ] || taskset -cp "$([ "$1" = na ] && echo 0 || echo 1)" $$ >/dev/null
    # shellcheck disable=SC2016
    exec unshare --uts sh -c 'hostname "$0" && exec sh -c "$1"' "$1" "${*:2}"
fi

ranks=$2
third=$((HOSTS > 2 && ranks > 2 ? 1 : 0))
second=$((ranks > 1 ? (ranks + 1 - third) / 3 : 0))
counts=($((ranks - second - third)) "$second" "$third")
names=(na nb nc)
list=""
export HOST_OF_RANK=""
for host in 0 1 2; do
    ((counts[host] > 0)) || continue
    list+="${list:+,}${names[host]}:${counts[host]}"
    for ((rank = 0; rank < counts[host]; rank++)); do HOST_OF_RANK+="${names[host]} "; done
done

if [ "$IS_OPEN_MPI" = yes ]; then
    # Each host believes that it has the machine's cores to itself.
    [ -n "${CORE_FOR_EACH_HOST:-}" ] || export OMPI_MCA_mpi_yield_when_idle=1
    export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
    export OMPI_MCA_plm_rsh_agent="$0" PRTE_MCA_plm_ssh_agent="$0"
    export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
    exec "$REAL_MPIEXEC" --host "$list" "$@"
fi
if [ "${MPI:-}" = intel ]; then
    # Intel's launcher takes counts only from a file, and needs libfabric between hosts.
    export I_MPI_FABRICS=shm:ofi
    machines="$(mktemp)"
    tr , '\n' <<<"$list" >"$machines"
    trap 'rm "$machines"' EXIT
    "$REAL_MPIEXEC" -launcher rsh -launcher-exec "$0" -localhost 127.0.0.1 -machine "$machines" "$@"
    exit
fi
exec "$REAL_MPIEXEC" -launcher rsh -launcher-exec "$0" -localhost 127.0.0.1 -hosts "$list" "$@"
