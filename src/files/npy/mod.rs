//! NumPy's `.npy` format.

mod descr;
mod header;
mod literal;
mod write;

pub use descr::{descr_of, parse_descr};
pub use header::{NpyInfo, header_for, read_header};
