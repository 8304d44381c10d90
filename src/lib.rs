//! Named process meshes, node-aware communicators and distributed [`ndarray`] arrays, as a thin,
//! safe layer over the installed MPI.
//!
//! ```
//! use procmesh::{DistArray, Layout, Nodes, ProcessMesh, Sum};
//!
//! fn main() -> std::process::ExitCode {
//!     procmesh::run(|world| {
//!         let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
//!         let tiles = Layout::new(&mesh, [100, 103], ["y", "x"])?.with_halo(1);
//!         let mut u = DistArray::from_fn(&tiles, |(i, j)| (i + j) as f64)?;
//!         u.exchange_halo()?;
//!
//!         let row_sum = mesh.comm_along("x")?.all_reduce(u.local().sum(), Sum)?;
//!         let node_sum = Nodes::new(world)?.local().all_reduce(u.local().sum(), Sum)?;
//!         if let Some(whole) = u.gather(0)? {
//!             println!("{mesh}\n{:?} {row_sum} {node_sum}", whole.dim());
//!         }
//!         Ok(())
//!     })
//! }
//! ```
//!
//! | Start at | For |
//! |---|---|
//! | [`run`], [`Comm`] | starting MPI, collectives and messages |
//! | [`ProcessMesh`] | a grid of processes, its submeshes and their communicators |
//! | [`Nodes`] | ranks grouped by host |
//! | [`Layout`], [`DistArray`] | arrays spread over a mesh: movement, halos and reductions |
//! | [`Checkpoints`], [`Dataset`] | restarts, and parts of `.npy` and HDF5 files |
//! | [`testing`] | tests on several ranks |
//!
//! Each call is either **local**, or **collective** over some ranks, which must all make it with the
//! same arguments and in the same order. If they do not, each gets an [`Error`] that shows how they
//! differ.
//!
//! The cargo feature `half` adds `f16` and `bf16`, and `hdf5` adds HDF5 and NetCDF-4 files.
//!
//! A **rank** numbers a process within one [`Comm`]. A **process id** is a rank of the communicator
//! that a mesh was built on; meshes, shifts and array roots speak those.

#![deny(unsafe_code)]

// Each layer imports only from those below it.
pub mod testing;

mod files;

mod array;

mod mesh;

mod nodes;

mod transfer;

mod comm;

mod runtime;

mod sys;

mod geometry;

mod elements;
mod encoding;
mod error;

pub use array::{
    DistArray, Edge, Layout, Patch, Patchable, Split, exchange_halos, exchange_halos_while,
};
pub use array::{Float, Number};
pub use comm::{Combine, Comm, Max, Min, Product, Reduction, Sum, run, run_with_threading};
pub use elements::{Element, Elements, ElementsMut};
pub use error::{Error, Report, Result};
#[cfg(feature = "hdf5")]
pub use files::write_hdf5;
pub use files::{Checkpoint, Checkpoints, Dataset, NpyElement, NpyInfo, Output};
pub use geometry::{
    Group, MeshDim, RankGrid, Shift, balanced_shape, default_names, shape_for_array,
};
pub use mesh::ProcessMesh;
pub use nodes::{Nodes, SharedTable};
pub use sys::mpi::{ForeignComm, Subarray, SubarrayBuffer, SubarrayTiles};
pub use {anyhow, bytemuck, mpi, ndarray, num_complex, serde};

#[cfg(feature = "half")]
pub use half;

/// The programs in the README and the manual run as documentation tests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal)*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }
    pages! {
        readme "../README.md"
        meshes "../docs/meshes.md"
        communicators "../docs/communicators.md"
        nodes "../docs/nodes.md"
        arrays "../docs/arrays.md"
        solvers "../docs/solvers.md"
        files "../docs/files.md"
        testing "../docs/testing.md"
    }
}
