//! Arrays spread over a mesh: [`Layout`] says where the blocks lie, and [`DistArray`] holds one.
//!
//! Each operation has a file, with its call on an array, its call on the caller's own views, and the
//! one type-erased form that both end in.

mod accumulate;
mod accumulator;
mod addresses;
mod aligned;
mod all_gather;
mod argmax;
mod boundary;
mod dist_array;
mod dot;
mod erased;
mod exact;
mod fold;
mod gather;
mod halo;
mod indexing;
mod layout;
mod leaving;
mod migrate;
mod movement;
mod number;
mod pairwise;
mod partial;
mod patch;
mod patchable;
mod redistribute;
mod reduce;
mod scatter;
mod slabs;
mod split;
mod transpose;

pub use boundary::Edge;
pub use dist_array::DistArray;
pub use halo::{exchange_halos, exchange_halos_while};
pub use layout::Layout;
pub use number::{Float, Number};
pub use patch::Patch;
pub use patchable::Patchable;
pub use split::Split;

pub(crate) use erased::{Block, ErasedLayout};
