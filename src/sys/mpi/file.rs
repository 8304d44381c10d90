//! Contiguous reads and writes through MPI-IO.

use super::{
    PROCMESH_MODE_RDONLY, PROCMESH_MODE_WRONLY, byte, bytes_in, empty_status, environment,
    error_text, int,
};
use mpi::ffi;
use std::{
    ffi::{CString, c_int},
    io,
    marker::PhantomData,
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// Open MPI adds suffixes to a path in a buffer of 256 bytes, and overruns it.
const LONGEST_OPEN_MPI_PATH: usize = 225;

/// A file that this rank opened for itself, so that a failure or a drop waits for nobody. File
/// errors are returned by default, not fatal.
pub struct MpiFile {
    handle: ffi::MPI_File,
    single_threaded: PhantomData<*const ()>,
}

fn outcome(code: c_int) -> io::Result<()> {
    (code == 0).ok_or_else(|| io::Error::other(error_text(code)))
}

impl MpiFile {
    /// `None` if MPI cannot be given this path, or refuses it. It can refuse a sound file: Open MPI
    /// needs a semaphore that is named after the base name, and another user may own that.
    pub fn open(path: &Path, to_write: bool) -> Option<Self> {
        let name = path.as_os_str().as_bytes();
        let is_too_long = environment::is_open_mpi() && name.len() > LONGEST_OPEN_MPI_PATH;
        // MPIs take the text before a colon for the kind of file system.
        if is_too_long || name.contains(&b':') {
            return None;
        }
        let name = CString::new(name).ok()?;
        let mode = if to_write { PROCMESH_MODE_WRONLY } else { PROCMESH_MODE_RDONLY };
        // SAFETY: the name ends in NUL, and the handle is kept only on success.
        unsafe {
            let (alone, mut handle) = (ffi::RSMPI_COMM_SELF, ffi::RSMPI_FILE_NULL);
            let code =
                ffi::MPI_File_open(alone, name.as_ptr(), mode, ffi::RSMPI_INFO_NULL, &mut handle);
            (code == 0).then(|| Self { handle, single_threaded: PhantomData })
        }
    }

    pub fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut status = empty_status();
        // SAFETY: the file is open, and `data` holds the bytes that are counted.
        outcome(unsafe {
            ffi::MPI_File_write_at(
                self.handle,
                offset as _,
                data.as_ptr().cast(),
                int(data.len()),
                byte(),
                &mut status,
            )
        })?;
        // A full disk can look like success.
        match bytes_in(&status) {
            written if written == data.len() => Ok(()),
            written => Err(io::Error::new(
                io::ErrorKind::WriteZero,
                format!("only {written} of {} bytes were written; is the disk full?", data.len()),
            )),
        }
    }

    pub fn read_at(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut status = empty_status();
        // SAFETY: the file is open, and `data` has room for the bytes that are counted.
        outcome(unsafe {
            ffi::MPI_File_read_at(
                self.handle,
                offset as _,
                data.as_mut_ptr().cast(),
                int(data.len()),
                byte(),
                &mut status,
            )
        })?;
        // So can a read past the end.
        if bytes_in(&status) == data.len() {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        // SAFETY: the file is open.
        outcome(unsafe { ffi::MPI_File_sync(self.handle) })
    }
}

impl Drop for MpiFile {
    fn drop(&mut self) {
        // SAFETY: the file is open, on this rank alone. A writer has learnt of errors from `sync`.
        unsafe { ffi::MPI_File_close(&mut self.handle) };
    }
}
