//! The node's queues, laid out in a shared window.

use super::{Window, environment};
use crate::sys::{
    memory::{Handover, Memory, Packing, Strides},
    shm::{ChunkQueues, Entry, HeaderSlots, Outbox, Sizes},
};
use std::{cell::RefCell, marker::PhantomData, slice, sync::atomic::AtomicU64};

/// The spacing is two cache lines, since processors fetch them in pairs.
const SIZES: Sizes = Sizes {
    depth: 16,
    spacing: 16,
    outboxes: [3 * Queues::LARGEST_CHUNK, 3 * Queues::LARGEST_CHUNK / 2],
};
const OUTBOX_BYTES: usize = SIZES.outboxes[0] + SIZES.outboxes[1];

/// Each rank's segment holds its header slots, its chunk queues, and its outbox. Peers are numbered
/// by their place on the node.
pub struct Queues {
    /// These two borrow from the window, and are lent only for as long as `self` is.
    headers: HeaderSlots<'static>,
    chunks: ChunkQueues<'static>,
    outboxes: Vec<*mut u8>,
    handover: Handover,
    /// The peers that may still hold a loan.
    borrowers: RefCell<Vec<usize>>,
    window: Window,
}

impl Queues {
    pub const LARGEST_CHUNK: usize = 256 << 10;

    /// The words of the header slots, and of the chunk queues.
    fn words(ranks: usize, slot_bytes: usize) -> [usize; 2] {
        [HeaderSlots::inbox_words(ranks, slot_bytes / 8), SIZES.inbox_words(ranks)]
    }

    pub fn bytes_for(ranks: usize, slot_bytes: usize) -> usize {
        8 * Self::words(ranks, slot_bytes).iter().sum::<usize>() + OUTBOX_BYTES
    }

    /// `barrier` waits for all ranks of the window.
    pub fn new(window: Window, slot_bytes: usize, barrier: impl FnOnce()) -> Self {
        let (ranks, me) = (window.segments.len(), window.me);
        let [for_headers, for_chunks] = Self::words(ranks, slot_bytes);
        let (words, bytes) = (for_headers + for_chunks, Self::bytes_for(ranks, slot_bytes));
        assert!(window.segments.iter().all(|segment| segment.len() >= bytes));
        // SAFETY: the segment is ours and long enough, and no peer uses it before the barrier.
        unsafe { window.segments[me].cast::<u64>().write_bytes(0, words) };
        window.synchronize(barrier);
        let split = |segment: &*mut [u8]| {
            // SAFETY: a segment starts on a page, these words are only ever used as atomics, and
            // the window is freed only together with `self`.
            unsafe { slice::from_raw_parts(segment.cast::<AtomicU64>(), words) }
                .split_at(for_headers)
        };
        let (headers, chunks) = window.segments.iter().map(split).unzip();
        let outbox = |segment: &*mut [u8]| segment.cast::<u8>().wrapping_add(8 * words);
        Self {
            headers: HeaderSlots::new(me, headers, slot_bytes / 8),
            chunks: ChunkQueues::new(me, chunks, SIZES),
            outboxes: window.segments.iter().map(outbox).collect(),
            handover: Handover::default(),
            borrowers: RefCell::new(Vec::with_capacity(2 * ranks)),
            window,
        }
    }

    /// Collective over the node.
    pub fn free(self) {
        self.window.free();
    }

