//! NumPy's `.npy` format.

pub mod header;
