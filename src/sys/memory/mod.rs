//! Allocation, type-erased views of arrays, and the kernels that copy between them.

pub(in crate::sys) mod allocation;
mod buffer;
mod cgroup;
mod combine;
mod copy;
mod handover;
pub(super) mod kernel;
pub(super) mod room;
#[cfg(target_arch = "x86_64")]
mod transpose;
mod view;

pub use allocation::{Unfilled, online_cores, zeroed_vec};
pub use buffer::{Buffer, Pool};
pub use combine::{Combiner, elementwise};
pub use copy::{End, Patterns, StridedCopy};
pub use handover::{Handover, Packing};
pub use kernel::{prefetch, prefetch_for_write, vectorized};
pub use view::{Cells, Memory, RawView, Strides};
