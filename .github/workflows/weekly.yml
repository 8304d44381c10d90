# The checks that take too long for every push.
name: Weekly

on:
  schedule:
    - cron: "23 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }} (${{ matrix.mpi }})
    runs-on: ubuntu-latest
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        include:
          - { mpi: openmpi, command: ci/valgrind.sh }
          - { mpi: openmpi, command: ci/soak.sh }
          # This needs about 10 GB of memory, which only the runners of public repositories have.
          - { mpi: openmpi, command: ci/test.sh --large }
          - { mpi: intel, command: ci/test.sh }
          - { mpi: conda-mvapich, command: ci/test.sh }
          - { mpi: conda-openmpi, command: ci/test.sh }
          - { mpi: conda-mpich, command: ci/test.sh }
    container:
      image: rust:1-bookworm
      # MPIs copy between processes with the calls that debuggers use.
      options: --shm-size=12g --cap-add=SYS_PTRACE
    env:
      MPI: ${{ matrix.mpi }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: startsWith(matrix.mpi, 'conda-')
        with:
          init-shell: none
      - run: ${{ matrix.command }}

  cross:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: ci/cross.sh
