//! Nonblocking messages, and the one kind of queue that holds them.

use super::{
    Communicator, PROCMESH_IN_PLACE, byte, bytes_in, check, collectives::chunks, empty_status,
    environment, int, procmesh_source, procmesh_tag, reduction::Operation,
};
use crate::sys::memory::{Buffer, Pool, Unfilled};
use bytemuck::Pod;
use mpi::ffi;
use std::{cell::RefCell, collections::VecDeque, ffi::c_int, marker::PhantomData, mem};

/// The other end of a message.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub comm: &'a Communicator,
    pub rank: usize,
    pub tag: c_int,
}

/// How to start a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Send,
    /// A send that completes only once it is received.
    SynchronousSend,
    Receive,
}

/// A message in flight. Its memory must outlive it, so dropping it unfinished ends the job.
pub struct Request {
    raw: Option<ffi::MPI_Request>,
    buffer: Option<Buffer>,
}

impl Request {
    /// # Safety
    ///
    /// Until [`is_done`](Self::is_done) says so, the `count` items of `datatype` at `data`:
    /// - stay allocated, even if the request is forgotten;
    /// - are behind no reference that is used, except shared ones for a send.
    #[inline]
    pub(super) unsafe fn start(
        mode: Mode,
        data: *mut u8,
        count: usize,
        datatype: ffi::MPI_Datatype,
        Address { comm, rank, tag }: Address,
    ) -> Self {
        let (data, count, rank, comm) = (data.cast(), int(count), int(rank), comm.raw());
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let mut raw = ffi::RSMPI_REQUEST_NULL;
            check(match mode {
                Mode::Send => ffi::MPI_Isend(data, count, datatype, rank, tag, comm, &mut raw),
                Mode::SynchronousSend => {
                    ffi::MPI_Issend(data, count, datatype, rank, tag, comm, &mut raw)
                }
                Mode::Receive => ffi::MPI_Irecv(data, count, datatype, rank, tag, comm, &mut raw),
            });
            Self { raw: Some(raw), buffer: None }
        }
    }

    /// Sends `buffer`, or receives at most its length.
    #[inline]
    pub fn with_buffer(mode: Mode, mut buffer: Buffer, address: Address) -> Self {
        // SAFETY: the request owns the buffer, whose heap memory stays put, and gives it up only
        // once MPI is done.
        let mut request =
            unsafe { Self::start(mode, buffer.as_mut_ptr(), buffer.len(), byte(), address) };
        request.buffer = Some(buffer);
        request
    }

    /// Sends a copy of a short message.
    pub fn with_copy(mode: Mode, data: &[u8], to: Address) -> Self {
        Self::with_buffer(mode, Buffer::holding(Pool::Sends, data, data.len()), to)
    }

    /// Receives the next message from `rank`, whatever its tag. It must fit `room`.
    #[inline]
    pub fn with_any_tag(room: Buffer, comm: &Communicator, rank: usize) -> Self {
        // SAFETY: rsmpi's C file defines the constant.
        let tag = unsafe { ffi::RSMPI_ANY_TAG };
        Self::with_buffer(Mode::Receive, room, Address { comm, rank, tag })
    }

    pub fn barrier(comm: &Communicator) -> Self {
        // SAFETY: a barrier has no buffer, and MPI checks the handle.
        unsafe {
            let mut raw = ffi::RSMPI_REQUEST_NULL;
            check(ffi::MPI_Ibarrier(comm.raw(), &mut raw));
            Self { raw: Some(raw), buffer: None }
        }
    }

    #[inline]
    pub fn is_done(&mut self) -> bool {
        if let Some(raw) = &mut self.raw {
            let mut done = 0;
            // SAFETY: the request is active.
            check(unsafe { ffi::MPI_Test(raw, &mut done, ffi::RSMPI_STATUS_IGNORE) });
            self.raw.take_if(|_| done != 0);
        }
        self.raw.is_none()
    }

    /// The request's buffer, once it is done.
    #[inline]
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.is_done().then(|| self.buffer.take())?
    }

    /// The tag and the length of a receive into a buffer, from the call that finds it done.
    #[inline]
    pub fn finish_message(&mut self) -> Option<(c_int, usize)> {
        let (mut done, mut status) = (0, empty_status());
        // SAFETY: the request is active.
        check(unsafe { ffi::MPI_Test(self.raw.as_mut()?, &mut done, &mut status) });
        self.raw.take_if(|_| done != 0)?;
        let bytes = bytes_in(&status);
        self.buffer.as_mut()?.keep(0..bytes);
        Some((procmesh_tag(&status), bytes))
    }

    /// The contents of the request's buffer, once it is known to be done.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        self.buffer.as_deref().filter(|_| self.raw.is_none())
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if self.raw.is_some() {
            environment::abort("panicked while messages were in flight");
        }
    }
}

const USUAL_REQUESTS: usize = 128;

thread_local! {
    /// Empty queues, kept so that a repeated call allocates nothing. MPI may be finalized in an
    /// exit handler, so this has no destructor.
    static IDLE: mem::ManuallyDrop<RefCell<Vec<VecDeque<Request>>>> =
        const { mem::ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// Requests that are finished in the order in which they began, on memory that is borrowed for `'a`.
pub struct Requests<'a> {
    pending: VecDeque<Request>,
    borrows: PhantomData<&'a mut &'a [u8]>,
}

/// A queue that borrows nothing can be kept, or forgotten.
impl Default for Requests<'static> {
    fn default() -> Self {
        Self { pending: VecDeque::new(), borrows: PhantomData }
    }
}

