//! How the receivers of an uneven collective learn its lengths, and a few values with them.
//!
//! Each sender puts a record into the agreement's payload: its rank, the length of each of its
//! parts, and then the parts themselves if they fit its share of the payload. Among too many ranks
//! for that, the lengths take an MPI call of their own.

use super::{Comm, Payload, payload::vec_from};
use crate::{
    error::Result,
    runtime::Call,
    sys::{
        memory::{Buffer, Pool},
        mpi::environment,
    },
};
use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use std::marker::PhantomData;

/// Up to this many bytes a rank, we count on memory as any `Vec` does. For more, the ranks agree a
/// second time, that each has found it.
const ALWAYS_AVAILABLE: usize = 1 << 20;

// The flags of the first agreement.
const SOME_DATA_IS_LEFT: u16 = 1;
const SOME_DATA_IS_LARGE: u16 = 2;

/// Who sends to whom.
#[derive(Clone, Copy)]
pub enum Pattern {
    Gather { root: usize },
    AllGather,
    Scatter { root: usize },
    AllToAll,
}

impl Pattern {
    #[inline]
    fn parts_per_sender(self, comm: &Comm) -> usize {
        match self {
            Self::Gather { .. } | Self::AllGather => 1,
            Self::Scatter { .. } | Self::AllToAll => comm.size(),
        }
    }

    #[inline]
    fn parts_received(self, comm: &Comm) -> usize {
        match self {
            Self::Gather { root } if root != comm.rank() => 0,
            Self::Scatter { .. } => 1,
            _ => comm.size(),
        }
    }

    /// The bytes of a record before its data.
    #[inline]
    fn header_bytes(self, comm: &Comm) -> usize {
        (1 + self.parts_per_sender(comm)) * size_of::<usize>()
    }

    /// Whether a sender's share of the payload has room for a record with so much data.
    #[inline]
    fn has_room_for(self, comm: &Comm, bytes: usize) -> bool {
        let senders = if let Self::Scatter { .. } = self { 1 } else { comm.size() };
        (self.header_bytes(comm) + bytes).saturating_mul(senders) <= comm.payload_limit()
    }
}

/// One uneven collective after its first agreement. `P` is a part that this rank sends.
pub struct Lengths<'a, T, P> {
    comm: &'a Comm,
    call: &'a Call<'a>,
    pattern: Pattern,
    sent: &'a [P],
    records: Payload,
    element: PhantomData<T>,
}

impl<'a, T: Pod, P: AsRef<[T]>> Lengths<'a, T, P> {
    /// Collective. `sent` is this rank's one part in a gather, and otherwise a part for each rank,
    /// or none off the root of a scatter.
    #[inline]
    pub fn agree(
        comm: &'a Comm,
        call: &'a Call<'a>,
        pattern: Pattern,
        sent: &'a [P],
    ) -> Result<Self> {
        let parts = || sent.iter().map(P::as_ref);
        let (mut record, mut flags) = (comm.record_buffer(), 0);
        if !sent.is_empty() && pattern.has_room_for(comm, 0) {
            record.append(bytes_of(&comm.rank()));
            parts().for_each(|part| record.append(bytes_of(&part.len())));
        }
        if pattern.has_room_for(comm, parts().map(size_of_val).sum()) {
            parts().for_each(|part| record.append(cast_slice(part)));
        } else {
            flags |= SOME_DATA_IS_LEFT;
        }
        // No rank sends or receives more than the longest part, once for each rank.
        let longest = parts().map(size_of_val).max().unwrap_or(0);
        if comm.is_large(longest.saturating_mul(comm.size())) {
            flags |= SOME_DATA_IS_LARGE;
        }
        let records = Payload::concatenate(comm.team(), call, flags, &record)?;
        Ok(Self { comm, call, pattern, sent, records, element: PhantomData })
    }

    /// Whether all data came with the agreement.
    #[inline]
    pub fn carried_all(&self) -> bool {
        self.records.flags() & SOME_DATA_IS_LEFT == 0
    }

    /// What the agreement carried to this rank from the root of a scatter.
    #[inline]
    pub fn carried_part(&self) -> Vec<T> {
        let mut part = Vec::new();
        self.for_each_received(|_, len, data| part = vec_from(data, len));
        part
    }

