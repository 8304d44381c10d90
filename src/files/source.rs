//! A file to be read: the first rank holds it open, and tells the others what it found.

use super::{NpyInfo, header::read_header, io_error, version::Version};
use crate::{
    comm::Comm,
    error::{Error, Result},
    runtime::call,
};
use bytemuck::{Pod, Zeroable};
use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

/// How often a read starts before it gives up on a file that keeps changing.
pub const ATTEMPTS: usize = 8;

impl NpyInfo {
    /// Reads a file's header on rank 0, which tells the others. Collective over `comm`.
    pub fn read(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        let (path, label) = (path.as_ref(), comm.label());
        comm.agree(&call!("NpyInfo::read", label, path), Ok(()))?;
        Ok(Source::open(comm, path)?.info)
    }
}

/// One version of a file whose header is sound and whose data is all there.
pub struct Source {
    /// On rank 0 only. It keeps this version readable, whatever becomes of the name.
    pub file: Option<File>,
    pub info: NpyInfo,
    version: Version,
}

/// What rank 0 found. The header's bytes follow it, so that each rank comes to the same error.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Finding {
    version: Version,
    /// The system's error number, or 0.
    error: i32,
    is_regular_file: u32,
}

impl Source {
    /// Collective, once the ranks have agreed on the path: only then are their own writes over.
    pub fn open(comm: &Comm, path: &Path) -> Result<Self> {
        let (file, message) = (comm.rank() == 0).then(|| inspect(path)).unzip();
        let message = comm.broadcast_vec(message, 0)?;
        let (finding, header) = message.split_at(size_of::<Finding>());
        let Finding { version, error, is_regular_file } = bytemuck::pod_read_unaligned(finding);
        if error != 0 {
            return Err(io_error("open", path)(io::Error::from_raw_os_error(error)));
        } else if is_regular_file == 0 {
            let reason = "it is not a regular file".into();
            return Err(Error::NotNpy { path: path.into(), reason });
        }
        let info = NpyInfo::parse(path, header, version.len)?;
        Ok(Self { file: file.flatten(), info, version })
    }

    /// Opens the file on another rank, if the path leads to this version there. Local.
    pub fn open_again(&self, path: &Path) -> Option<File> {
        let file = open_regular(path).ok()??;
        (Version::of(&file).ok()? == self.version).then_some(file)
    }

    /// Whether the file was written to since it was opened, or is lost. Collective.
    pub fn has_changed(&self, comm: &Comm, path: &Path) -> Result<bool> {
        let has_changed = self.file.as_ref().is_some_and(|file| {
            // NFS answers from its cache of attributes, unless the file has just been opened.
            let _ = open_regular(path);
            Version::of(file).ok() != Some(self.version)
        });
        Ok(comm.broadcast_value(u8::from(has_changed), 0)? == 1)
    }
}

/// The file if it opens, and the message for the other ranks.
fn inspect(path: &Path) -> (Option<File>, Vec<u8>) {
    // NFS loses an open file when another host replaces it.
    let is_lost = |error: &io::Error| error.kind() == ErrorKind::StaleNetworkFileHandle;
    let mut opened = open_with_header(path);
    for _ in 1..ATTEMPTS {
        if opened.as_ref().is_err_and(is_lost) {
            opened = open_with_header(path);
        }
    }
    let (file, finding, header) = match opened {
        Ok(Some((file, version, header))) => {
            (Some(file), Finding { version, error: 0, is_regular_file: 1 }, header)
        }
        Ok(None) => (None, Finding::default(), Vec::new()),
        Err(error) => {
            // Only a path with a NUL in it is refused without a number.
            let error = error.raw_os_error().unwrap_or(libc::EINVAL);
            (None, Finding { error, ..Finding::default() }, Vec::new())
        }
    };
    (file, [bytemuck::bytes_of(&finding), &header].concat())
}

fn open_with_header(path: &Path) -> io::Result<Option<(File, Version, Vec<u8>)>> {
    let Some(file) = open_regular(path)? else { return Ok(None) };
    let version = Version::of(&file)?;
    version.wait_until_writes_show();
    let header = read_header(&file)?;
    Ok(Some((file, version, header)))
}

/// `None` for anything but a regular file: opening a pipe would wait for a writer.
fn open_regular(path: &Path) -> io::Result<Option<File>> {
    fs::metadata(path)?.is_file().then(|| File::open(path)).transpose()
}
