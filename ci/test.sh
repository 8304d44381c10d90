#!/usr/bin/env bash
# ci/test.sh [--large] [ARGS]: runs the tests, passing ARGS to `cargo test`.
# --large runs those with counts past 2^31 instead, which need about 10 GB of memory.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
need_hdf5
need_judges
stay_on_this_machine

if [ "${1:-}" = --large ]; then
    cargo test --release --test mpi "${@:2}" -- --ignored --test-threads=1 large::
else
    cargo test --all-features "$@"
fi
