//! The start and end of MPI, communicators, and collectives that check agreement.

mod collectives;
mod flat;
mod handle;
mod integers;
mod lengths;
mod operators;
mod overflow;
mod payload;
mod point_to_point;
mod reductions;
mod run;
mod subsets;
mod tree;
mod uneven;

pub use handle::Comm;
pub use operators::{Max, Min, Product, Reduction, Sum};
pub use run::{run, run_with_threading};

pub(crate) use collectives::on_root;
pub(crate) use flat::{FlatMut, flat};
pub(crate) use integers::Exact;
pub(crate) use operators::Rules;
pub(crate) use overflow::Farthest;
pub(crate) use payload::Payload;
