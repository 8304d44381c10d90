//! Rank grids, block splits and transfer plans: plain values, with no MPI.

mod algebra;
mod collectives;
mod digest;
mod distribution;
mod doubling;
mod draw;
mod grid;
mod group;
mod owners;
mod plan;
mod region;
mod shapes;
#[cfg(test)]
mod tests;
mod tiling;

pub use grid::{MeshDim, RankGrid, Shift, default_names};
pub use group::Group;
pub use shapes::{balanced_shape, shape_for_array};

pub(crate) use digest::digest;
pub(crate) use distribution::{Cuts, Distribution, even_range};
pub(crate) use doubling::doubling_plans;
pub(crate) use draw::draw_table;
pub(crate) use owners::Owners;
pub(crate) use plan::{Halo, Piece, Plan, Repeat, Replica, Route};
pub(crate) use region::{
    Dims, Offsets, Region, Slabs, list, padded, ravel, row_major_strides, shape_of, unravel, volume,
};
