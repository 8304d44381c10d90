//! Messages in flight to and from borrowed memory.

use super::{
    Communicator, byte, bytes_in, check, empty_status, environment, int, procmesh_source,
    procmesh_tag,
};
use mpi::ffi;
use smallvec::SmallVec;
use std::{ffi::c_int, marker::PhantomData};

/// A message in flight. Its memory must outlive it, so dropping it unfinished ends the job.
pub(super) struct Request(Option<ffi::MPI_Request>);

/// How to start a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Send,
    /// A send that completes only once it is received.
    SynchronousSend,
    Receive,
}

impl Request {
    /// # Safety
    ///
    /// The `count` items of `datatype` at `data` stay valid, and unused by others, until
    /// [`is_done`](Self::is_done) says so. The value must not be forgotten.
    pub unsafe fn start(
        how: Start,
        data: *mut u8,
        count: usize,
        datatype: ffi::MPI_Datatype,
        comm: &Communicator,
        rank: usize,
        tag: c_int,
    ) -> Self {
        let (data, count, rank, comm) = (data.cast(), int(count), int(rank), comm.raw());
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let mut raw = ffi::RSMPI_REQUEST_NULL;
            check(match how {
                Start::Send => ffi::MPI_Isend(data, count, datatype, rank, tag, comm, &mut raw),
                Start::SynchronousSend => {
                    ffi::MPI_Issend(data, count, datatype, rank, tag, comm, &mut raw)
                }
                Start::Receive => ffi::MPI_Irecv(data, count, datatype, rank, tag, comm, &mut raw),
            });
            Self(Some(raw))
        }
    }

    pub fn barrier(comm: &Communicator) -> Self {
        // SAFETY: a barrier has no buffer.
        unsafe {
            let mut raw = ffi::RSMPI_REQUEST_NULL;
            check(ffi::MPI_Ibarrier(comm.raw(), &mut raw));
            Self(Some(raw))
        }
    }

    pub fn is_done(&mut self) -> bool {
        if let Some(raw) = &mut self.0 {
            let mut done = 0;
            // SAFETY: the request is active.
            check(unsafe { ffi::MPI_Test(raw, &mut done, ffi::RSMPI_STATUS_IGNORE) });
            self.0.take_if(|_| done != 0);
        }
        self.0.is_none()
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.0.is_some() {
            environment::abort("panicked while messages were in flight");
        }
    }
}

/// A message that has arrived and is not yet received.
pub struct Envelope {
    pub rank: usize,
    pub tag: c_int,
    pub bytes: usize,
}

impl Communicator {
    /// Looks for a message, with `None` for any rank or tag. This also lets MPI progress.
    pub fn probe(&self, rank: Option<usize>, tag: Option<c_int>) -> Option<Envelope> {
        let (mut found, mut status) = (0, empty_status());
        // SAFETY: both outputs are valid.
        check(unsafe {
            let (rank, tag) =
                (rank.map_or(ffi::RSMPI_ANY_SOURCE, int), tag.unwrap_or(ffi::RSMPI_ANY_TAG));
            ffi::MPI_Iprobe(rank, tag, self.raw(), &mut found, &mut status)
        });
        (found != 0).then(|| Envelope {
            rank: procmesh_source(&status) as usize,
            tag: procmesh_tag(&status),
            bytes: bytes_in(&status),
        })
    }

    /// Receives a message that [`probe`](Self::probe) found.
    pub fn receive(&self, envelope: &Envelope, into: &mut [u8]) {
        let (mut spare, len) = (0u8, int(into.len()));
        let data = if into.is_empty() { &raw mut spare } else { into.as_mut_ptr() };
        // SAFETY: `data` has room for `len` bytes, and MPI refuses a longer message.
        check(unsafe {
            ffi::MPI_Recv(
                data.cast(),
                len,
                byte(),
                int(envelope.rank),
                envelope.tag,
                self.raw(),
                ffi::RSMPI_STATUS_IGNORE,
            )
        });
    }
}

/// Messages to and from slices that stay borrowed. Long slices go as several messages, and empty
/// ones as none. The value must not be forgotten.
pub struct Requests<'a> {
    comm: &'a Communicator,
    pending: SmallVec<[Request; 2]>,
    borrows: PhantomData<&'a mut &'a [u8]>,
}

impl<'a> Requests<'a> {
    pub fn new(comm: &'a Communicator) -> Self {
        Self { comm, pending: SmallVec::new(), borrows: PhantomData }
    }

    pub fn send(&mut self, data: &'a [u8], rank: usize, tag: c_int) {
        for chunk in data.chunks(self.comm.chunk) {
            // SAFETY: the chunk is borrowed for as long as the request lives, and is only read.
            self.pending.push(unsafe {
                Request::start(
                    Start::Send,
                    chunk.as_ptr().cast_mut(),
                    chunk.len(),
                    byte(),
                    self.comm,
                    rank,
                    tag,
                )
            });
        }
    }

    pub fn receive(&mut self, data: &'a mut [u8], rank: usize, tag: c_int) {
        for chunk in data.chunks_mut(self.comm.chunk) {
            // SAFETY: the chunk is borrowed for as long as the request lives.
            self.pending.push(unsafe {
                Request::start(
                    Start::Receive,
                    chunk.as_mut_ptr(),
                    chunk.len(),
                    byte(),
                    self.comm,
                    rank,
                    tag,
                )
            });
        }
    }

    pub fn are_done(&mut self) -> bool {
        while self.pending.last_mut().is_some_and(Request::is_done) {
            self.pending.pop();
        }
        self.pending.is_empty()
    }
}
