#!/usr/bin/env bash
# ci/cross.sh [TARGET...]: `cargo check` for other platforms, with no warning allowed. The default
# is 64-bit Arm under Linux and macOS. Nothing is linked or run, and mpi.h is this machine's.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

targets=("$@")
[ $# -gt 0 ] || targets=(aarch64-unknown-linux-gnu aarch64-apple-darwin)

rustup target add "${targets[@]}"

# Build scripts compile a little C and assembly, which a check does not use. So that is skipped,
# except for what they give to mpicc, which must not get the target's options.
export CRATE_CC_NO_DEFAULTS=1 TARGET_CC=true TARGET_AR=true
# With this, bindgen reads mpi.h without the target's C library.
compiler_headers="$(cc -print-file-name=include)"
export BINDGEN_EXTRA_CLANG_ARGS="-ffreestanding -idirafter '$compiler_headers'"
export CARGO_TARGET_DIR="$CARGO_TARGET_DIR/cross" RUSTFLAGS='-D warnings'

for target in "${targets[@]}"; do
    echo "== $target"
    cargo check --all-targets --target "$target"
done
