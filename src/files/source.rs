//! A file to be read: the first rank holds it open, and tells the others what it found.

use super::{
    dataset::{Dataset, Format},
    io_error,
    npy::{NpyInfo, read_header},
    stored::{Place, Stored},
    version::Version,
};
use crate::{
    comm::Comm,
    error::{Error, Result},
    runtime::call,
};
use bytemuck::{Pod, Zeroable};
use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    ops::Range,
    path::Path,
};

/// How often a read starts before it gives up on a file that keeps changing.
pub const ATTEMPTS: usize = 8;

impl NpyInfo {
    /// Reads a file's header on rank 0, which tells the others. Collective over `comm`.
    pub fn read(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        let (path, label) = (path.as_ref(), comm.label());
        let _span = comm.span("NpyInfo::read", 0);
        comm.agree(&call!("NpyInfo::read", label, path), Ok(()))?;
        let (_, version, header) = open_on_first(comm, &Dataset::npy(path))?;
        Self::parse(path, &header, version.len)
    }
}

impl Dataset {
    /// The shape of what is asked for, to make a layout with. Collective over `comm`.
    pub fn shape(&self, comm: &Comm) -> Result<Vec<usize>> {
        let (label, dataset) = (comm.label(), self);
        let _span = comm.span("Dataset::shape", 0);
        comm.agree(&call!("Dataset::shape", label, dataset), Ok(()))?;
        Ok(self.select(&Source::open(comm, self)?.stored.shape, 0)?.shape())
    }
}

/// Has a format's library read a region into row-major bytes, in this machine's byte order.
pub type Library = Box<dyn Fn(&[Range<usize>], &mut [u8]) -> io::Result<()>>;

/// One rank's hold on a version of a file. It keeps that readable, whatever becomes of the name.
pub struct Opened {
    pub file: File,
    /// For an array that is [`Place::ThroughLibrary`].
    pub library: Option<Library>,
}

/// One version of a file whose header is sound and whose data is all there.
pub struct Source {
    /// On rank 0 only.
    pub opened: Option<Opened>,
    pub stored: Stored,
    version: Version,
}

impl Source {
    /// Collective, once the ranks have agreed on the dataset: only then are their own writes over.
    pub fn open(comm: &Comm, dataset: &Dataset) -> Result<Self> {
        let (opened, version, header) = open_on_first(comm, dataset)?;
        let mut stored = match &dataset.format {
            Format::Npy => NpyInfo::parse(&dataset.path, &header, version.len)?.into_stored(),
            #[cfg(feature = "hdf5")]
            Format::Hdf5(_) => super::hdf5::parse_description(&dataset.path, &header)?,
        };
        stored.packing.take_if(|_| !dataset.unpacks);
        Ok(Self { opened, stored, version })
    }

    /// Opens the file on another rank, if the path leads to this version there. Local.
    pub fn open_again(&self, dataset: &Dataset) -> Option<Opened> {
        let file = open_regular(&dataset.path).ok()??;
        let library = match self.stored.place {
            _ if Version::of(&file).ok()? != self.version => return None,
            Place::At(_) => None,
            Place::ThroughLibrary(_) => Some(read_start(&file, dataset, self.version).ok()?.1?),
        };
        Some(Opened { file, library })
    }

    /// Whether the file was written to since it was opened, or is lost. Collective.
    pub fn has_changed(&self, comm: &Comm, path: &Path) -> Result<bool> {
        let has_changed = self.opened.as_ref().is_some_and(|opened| {
            // NFS answers from its cache of attributes, unless the file has just been opened.
            let _ = open_regular(path);
            Version::of(&opened.file).ok() != Some(self.version)
        });
        comm.any(has_changed)
    }
}

/// What rank 0 found. The header's bytes follow it, so that each rank comes to the same error.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Finding {
    version: Version,
    /// The system's error number, or 0.
    error: i32,
    is_regular_file: u16,
    /// Whether the checkpoint that the file belongs to is still the one that was opened.
    is_current: u16,
}

