//! Compiles the few MPI macros that `mpi-sys` lacks, and notes where that MPI is installed.

use std::{env, path::PathBuf, process};

fn main() {
    // No rerun on a changed `MPICC`: `mpi-sys` ignores it too, and the two must keep one MPI.
    println!("cargo::rerun-if-changed=src/sys/mpi/macros.c");

    let Ok(mpi) = build_probe_mpi::probe() else {
        eprintln!(
            "procmesh found no MPI library. Install one, and libclang:\n  \
             Debian, Ubuntu: apt-get install libopenmpi-dev openmpi-bin libclang-dev\n  \
             Fedora: dnf install openmpi-devel clang-devel, then module load mpi\n  \
             macOS: brew install open-mpi\n\
             On a cluster, load its MPI module or set MPICC to its mpicc."
        );
        process::exit(1);
    };

    let mut build = cc::Build::new();
    if let Some(mpicc) = &mpi.mpicc {
        build.compiler(mpicc);
    }
    build.includes(&mpi.include_paths).file("src/sys/mpi/macros.c").compile("procmesh_macros");

    // Spack's, conda's and Intel's MPIs lie outside the loader's path, and rely on the rpath that
    // `mpicc` adds when it links. Cargo applies this only to our own tests, examples and benchmarks.
    for folder in &mpi.lib_paths {
        for argument in ["-Xlinker", "-rpath", "-Xlinker", &folder.to_string_lossy()] {
            println!("cargo::rustc-link-arg={argument}");
        }
    }

    let folder = mpi.mpicc.and_then(|mpicc| folder_of(&mpicc)).unwrap_or_default();
    println!("cargo::rustc-env=PROCMESH_MPI_BIN={}", folder.display());
}

fn folder_of(program: &str) -> Option<PathBuf> {
    // Joining an absolute path replaces the folder, so this finds those too.
    let path = env::var_os("PATH")?;
    let found =
        env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())?;
    found.parent().map(PathBuf::from)
}