impl Drop for Requests<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.pending.capacity() > 0 {
            self.pending.clear();
            IDLE.with(|idle| idle.borrow_mut().push(mem::take(&mut self.pending)));
        }
    }
}

impl<'a> Requests<'a> {
    /// Lends `work` a queue. If a request is unfinished when `work` returns or panics, the job
    /// ends, so no message outlives its memory.
    #[inline]
    pub fn scope<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        work(&mut Self { pending: VecDeque::new(), borrows: PhantomData })
    }

    #[inline]
    pub fn push(&mut self, request: Request) {
        if self.pending.capacity() == 0 {
            let idle = IDLE.with(|idle| idle.borrow_mut().pop());
            self.pending = idle.unwrap_or_else(|| VecDeque::with_capacity(USUAL_REQUESTS));
        }
        self.pending.push_back(request);
    }

    #[inline]
    pub fn send(&mut self, data: &'a [u8], to: Address) {
        let first = data.as_ptr().cast_mut();
        // SAFETY: the data is borrowed for as long as the queue lives, and is only read.
        self.push(unsafe { Request::start(Mode::Send, first, data.len(), byte(), to) });
    }

    /// [`send`](Self::send), which leaves nothing in the queue if MPI is done at once.
    #[inline]
    pub fn send_eagerly(&mut self, data: &'a [u8], to: Address) {
        let first = data.as_ptr().cast_mut();
        // SAFETY: as in `send`.
        let mut request = unsafe { Request::start(Mode::Send, first, data.len(), byte(), to) };
        if !request.is_done() {
            self.push(request);
        }
    }

    #[inline]
    pub fn receive(&mut self, data: &'a mut [u8], from: Address) {
        let first = data.as_mut_ptr();
        // SAFETY: the data is borrowed for as long as the queue lives.
        self.push(unsafe { Request::start(Mode::Receive, first, data.len(), byte(), from) });
    }

    /// Starts a reduction in place. `operation` is a stateless one for `T`, and `values` is not empty.
    pub(super) fn all_reduce<T: Pod>(
        &mut self,
        values: &'a mut [T],
        operation: &Operation,
        comm: &Communicator,
    ) {
        let (count, data) = (operation.count(values.len()), values.as_mut_ptr().cast());
        let (datatype, op, comm) = (operation.datatype, operation.raw, comm.raw());
        // SAFETY: the data is borrowed for as long as the queue lives, and holds `count` values.
        let raw = unsafe {
            let mut raw = ffi::RSMPI_REQUEST_NULL;
            check(ffi::MPI_Iallreduce(
                PROCMESH_IN_PLACE,
                data,
                count,
                datatype,
                op,
                comm,
                &mut raw,
            ));
            raw
        };
        self.push(Request { raw: Some(raw), buffer: None });
    }

    /// Takes the oldest request off the queue if it is done.
    #[inline]
    pub fn finish_oldest(&mut self) -> Option<Request> {
        self.pending.front_mut()?.is_done().then(|| self.pending.pop_front())?
    }

    /// Lets MPI start on the requests. They keep their buffers, so that what is left in the pool
    /// does not depend on timing.
    #[inline]
    pub fn progress(&mut self) {
        self.pending.iter_mut().all(Request::is_done);
    }

    #[inline]
    pub fn are_done(&mut self) -> bool {
        while self.finish_oldest().is_some() {}
        self.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }
}

/// A message that has arrived and is not yet received.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub rank: usize,
    pub tag: c_int,
    pub bytes: usize,
}

impl Communicator {
    /// Looks for a message, with `None` for any rank or tag. This also lets MPI progress.
    #[inline]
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

    /// Blocks, so it is only for a message that is known to have been sent.
    #[inline]
    pub fn receive(&self, rank: usize, tag: c_int, into: &mut [u8]) {
        let (mut spare, len) = (0u8, int(into.len()));
        let data = if into.is_empty() { &raw mut spare } else { into.as_mut_ptr() };
        // SAFETY: `data` has room for `len` bytes, and MPI refuses a longer message.
        check(unsafe {
            let status = ffi::RSMPI_STATUS_IGNORE;
            ffi::MPI_Recv(data.cast(), len, byte(), int(rank), tag, self.raw(), status)
        });
    }

    /// Fills `values` with messages of `chunk` bytes, the last of which may be shorter. Blocks, so it
    /// is only for messages that are known to have been sent.
    #[inline]
    pub fn receive_unfilled<T: Pod>(
        &self,
        rank: usize,
        tag: c_int,
        mut values: Unfilled<T>,
        chunk: usize,
    ) -> Vec<T> {
        let room = values.bytes();
        for part in chunks(room.len(), chunk) {
            let mut status = empty_status();
            // SAFETY: the part lies within the room, and MPI refuses a longer message.
            check(unsafe {
                let (data, len) = (room.cast::<u8>().add(part.start).cast(), int(part.len()));
                ffi::MPI_Recv(data, len, byte(), int(rank), tag, self.raw(), &mut status)
            });
            assert_eq!(bytes_in(&status), part.len(), "both ends cut alike");
        }
        // SAFETY: every part has been written, in full.
        unsafe { values.filled() }
    }

    /// Receives a message that [`probe`](Self::probe) found.
    pub fn receive_vec(&self, envelope: Envelope) -> Vec<u8> {
        let mut data = vec![0; envelope.bytes];
        self.receive(envelope.rank, envelope.tag, &mut data);
        data
    }
}