/// Gives rank 0 the file, and all ranks its version and its header. Collective.
fn open_on_first(comm: &Comm, dataset: &Dataset) -> Result<(Option<Opened>, Version, Vec<u8>)> {
    let (opened, message) = (comm.rank() == 0).then(|| inspect(dataset)).unzip();
    let mut message = comm.broadcast_vec(message, 0)?;
    let header = message.split_off(size_of::<Finding>());
    let Finding { version, error, is_regular_file, is_current } =
        bytemuck::pod_read_unaligned(&message);
    let path = &dataset.path;
    if is_current == 0 {
        let reason = "it was saved again or deleted after it was opened; open it again".into();
        Err(Error::BadCheckpoint { path: path.with_file_name(""), reason })
    } else if error != 0 {
        Err(io_error("open", path)(io::Error::from_raw_os_error(error)))
    } else if is_regular_file == 0 {
        let (path, reason) = (path.clone(), "it is not a regular file; name one that is".into());
        Err(match dataset.format {
            Format::Npy => Error::NotNpy { path, reason },
            #[cfg(feature = "hdf5")]
            Format::Hdf5(_) => Error::Hdf5 { action: "read", path, reason },
        })
    } else {
        Ok((opened.flatten(), version, header))
    }
}

/// The file if it opens, and the message for the other ranks.
fn inspect(dataset: &Dataset) -> (Option<Opened>, Vec<u8>) {
    // NFS loses an open file when another host replaces it.
    let is_lost = |error: &io::Error| error.kind() == ErrorKind::StaleNetworkFileHandle;
    let mut opened = open_with_header(dataset);
    for _ in 1..ATTEMPTS {
        if opened.as_ref().is_err_and(is_lost) {
            opened = open_with_header(dataset);
        }
    }
    let is_current = dataset.manifest.iter().all(|(path, known)| Version::at(path) == Some(*known));
    let nothing = Finding { is_current: is_current.into(), ..Finding::default() };
    let (opened, finding, header) = match opened {
        Ok(Some((opened, version, header))) => {
            (Some(opened), Finding { version, is_regular_file: 1, ..nothing }, header)
        }
        Ok(None) => (None, nothing, Vec::new()),
        // Only a path with a NUL in it is refused without a number.
        Err(error) => (
            None,
            Finding { error: error.raw_os_error().unwrap_or(libc::EINVAL), ..nothing },
            Vec::new(),
        ),
    };
    (opened, [bytemuck::bytes_of(&finding), &header].concat())
}

fn open_with_header(dataset: &Dataset) -> io::Result<Option<(Opened, Version, Vec<u8>)>> {
    let Some(file) = open_regular(&dataset.path)? else { return Ok(None) };
    let version = Version::of(&file)?;
    version.wait_until_writes_show();
    let (header, library) = read_start(&file, dataset, version)?;
    Ok(Some((Opened { file, library }, version, header)))
}

/// What the file says about the array, and its format's library if the cells need that.
#[cfg_attr(not(feature = "hdf5"), allow(unused_variables))]
fn read_start(
    file: &File,
    dataset: &Dataset,
    version: Version,
) -> io::Result<(Vec<u8>, Option<Library>)> {
    match &dataset.format {
        Format::Npy => Ok((read_header(file)?, None)),
        #[cfg(feature = "hdf5")]
        Format::Hdf5(name) => {
            let found = super::hdf5::describe(file, &dataset.path, name);
            // The library opens only by name, which may have passed to another file.
            let is_same = Version::at(&dataset.path) == Some(version);
            if is_same { Ok(found) } else { Err(io::Error::from_raw_os_error(libc::ESTALE)) }
        }
    }
}

/// `None` for anything but a regular file: opening a pipe would wait for a writer.
fn open_regular(path: &Path) -> io::Result<Option<File>> {
    fs::metadata(path)?.is_file().then(|| File::open(path)).transpose()
}
