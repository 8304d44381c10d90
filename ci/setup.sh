# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and chooses the MPI.
#
# MPI=openmpi, mpich, intel, conda-openmpi, conda-mpich or conda-mvapich picks one. Without it, the
# machine's own is used.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

has() { command -v "$1" >/dev/null; }

# Installs Debian packages, or says how to.
install_packages() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo -n)
    if has apt-get && "${as_root[@]}" true 2>/dev/null; then
        echo "Installing what is missing: $*" >&2
        "${as_root[@]}" apt-get update -qq >&2 &&
            "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
                apt-get install -y -qq --no-install-recommends "$@" >/dev/null && return
    fi
    cat >&2 <<END
Some packages are missing and cannot be installed from here. On Debian or Ubuntu, run:
  sudo apt-get install $*
Elsewhere, install their equivalents, or load your cluster's modules.
END
    exit 1
}

# need PROGRAM PACKAGE...
need() { has "$1" || install_packages "${@:2}"; }

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] && return
    # On macOS it comes with the compiler.
    [ "$(uname)" = Darwin ] && return
    local folder folders
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
    for folder in "${folders[@]}" "$(llvm-config --libdir 2>/dev/null)" /usr/lib/llvm-*/lib /usr/lib* /usr/lib/*-linux-gnu /usr/local/lib; do
        compgen -G "$folder/libclang.so*" >/dev/null || compgen -G "$folder/libclang-[0-9]*.so*" >/dev/null && return
    done
    return 1
}

# Where the scripts keep what they install without root.
CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/procmesh"

# The serial HDF5, also where a parallel one is the default: that would bring an MPI of its own.
need_hdf5() {
    [ -z "${HDF5_DIR:-}" ] || return 0
    # The system's HDF5 does not load beside conda's libcurl and OpenSSL.
    if [[ $MPI == conda-* ]]; then
        export HDF5_DIR="$CACHE/$MPI"
        [ -e "$HDF5_DIR/include/hdf5.h" ] ||
            micromamba install -q -y -p "$HDF5_DIR" -c conda-forge 'hdf5=1.14.*=nompi*' >&2
        return
    fi
    # One script may call another, and Cargo would rebuild everything for a longer search path.
    [[ "${PKG_CONFIG_PATH:-}" != "$CACHE/pkgconfig"* ]] || return 0
    need pkg-config pkg-config
    pkg-config --exists hdf5-serial || { ! has apt-get && pkg-config --exists hdf5; } || install_packages libhdf5-dev
    if pkg-config --exists hdf5-serial; then
        mkdir -p "$CACHE/pkgconfig"
        ln -sf "$(pkg-config --variable pcfiledir hdf5-serial)/hdf5-serial.pc" "$CACHE/pkgconfig/hdf5.pc"
        export PKG_CONFIG_PATH="$CACHE/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
    fi
}

# The programs that judge our files in the tests.
need_judges() {
    local python has_modules=no
    for python in python3 /usr/bin/python3; do
        "$python" -c 'import numpy, h5py, netCDF4' 2>/dev/null && has_modules=yes
    done
    [ $has_modules = yes ] || install_packages python3-numpy python3-h5py python3-netcdf4

    # Debian's VTK has no XDMF reader. VTK's own package needs its dependencies only to draw.
    export VTK_PYTHON="${VTK_PYTHON:-$CACHE/vtk/bin/python}"
    if ! "$VTK_PYTHON" -c 'import vtkmodules.vtkIOXdmf2' 2>/dev/null; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        echo "Installing VTK from PyPI in $CACHE/vtk" >&2
        python3 -m venv "$CACHE/vtk"
        "$CACHE/vtk/bin/pip" install -q --no-deps 'vtk==9.*' >&2
    fi
}

# need_conda FOLDER FILE PACKAGE...: installs from conda-forge, unless the folder has that file.
need_conda() {
    [ -e "$1/$2" ] && return
    has micromamba || { echo "Installing ${*:3} needs micromamba on the PATH." >&2 && exit 1; }
    echo "Installing ${*:3} from conda-forge in $1" >&2
    micromamba create -q -y -p "$1" -c conda-forge "${@:3}" >&2
}

use_conda() {
    need_conda "$CACHE/$MPI" bin/mpicc "$1"
    export MPICC="$CACHE/$MPI/bin/mpicc" OMPI_CC=gcc MPICH_CC=gcc
}

use_intel() {
    local prefix="$CACHE/intel"
    if [ ! -x "$prefix/bin/mpicc" ] || [ ! -x "$prefix/bin/mpiexec" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        echo "Installing Intel MPI from PyPI in $prefix" >&2
        python3 -m venv "$prefix"
        "$prefix/bin/pip" install -q 'impi-rt==2021.*' 'impi-devel==2021.*' >&2
    fi
    export MPICC="$prefix/bin/mpicc" I_MPI_ROOT="$prefix" I_MPI_FABRICS="${I_MPI_FABRICS:-shm}"
    # It opens its own libfabric by name, and would otherwise get the system's.
    export LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" FI_PROVIDER_PATH="$prefix/lib"
}

missing=()
has cc || missing+=(gcc libc6-dev)
has_libclang || missing+=(libclang-dev)
case "${MPI:=}" in
"")
    has "${MPICC:-mpicc}" || [ -n "${MPICC:-}${MPI_PKG_CONFIG:-}${CRAY_MPICH_DIR:-}" ] ||
        missing+=(libopenmpi-dev openmpi-bin)
    ;;
openmpi)
    export MPICC=mpicc.openmpi
    [ -e /usr/bin/mpiexec.openmpi ] && compgen -G '/usr/lib/*/openmpi/include/mpi.h' >/dev/null ||
        missing+=(libopenmpi-dev openmpi-bin)
    ;;
