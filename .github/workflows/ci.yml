name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        mpi: [openmpi, mpich]
    container:
      image: rust:1-bookworm
      # The tests on several hosts and under Slurm make namespaces.
      options: --privileged --shm-size=1g
    env:
      MPI: ${{ matrix.mpi }}
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - run: ci/lint.sh
      - run: ci/test.sh
      - run: ci/hosts.sh
      - run: ci/slurm.sh
      - run: ci/package.sh
        if: matrix.mpi == 'openmpi'
