//! Allocation, type-erased views of arrays, and the kernels that copy between them.

pub(in crate::sys) mod allocation;
mod copy;
mod kernel;
mod view;

pub use allocation::{online_cores, zeroed_vec};
pub use copy::{End, StridedCopy};
pub use view::{Cells, Memory, RawView, Strides};
