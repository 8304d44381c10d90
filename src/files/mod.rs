//! Arrays in files, as one more layout.
//!
//! [`read`] and [`write`](mod@write) move cells between blocks and any file that holds them in a row.
//! [`npy`] and `hdf5` say where that row is, and [`checkpoints`] keeps folders of `.npy` files.

mod checkpoints;
mod dataset;
mod draft;
mod element;
mod handle;
#[cfg(feature = "hdf5")]
mod hdf5;
mod npy;
mod output;
mod read;
mod region_reader;
mod runs;
mod segments;
mod source;
mod stored;
mod version;
mod write;

pub use checkpoints::{Checkpoint, Checkpoints};
pub use dataset::Dataset;
pub use element::NpyElement;
#[cfg(feature = "hdf5")]
pub use hdf5::write_hdf5;
pub use npy::NpyInfo;
pub use output::Output;

use crate::{
    comm::Comm,
    error::{Error, Result},
    runtime::Call,
};
use std::{
    ffi::OsString,
    io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

fn io_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}

/// Has rank 0 do `work`, which gives `None` on the others. Collective.
fn on_first<T>(comm: &Comm, call: &Call, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    comm.agree(call, (comm.rank() == 0).then(work).transpose())
}

/// Gives every rank the path that rank 0 has. Collective.
fn broadcast_path(comm: &Comm, path: Option<&Path>) -> Result<PathBuf> {
    let bytes = comm.broadcast_vec(path.map(|path| path.as_os_str().as_bytes().to_vec()), 0)?;
    Ok(OsString::from_vec(bytes).into())
}
