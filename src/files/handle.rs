//! One rank's reads and writes of a file that it holds open.

use crate::sys::{
    file_system::{start_writing_back, with_range_lock},
    mpi::MpiFile,
};
use std::{
    cell::OnceCell,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

/// A shorter read is over before MPI would have opened the file.
const LEAST_MPI_READ_BYTES: usize = 1 << 20;

/// MPI-IO where it can open the very same file, and the system's own calls where it cannot.
pub struct Handle<'a> {
    file: &'a File,
    path: &'a Path,
    /// It is opened when it is first needed.
    mpi: OnceCell<Option<MpiFile>>,
}

impl<'a> Handle<'a> {
    /// `file` was opened from `path`. Local.
    pub fn new(file: &'a File, path: &'a Path) -> Self {
        Self { file, path, mpi: OnceCell::new() }
    }

    /// For one of many files that are synced together. Opening each in MPI would take longer than
    /// writing a small one.
    pub fn without_mpi(file: &'a File) -> Self {
        Self { file, path: Path::new(""), mpi: OnceCell::from(None) }
    }

    fn mpi(&self, to_write: bool) -> Option<&MpiFile> {
        self.mpi.get_or_init(|| open_same_file(self.file, self.path, to_write)).as_ref()
    }

    pub fn read_at(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match (data.len() >= LEAST_MPI_READ_BYTES).then(|| self.mpi(false)).flatten() {
            Some(file) => file.read_at(offset, data),
            None => self.file.read_exact_at(data, offset),
        }
    }

    pub fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let (file, len) = (self.file, data.len());
        match self.mpi(true) {
            Some(file) => file.write_at(offset, data)?,
            // Without a lock, NFS may write back whole pages, over the ends of other hosts' runs.
            None => with_range_lock(file, offset, len, || file.write_all_at(data, offset))?,
        }
        start_writing_back(file, offset, len);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.mpi(true).map_or_else(|| self.file.sync_all(), MpiFile::sync)
    }
}

/// MPI opens only by name, and the name may have passed to another file since we opened ours.
fn open_same_file(file: &File, path: &Path, to_write: bool) -> Option<MpiFile> {
    // A rename moves the status time, which shows a file that lost its name and got it back. But so
    // does another rank's write to a draft, whose name no one else uses.
    let status_time = |facts: &Metadata| (!to_write).then(|| (facts.ctime(), facts.ctime_nsec()));
    let identity = |facts: Metadata| (facts.dev(), facts.ino(), status_time(&facts));
    let ours = identity(file.metadata().ok()?);
    // On Lustre, Open MPI cannot open a symbolic link.
    let real_path = fs::canonicalize(path).ok()?;
    let is_ours = || fs::metadata(&real_path).is_ok_and(|named| identity(named) == ours);
    if !is_ours() {
        return None;
    }
    MpiFile::open(&real_path, to_write).filter(|_| is_ours())
}
