//! The start and end of MPI, communicators, and collectives that check agreement.

mod argmax;
mod collectives;
mod combine;
mod flat;
mod handle;
mod integer_sum;
mod integers;
mod lengths;
mod objects;
mod operators;
mod overflow;
mod payload;
mod point_to_point;
mod reductions;
mod run;
mod subsets;
mod tree;
mod uneven;
mod uneven_into;

pub use combine::Combine;
pub use handle::Comm;
pub use operators::{Max, Min, Product, Reduction, Sum};
pub use run::{run, run_with_threading};

pub(crate) use argmax::Candidate;
pub(crate) use collectives::on_root;
pub(crate) use flat::{FlatMut, flat};
pub(crate) use integers::{Exact, farthest};
pub(crate) use operators::Rules;
pub(crate) use overflow::{agree_on_fit, narrowed};
pub(crate) use payload::Payload;
