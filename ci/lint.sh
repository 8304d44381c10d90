#!/usr/bin/env bash
# Formatting, Clippy and rustdoc, with no warning allowed.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
need_hdf5

cargo fmt --check
cargo clippy --all-targets --all-features -- -D warnings
cargo check
RUSTDOCFLAGS='-D warnings' cargo doc --no-deps --all-features