    /// What the agreement carried to this rank from each rank.
    #[inline]
    pub fn carried_parts(&self) -> Vec<Vec<T>> {
        let mut parts = vec![Vec::new(); self.pattern.parts_received(self.comm)];
        self.for_each_received(|index, len, data| parts[index] = vec_from(data, len));
        parts
    }

    /// The length of each part that this rank receives. Collective.
    pub fn received(&self) -> SmallVec<usize, 16> {
        let mut lens = smallvec::from_elem(0, self.pattern.parts_received(self.comm));
        if self.records.bytes().is_some() {
            self.for_each_received(|index, len, _| lens[index] = len);
            return lens;
        }
        let sent: Vec<usize> = self.sent.iter().map(|part| part.as_ref().len()).collect();
        let (mpi, sent, received) =
            (self.comm.unchecked(), cast_slice(&sent), cast_slice_mut(&mut lens));
        match self.pattern {
            Pattern::Gather { root } => mpi.gather(sent, received, Some(root)),
            Pattern::AllGather => mpi.gather(sent, received, None),
            Pattern::Scatter { root } => mpi.scatter(sent, received, root),
            Pattern::AllToAll => mpi.all_to_all(sent, received),
        }
        lens
    }

    /// The buffers for MPI's call, or `None` on all ranks if the counts of any are too large for
    /// it. Collective.
    pub fn prepare<B>(
        &self,
        received: &[usize],
        allocate: impl FnOnce() -> Result<B>,
    ) -> Result<Option<B>> {
        if self.records.flags() & SOME_DATA_IS_LARGE == 0 {
            return Ok(Some(expect_memory(allocate())));
        }
        let sent = self.sent.iter().map(|part| part.as_ref().len()).fold(0, usize::saturating_add);
        let received = received.iter().copied().fold(0, usize::saturating_add);
        let fits = sent.max(received).saturating_mul(size_of::<T>()) <= self.comm.chunk_limit();
        let buffers = self.comm.own_part(self.call, fits.then(allocate).transpose())?;
        let some_do_not_fit = self.comm.agree_on_flag(self.call, !fits)?;
        Ok(buffers.filter(|_| !some_do_not_fit))
    }

    /// Gives `visit` the index, the length and any carried bytes of each part for this rank.
    #[inline]
    fn for_each_received(&self, mut visit: impl FnMut(usize, usize, &[u8])) {
        let Self { comm, pattern, .. } = *self;
        if pattern.parts_received(comm) == 0 {
            return;
        }
        let parts = pattern.parts_per_sender(comm);
        let ours = if parts == 1 { 0 } else { comm.rank() };
        let mut rest = self.records.bytes().unwrap_or_default();
        while let Some(header) = rest.split_off(..pattern.header_bytes(comm)) {
            let mut lens = header.as_chunks().0.iter().copied().map(usize::from_ne_bytes);
            let sender = lens.next().expect("a rank");
            let start = lens.clone().take(ours).map(|len| len * size_of::<T>()).sum();
            let bytes = lens.clone().map(|len| len * size_of::<T>()).sum();
            let mut data = &[][..];
            if pattern.has_room_for(comm, bytes) {
                (data, rest) = (&rest[start..], &rest[bytes..]);
            }
            let index = if let Pattern::Scatter { .. } = pattern { 0 } else { sender };
            visit(index, lens.nth(ours).expect("a length for each part"), data);
        }
    }
}

impl Comm {
    /// Empty, with room for a whole payload.
    #[inline]
    pub(super) fn record_buffer(&self) -> Buffer {
        Buffer::holding(Pool::Sends, &[], self.payload_limit())
    }

    /// Whether ranks that allocate or move this much must agree a second time.
    #[inline]
    pub(super) fn is_large(&self, bytes: usize) -> bool {
        bytes > ALWAYS_AVAILABLE.min(self.chunk_limit())
    }
}

/// For an allocation that is not large, after the last agreement.
pub fn expect_memory<B>(allocated: Result<B>) -> B {
    allocated.unwrap_or_else(|error| environment::abort(&error.to_string()))
}
