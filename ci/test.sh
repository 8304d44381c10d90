#!/usr/bin/env bash
# ci/test.sh [--large] [ARGS]: runs the tests, passing ARGS to `cargo test`.
# --large runs those with counts past 2^31 instead, which need about 10 GB of memory.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
need_hdf5
need_judges
stay_on_this_machine

# Debian's MPICH never yields a core by itself. ci/hosts.sh and ci/slurm.sh test it as it is.
if [ "$MPI" = mpich ]; then
    mkdir -p "$CARGO_TARGET_DIR"
    cc -O2 -shared -fPIC ci/yield.c -o "$CARGO_TARGET_DIR/yield.so" -ldl
    LD_PRELOAD="$(realpath "$CARGO_TARGET_DIR/yield.so")${LD_PRELOAD:+:$LD_PRELOAD}"
    export LD_PRELOAD
fi

if [ "${1:-}" = --large ]; then
    cargo test --release --test mpi "${@:2}" -- --ignored --test-threads=1 large::
else
    cargo test --all-features "$@"
fi
