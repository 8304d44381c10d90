//! MPI's collectives, cut into calls that stay below the count limit.
//!
//! The ranks must have agreed on the operation, the root and the lengths. Empty buffers never reach
//! MPI: their dangling address can equal `MPI_IN_PLACE`.

use super::{
    Communicator, Datatype, Operator, PROCMESH_IN_PLACE, Requests, byte, check, int,
    reduction::Operation, uneven::address,
};
use crate::sys::memory::{Buffer, Pool, Unfilled};
use bytemuck::{Pod, cast_slice_mut};
use mpi::{ffi, traits::Communicator as _, traits::Root};
use std::{ffi::c_int, ops::Range, ptr};

/// A long reduction takes several calls, each with this much for each rank. MPI's temporary buffers
/// then stay in the cache, and need no new pages, while a rank's share is still long enough to fill
/// a network.
const REDUCED_BYTES_PER_RANK: usize = 1 << 20;

/// Who gets the result of a reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduce {
    To(usize),
    All,
    Scan,
    ExclusiveScan,
}

/// `0..len` in steps of at most `most`.
pub(super) fn chunks(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let most = most.max(1);
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

impl Communicator {
    pub fn broadcast(&self, data: &mut [u8], root: usize) {
        let root = self.as_mpi().process_at_rank(int(root));
        data.chunks_mut(self.chunk).for_each(|chunk| root.broadcast_into(chunk));
    }

    /// Gathers to `root`, or to everyone. `all` is ignored on ranks that get nothing.
    pub fn gather(&self, mine: &[u8], all: &mut [u8], root: Option<usize>) {
        let receives = root.is_none_or(|root| root == self.rank);
        assert!(!receives || all.len() == mine.len() * self.size);
        self.for_each_share(mine.len(), |part, count, datatype| {
            let send = mine[part.clone()].as_ptr().cast();
            let receive =
                if receives { all[part.start..].as_mut_ptr().cast() } else { ptr::null_mut() };
            let (len, comm) = (int(part.len()), self.raw());
            // SAFETY: `all` holds a share for each rank, and the datatype covers this part of each.
            unsafe {
                match root {
                    Some(root) => ffi::MPI_Gather(
                        send,
                        len,
                        byte(),
                        receive,
                        count,
                        datatype,
                        int(root),
                        comm,
                    ),
                    None => ffi::MPI_Allgather(send, len, byte(), receive, count, datatype, comm),
                }
            }
        });
    }

    /// `all` is ignored off the root.
    pub fn scatter(&self, all: &[u8], mine: &mut [u8], root: usize) {
        assert!(root != self.rank || all.len() == mine.len() * self.size);
        self.for_each_share(mine.len(), |part, count, datatype| {
            let send =
                if root == self.rank { all[part.start..].as_ptr().cast() } else { ptr::null() };
            let (len, receive) = (int(part.len()), mine[part].as_mut_ptr().cast());
            // SAFETY: as in `gather`.
            unsafe {
                ffi::MPI_Scatter(send, count, datatype, receive, len, byte(), int(root), self.raw())
            }
        });
    }

    pub fn all_to_all(&self, send: &[u8], receive: &mut [u8]) {
        assert!(send.len() == receive.len() && send.len().is_multiple_of(self.size));
        self.for_each_share(send.len() / self.size, |part, count, datatype| {
            let (send, receive) =
                (send[part.start..].as_ptr().cast(), receive[part.start..].as_mut_ptr().cast());
            // SAFETY: as in `gather`, on both sides.
            unsafe {
                ffi::MPI_Alltoall(send, count, datatype, receive, count, datatype, self.raw())
            }
        });
    }

    /// Calls MPI for each part of a rank's share, with the count and type that describe this part
    /// within a row of shares. Parts are small enough for their sum over the ranks to fit a chunk.
    fn for_each_share(
        &self,
        share: usize,
        mut call: impl FnMut(Range<usize>, c_int, ffi::MPI_Datatype) -> c_int,
    ) {
        for part in chunks(share, self.chunk / self.size) {
            check(if part.len() == share {
                call(part, int(share), byte())
            } else {
                let spaced = Datatype::bytes(part.len()).resized(share);
                call(part, 1, spaced.raw())
            });
        }
    }

    /// Reduces `input`, or `output` in place if there is none. `output` is ignored on ranks that
    /// get nothing. A reduction to a root needs an input.
    pub fn reduce<T: Pod, R: Operator<T>>(
        &self,
        input: Option<&[T]>,
        output: &mut [T],
        op: R,
        kind: Reduce,
    ) {
        let len = input.map_or(output.len(), <[T]>::len);
        let receives = !matches!(kind, Reduce::To(root) if root != self.rank);
        assert!(if receives { output.len() == len } else { input.is_some() });
        let bytes_per_call = self.chunk.min(REDUCED_BYTES_PER_RANK.saturating_mul(self.size));
        Operation::with(op, |operation| {
            for part in chunks(len, bytes_per_call / size_of::<T>()) {
                let send = input.map_or(PROCMESH_IN_PLACE.cast_const(), |input| {
                    input[part.clone()].as_ptr().cast()
                });
                let receive = if receives {
                    output[part.clone()].as_mut_ptr().cast()
                } else {
                    ptr::null_mut()
                };
                let (count, datatype, op, comm) =
                    (operation.count(part.len()), operation.datatype, operation.raw, self.raw());
                // SAFETY: both buffers hold `count` values of the datatype, and do not overlap.
                check(unsafe {
                    match kind {
                        Reduce::To(root) => {
                            ffi::MPI_Reduce(send, receive, count, datatype, op, int(root), comm)
                        }
                        Reduce::All => ffi::MPI_Allreduce(send, receive, count, datatype, op, comm),
                        Reduce::Scan => ffi::MPI_Scan(send, receive, count, datatype, op, comm),
                        Reduce::ExclusiveScan => {
                            ffi::MPI_Exscan(send, receive, count, datatype, op, comm)
                        }
                    }
                });
            }
        });
    }

    /// Reduces `values` in place on all ranks. `meanwhile` must see the requests to their end.
    ///
    /// An operator with state belongs to this thread and to one blocking call, so with such a one
    /// the reduction is over before `meanwhile` begins.
    pub fn all_reduce_while<T: Pod, R: Operator<T>, V>(
        &self,
        values: &mut [T],
        op: R,
        meanwhile: impl FnOnce(&mut Requests) -> V,
    ) -> V {
        if R::STATELESS.is_none() {
            self.reduce(None, values, op, Reduce::All);
            return meanwhile(&mut Requests::default());
        }
        Operation::with(op, |operation| {
            Requests::scope(|requests| {
                for part in values.chunks_mut((self.chunk / size_of::<T>()).max(1)) {
                    requests.all_reduce(part, operation, self);
                }
                meanwhile(requests)
            })
        })
    }

    /// Gives each rank the reduction of its `share` of `input`. The shares tile it in rank order.
    pub fn reduce_scatter<T: Pod>(
        &self,
        input: &[T],
        mut output: Unfilled<T>,
        op: impl Operator<T>,
        share: impl Fn(usize) -> Range<usize>,
    ) -> Vec<T> {
        if !self.scatters_in_one_call(input) {
            let mut output = output.zeroed();
            self.reduce_scatter_into(input, &mut output, op, share);
            return output;
        }
        // SAFETY: the room is ours, and the call fills it.
        unsafe {
            self.reduce_scatter_once(input, output.bytes(), op, share);
            output.filled()
        }
    }

    pub fn reduce_scatter_into<T: Pod>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Operator<T>,
        share: impl Fn(usize) -> Range<usize>,
    ) {
        if self.scatters_in_one_call(input) {
            // SAFETY: the output is borrowed.
            return unsafe { self.reduce_scatter_once(input, cast_slice_mut(output), op, share) };
        }
        for rank in 0..self.size {
            self.reduce(Some(&input[share(rank)]), output, op, Reduce::To(rank));
        }
    }

    fn scatters_in_one_call<T>(&self, input: &[T]) -> bool {
        input.len() >= self.size && size_of_val(input) <= self.chunk
    }

    /// # Safety
    ///
    /// `room` may be written, and lies apart from `input`.
    unsafe fn reduce_scatter_once<T: Pod>(
        &self,
        input: &[T],
        room: *mut [u8],
        op: impl Operator<T>,
        share: impl Fn(usize) -> Range<usize>,
    ) {
        let lens = (0..self.size).map(|rank| share(rank).len());
        assert!(room.len() == share(self.rank).len() * size_of::<T>());
        assert!(input.len() == lens.clone().sum());
        let (send, receive, first) = (input.as_ptr().cast(), room.cast(), share(0).len());
        Operation::with(op, |operation| {
            let (datatype, op, comm) = (operation.datatype, operation.raw, self.raw());
            // SAFETY: the counts tile `input`, and `room` is as large as our share.
            check(unsafe {
                if lens.clone().all(|len| len == first) {
                    let count = operation.count(first);
                    ffi::MPI_Reduce_scatter_block(send, receive, count, datatype, op, comm)
                } else {
                    let counts = ints(lens.map(|len| operation.count(len)));
                    ffi::MPI_Reduce_scatter(
                        send,
                        receive,
                        counts.as_ptr().cast(),
                        datatype,
                        op,
                        comm,
                    )
                }
            });
        });
    }

    /// [`gather`](Self::gather) for shares of these lengths, which follow each other in `all`.
    /// Together they fit a chunk.
    pub fn gather_flat(
        &self,
        mine: &[u8],
        all: &mut [u8],
        lens: impl ExactSizeIterator<Item = usize> + Clone,
        root: Option<usize>,
    ) {
        let receives = root.is_none_or(|root| root == self.rank);
        assert!(lens.len() == self.size && lens.clone().nth(self.rank) == Some(mine.len()));
        assert!(!receives || all.len() == lens.clone().sum());
        let mut end = 0;
        let starts = ints(lens.clone().map(|len| {
            end += len;
            int(end - len)
        }));
        let (counts, comm) = (ints(lens.map(int)), self.raw());
        let (send, len, receive) = (address(mine), int(mine.len()), address(ptr::from_mut(all)));
        let (counts, starts) = (counts.as_ptr().cast(), starts.as_ptr().cast());
        // SAFETY: there is a count and a start for each rank, and they tile `all` where it is used.
        check(unsafe {
            match root {
                Some(root) => ffi::MPI_Gatherv(
                    send,
                    len,
                    byte(),
                    receive,
                    counts,
                    starts,
                    byte(),
                    int(root),
                    comm,
                ),
                None => {
                    ffi::MPI_Allgatherv(send, len, byte(), receive, counts, starts, byte(), comm)
                }
            }
        });
    }
}

/// One of MPI's integers for each rank, in memory that is used again.
fn ints(values: impl ExactSizeIterator<Item = c_int>) -> Buffer {
    let mut buffer = Buffer::new(Pool::Sends, values.len() * size_of::<c_int>());
    cast_slice_mut(&mut buffer).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    buffer
}