mpich)
    export MPICC=mpicc.mpich
    [ -e /usr/bin/mpiexec.mpich ] && compgen -G '/usr/include/*/mpich/mpi.h' >/dev/null ||
        missing+=(libmpich-dev mpich)
    ;;
intel) use_intel ;;
conda-openmpi)
    use_conda 'openmpi=5'
    # Without a fast network, this component prints an error on every rank, and then steps aside.
    export OMPI_MCA_osc=^ucx
    ;;
conda-mpich) use_conda 'mpich=5' ;;
conda-mvapich) use_conda 'mvapich=4' ;;
*)
    echo "MPI=$MPI is unknown; use openmpi, mpich, intel, conda-openmpi, conda-mpich or conda-mvapich." >&2
    exit 2
    ;;
esac
[ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"

# mpi-sys does not notice a change of MPI, so each gets a target folder of its own.
TARGET="${PROCMESH_TARGET:-${CARGO_TARGET_DIR:-$PWD/target}}"
export PROCMESH_TARGET="$TARGET" CARGO_TARGET_DIR="$TARGET${MPI:+/$MPI}"

# The launcher beside mpicc, with the same suffix.
MPIEXEC="$(command -v "${MPICC:-mpicc}" || true)"
MPIEXEC="${MPIEXEC%mpicc*}mpiexec${MPIEXEC##*mpicc}"
has "$MPIEXEC" || MPIEXEC=mpiexec
MPIEXEC="${PROCMESH_LAUNCHER:-$MPIEXEC}"
is_open_mpi() { [[ "$("$MPIEXEC" --version 2>&1)" =~ Open\ ?(MPI|RTE) ]]; }

# Open MPI 4 and 5 need leave to run as root, and with more ranks than cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Keeps a job's traffic in shared memory and on loopback, and spares MPI its search for networks.
stay_on_this_machine() {
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
    export HYDRA_IFACE=lo I_MPI_HYDRA_IFACE=lo UCX_TLS=self,sm,tcp UCX_NET_DEVICES=lo
    export FI_PROVIDER=tcp FI_TCP_IFACE=lo
}

# launch RANKS PROGRAM [ARGS]: both MPIs end the job after MPIEXEC_TIMEOUT seconds.
launch() { MPIEXEC_TIMEOUT="${MPIEXEC_TIMEOUT:-1800}" "$MPIEXEC" -n "$@"; }

# built test|bench ARGS: builds one target, and prints the path of its program.
built() { cargo "$@" --no-run --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | tail -n 1; }
