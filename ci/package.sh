#!/usr/bin/env bash
# Uses the crate from a project outside the checkout: as `cargo package` packs the working tree, and
# then by the git URL of the last commit. Each time it runs ci/life.rs and the README's program.
# It also runs the README's mpirun line, and reads the compiler's errors for ci/mistakes.rs.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
stay_on_this_machine

checkout="$PWD"
mkdir -p "$CARGO_TARGET_DIR"
CARGO_TARGET_DIR="$(cd "$CARGO_TARGET_DIR" && pwd)"
export MPIEXEC_TIMEOUT="${MPIEXEC_TIMEOUT:-60}" CARGO_INCREMENTAL=0
project="$(mktemp -d)"
trap 'rm -rf "$project" "$CARGO_TARGET_DIR"/debug/{life,readme,element}{,.d}' EXIT

# readme_block LANGUAGE: the README's first code block in that language.
readme_block() {
    awk -v fence='```'"$1" 'inside && /^```/ { exit } inside; $0 == fence { inside = 1 }' \
        "$checkout/README.md"
}

# file_url PATH: encodes the characters that mean something else in a URL.
file_url() {
    sed 's/%/%25/g; s/ /%20/g; s/#/%23/g; s/?/%3F/g; s/\\/%5C/g; s|^|file://|' <<<"$1"
}

# check SOURCE...: depends on procmesh through these arguments of `cargo add`, and runs everything.
check() {
    echo "== procmesh $*"
    printf '[package]\nname = "life"\nedition = "2024"\n' >Cargo.toml
    # With the checkout's versions, the dependencies in the target folder are used again.
    cp "$checkout/Cargo.lock" .
    cargo add -q procmesh "$@"
    cargo build
    cargo test --bin life
    launch 3 "$CARGO_TARGET_DIR/debug/life" | diff -u life.txt -
    launch 4 "$CARGO_TARGET_DIR/debug/readme" | diff -u readme.txt -
}

echo "== the README's mpirun line"
read -ra line < <(readme_block console | sed 's/^\$ mpirun //')
! is_open_mpi || line=(--oversubscribe --allow-run-as-root "${line[@]}")
cargo build -q --example tour
env -u OMPI_ALLOW_RUN_AS_ROOT -u OMPI_MCA_rmaps_base_oversubscribe "$MPIEXEC" "${line[@]}" 2>&1 | grep -F 'mesh (y: 4, x: 2)'

cargo package -q --no-verify --allow-dirty --target-dir "$project/packed"
cd "$project"
mkdir -p unpacked src/bin
# Without -m the files have one fixed date, and cargo would take an earlier run's build as fresh.
tar -xmzf packed/package/procmesh-*.crate -C unpacked --strip-components=1

# An MPI that relies on mpicc's rpath needs the manual's line, and that mpicc on the PATH.
if [[ "$("${MPICC:-mpicc}" -show 2>/dev/null)" == *-rpath* ]]; then
    mkdir .cargo
    grep '^target.*linker = ' "$checkout/docs/cluster.md" >.cargo/config.toml
    PATH="$(dirname "$(command -v "${MPICC:-mpicc}")"):$PATH"
fi

# With no dependency but procmesh, the manual's struct must compile as it stands.
awk '/^## Elements/ { section = 1 } inside && /^```/ { exit } inside; section && /^```rust/ { inside = 1 }' \
    "$checkout/docs/communicators.md" >src/bin/element.rs
echo 'fn main() { println!("{}", Particle::zeroed().id); }' >>src/bin/element.rs
cp "$checkout/ci/life.rs" src/main.rs
readme_block rust >src/bin/readme.rs
readme_block text >readme.txt
# In 24 steps the glider has moved by 6 cells, and lies across the board's edge.
cat >life.txt <<END
......###.
..........
..........
..........
..........
..........
.......#..
........#.
population 5
END

check --path unpacked
check --git "$(file_url "$checkout")"

echo "== the compiler names the way out"
cp "$checkout/ci/mistakes.rs" src/bin/
cargo check -q --bin mistakes --message-format json >errors.json 2>/dev/null || true
grep -n '?; // ' src/bin/mistakes.rs | while IFS=: read -r number text; do
    advice="${text#*; // }"
    grep -F "mistakes.rs:$number:" errors.json | tr -d "\\\\" | grep -qF "$advice" ||
        { echo "The error for line $number of ci/mistakes.rs does not say: $advice" && exit 1; }
done
