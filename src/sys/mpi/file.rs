//! Contiguous reads and writes through MPI-IO.

use super::{
    PROCMESH_MODE_RDONLY, PROCMESH_MODE_WRONLY, byte, bytes_in, empty_status, error_text, int,
};
use mpi::ffi;
use std::{
    ffi::{CString, c_int},
    fs::File,
    io,
    marker::PhantomData,
    os::fd::AsRawFd,
};

/// A file that this rank opened for itself, so that a failure or a drop waits for nobody. File
/// errors are returned by default, not fatal.
pub struct MpiFile<'a> {
    handle: ffi::MPI_File,
    opened: PhantomData<&'a File>,
}

fn outcome(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::other(error_text(code))) }
}

impl<'a> MpiFile<'a> {
    /// MPI gets the descriptor's name, not the user's path: MPIs read meaning into colons, and
    /// build other names from a path in buffers of fixed size.
    pub fn reopen(file: &'a File, to_write: bool) -> io::Result<Self> {
        let name = CString::new(format!("/dev/fd/{}", file.as_raw_fd()))?;
        let mode = if to_write { PROCMESH_MODE_WRONLY } else { PROCMESH_MODE_RDONLY };
        // SAFETY: the name ends in NUL, and the handle is kept only on success.
        unsafe {
            let mut handle = ffi::RSMPI_FILE_NULL;
            outcome(ffi::MPI_File_open(
                ffi::RSMPI_COMM_SELF,
                name.as_ptr(),
                mode,
                ffi::RSMPI_INFO_NULL,
                &mut handle,
            ))?;
            Ok(Self { handle, opened: PhantomData })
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

impl Drop for MpiFile<'_> {
    fn drop(&mut self) {
        // SAFETY: the file is open, on this rank alone. A writer has learnt of errors from `sync`.
        unsafe { ffi::MPI_File_close(&mut self.handle) };
    }
}
