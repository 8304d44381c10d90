//! NumPy's `.npy` files, as one more layout of an array.

mod handle;
mod npy;
mod read;
mod runs;
mod source;
mod version;
mod write;

pub use header::{NpyElement, NpyInfo};
use npy::header;

use crate::error::Error;
use std::{io, path::Path};

fn io_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}