    #[inline]
    pub fn headers(&self) -> &HeaderSlots<'_> {
        &self.headers
    }

    /// Has `pack` fill `bytes` for all of `peers`, unless the outbox is full.
    #[inline]
    pub fn push(
        &self,
        peers: &[usize],
        outbox: Outbox,
        bytes: usize,
        how: Packing,
        pack: impl FnOnce(Memory<'_>),
    ) -> bool {
        self.chunks.push(peers, outbox, bytes, |place| {
            let first = self.outboxes[self.window.me].wrapping_add(place.start);
            // SAFETY: the queues gave out this part of our outbox, whose last readers are done.
            let place = unsafe { slice::from_raw_parts_mut(first, place.len()) };
            self.handover.write(place, how, pack);
        })
    }

    /// Has `unpack` read the peer's next chunk, if it has come.
    #[inline]
    pub fn pop(&self, peer: usize, unpack: impl FnOnce(&[u8])) -> bool {
        let Some(entry) = self.chunks.front(peer) else { return false };
        let Entry::Chunk(place) = entry else { panic!("the peer lent a block where data was due") };
        assert!(place.end <= OUTBOX_BYTES);
        // SAFETY: the place is in the peer's outbox, which it leaves alone until we pop the entry.
        unpack(unsafe { slice::from_raw_parts(self.outboxes[peer].add(place.start), place.len()) });
        self.chunks.pop(peer);
        true
    }

    #[inline]
    pub fn prefetch_front(&self, peer: usize) {
        self.chunks.prefetch_front(peer);
    }

    #[inline]
    pub fn confirm(&self) {
        self.chunks.confirm();
    }

    /// Takes back the early chunks and loans.
    pub fn retract(&self) {
        self.chunks.retract(|peer| {
            let mut borrowers = self.borrowers.borrow_mut();
            let newest = borrowers.iter().rposition(|&borrower| borrower == peer);
            newest.map(|index| borrowers.remove(index));
        });
    }

    /// Lets `work` lend blocks that are borrowed for `'a`. If a peer still holds one when `work`
    /// returns or panics, the job ends.
    #[inline]
    pub fn with_loans<'a, R>(&self, work: impl FnOnce(&Loans<'_, 'a>) -> R) -> R {
        work(&Loans { queues: self, blocks: PhantomData })
    }

    /// Has `visit` use the block in `window` that the peer, `world_rank`, lends next, if it has.
    /// The loan ends when `visit` returns true.
    #[inline]
    pub fn borrow(
        &self,
        (peer, world_rank): (usize, usize),
        window: &Window,
        strides: &Strides,
        visit: impl FnOnce(Memory<'_>) -> bool,
    ) -> bool {
        let Some(entry) = self.chunks.front(peer) else { return false };
        let Entry::Loan { window: id, is_writable } = entry else { panic!("a loan was due") };
        assert!(id == window.id && self.window.index_of(world_rank) == Some(peer));
        let segment = window.segments[window.index_of(world_rank).expect("a lender maps it")];
        assert!(strides.row_major_bytes().is_some_and(|bytes| bytes <= segment.len()));
        // SAFETY: the cells lie in the lender's segment. Until we pop the entry, the lender holds
        // its block as a `Memory` with at least this access, so no reference to it can be used.
        if visit(unsafe { Memory::strided(segment.cast(), strides, is_writable) }) {
            self.chunks.pop(peer);
        }
        true
    }
}

/// See [`Queues::with_loans`].
pub struct Loans<'q, 'a> {
    queues: &'q Queues,
    blocks: PhantomData<&'a mut &'a ()>,
}

impl<'a> Loans<'_, 'a> {
    /// Lends our block in `window`, unless the peer's queue is full.
    #[inline]
    pub fn lend(
        &self,
        peer: usize,
        outbox: Outbox,
        (block, window): (Memory<'a>, &Window),
        to_write: bool,
    ) -> bool {
        assert!(block.is_at(window.segments[window.me].cast(), to_write));
        let is_lent = self.queues.chunks.lend(peer, outbox, window.id, to_write);
        if is_lent {
            self.queues.borrowers.borrow_mut().push(peer);
        }
        is_lent
    }

    /// Whether the borrowers are done with the loans, and with all that was pushed after them.
    #[inline]
    pub fn are_returned(&self) -> bool {
        let mut borrowers = self.queues.borrowers.borrow_mut();
        while borrowers.pop_if(|peer| self.queues.chunks.is_empty(*peer)).is_some() {}
        borrowers.is_empty()
    }
}

impl Drop for Loans<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if !self.are_returned() {
            environment::abort("panicked while a block was lent to another rank");
        }
    }
}
