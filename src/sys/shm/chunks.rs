//! A queue from each rank of a node to each other. An entry is a chunk in the sender's outbox, or
//! the loan of one of its blocks. Only places are dealt with here, not the bytes in them.

use super::{
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    prefetch, prefetch_for_write,
    ring::{LINE, Ring},
};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
};

/// A slot holds the low bits of its sequence number above this many bits of its entry.
const ENTRY_BITS: u32 = 48;
const LOAN: u64 = 1 << (ENTRY_BITS - 1);
const WRITABLE: u64 = LOAN >> 1;
/// A chunk's entry holds its start above its length.
const LENGTH_BITS: u32 = 23;
const LARGE_CHUNK: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// How many entries a queue holds: a power of two.
    pub depth: usize,
    /// The words that a queue's slots, and then its counter, each take up.
    pub spacing: usize,
    /// The bytes of each [`Outbox`].
    pub outboxes: [usize; 2],
}

impl Sizes {
    pub const fn inbox_words(&self, ranks: usize) -> usize {
        2 * ranks * self.spacing
    }
}

/// A rank's outbox has two parts, so that chunks for a peer that is late hold up no others.
#[derive(Clone, Copy, PartialEq)]
pub enum Outbox {
    /// For peers that are known to be in the call.
    Agreed,
    /// For peers that may not be. These entries can be retracted.
    Early,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Chunk(Range<usize>),
    Loan { window: u64, is_writable: bool },
}

#[derive(Default)]
struct Counts {
    pushed: Cell<u64>,
    /// The last count of popped entries that we read from the peer, to spare a cache miss.
    known_popped: Cell<u64>,
    popped: Cell<u64>,
}

/// Ranks are numbered by their place on the node.
pub struct ChunkQueues<'a> {
    me: usize,
    sizes: Sizes,
    /// For each rank, the words that it reads. They start as zero.
    inboxes: Vec<&'a [AtomicU64]>,
    counts: Vec<Counts>,
    /// For each chunk, its reader and its sequence number.
    outboxes: [RefCell<Ring<(usize, u64)>>; 2],
    /// The readers of the early entries of this call, and whether each is a chunk.
    early: RefCell<Vec<(usize, bool)>>,
}

impl<'a> ChunkQueues<'a> {
    pub fn new(me: usize, inboxes: Vec<&'a [AtomicU64]>, sizes: Sizes) -> Self {
        let (ranks, [agreed, early]) = (inboxes.len(), sizes.outboxes);
        assert!(sizes.depth.is_power_of_two() && sizes.depth <= sizes.spacing);
        assert!(agreed.is_multiple_of(LINE) && agreed + early < 1 << LENGTH_BITS);
        let ring = |space| RefCell::new(Ring::new(space, 2 * sizes.depth * ranks));
        Self {
            me,
            sizes,
            inboxes,
            counts: (0..ranks).map(|_| Counts::default()).collect(),
            outboxes: [ring(0..agreed), ring(agreed..agreed + early)],
            early: RefCell::new(Vec::with_capacity(2 * ranks)),
        }
    }

    #[inline]
    fn slot(&self, reader: usize, writer: usize, sequence: u64) -> &AtomicU64 {
        let index = sequence as usize & (self.sizes.depth - 1);
        &self.inboxes[reader][2 * writer * self.sizes.spacing + index]
    }

    /// How many of `writer`'s entries `reader` is done with.
    #[inline]
    fn popped(&self, reader: usize, writer: usize) -> &AtomicU64 {
        &self.inboxes[writer][(2 * reader + 1) * self.sizes.spacing]
    }

    /// Has `fill` write a chunk that all of `peers` read, unless there is no room. The place is the
    /// caller's alone until `fill` returns.
    #[inline]
    pub fn push(
        &self,
        peers: &[usize],
        outbox: Outbox,
        bytes: usize,
        fill: impl FnOnce(Range<usize>),
    ) -> bool {
        if !peers.iter().all(|&peer| self.has_free_slot(peer)) {
            return false;
        }
        let mut ring = self.outboxes[outbox as usize].borrow_mut();
        // Looking at the peers' counters costs cache misses, so for a small chunk it waits until it
        // is needed. A large one gains more from a place that was used lately.
        let may_wait = bytes < LARGE_CHUNK && !ring.is_at_capacity();
        let Some(place) = ring.place(bytes).filter(|_| may_wait).or_else(|| {
            ring.free_while(|&(peer, sequence)| self.has_popped(peer, sequence));
            ring.place(bytes)
        }) else {
            return false;
        };
        for &peer in peers {
            prefetch_for_write(self.slot(peer, self.me, self.counts[peer].pushed.get() + 1));
        }
        fill(place.start..place.start + bytes);
        let entry = (place.start as u64) << LENGTH_BITS | bytes as u64;
        for &peer in peers {
            ring.push(place.clone(), (peer, self.publish(peer, outbox, entry)));
        }
        true
    }

    /// Lets the peer use our block in a window, unless its queue is full. The loan lasts until
    /// [`is_empty`](Self::is_empty), or until it is retracted.
    #[inline]
    pub fn lend(&self, peer: usize, outbox: Outbox, window: u64, is_writable: bool) -> bool {
        assert!(window < WRITABLE);
        let has_room = self.has_free_slot(peer);
        if has_room {
            self.publish(peer, outbox, LOAN | if is_writable { WRITABLE } else { 0 } | window);
        }
        has_room
    }

    #[inline]
    fn has_free_slot(&self, peer: usize) -> bool {
        let next = self.counts[peer].pushed.get() + 1;
        self.has_popped(peer, next.saturating_sub(self.sizes.depth as u64))
    }

    #[inline]
    fn publish(&self, peer: usize, outbox: Outbox, entry: u64) -> u64 {
        let sequence = self.counts[peer].pushed.get() + 1;
        self.counts[peer].pushed.set(sequence);
        self.slot(peer, self.me, sequence).store(sequence << ENTRY_BITS | entry, Release);
        if outbox == Outbox::Early {
            self.early.borrow_mut().push((peer, entry & LOAN == 0));
        }
        sequence
    }

    /// Lets the early entries stand, once their readers are known to be in the call.
    #[inline]
    pub fn confirm(&self) {
        self.early.borrow_mut().clear();
    }

    /// Takes back the early entries of a call that was not agreed. No peer has looked at them: it
    /// looks only after a later agreement with us, which also orders these stores before its loads.
    /// `loan_ended` hears of each peer that a loan was taken from.
    pub fn retract(&self, mut loan_ended: impl FnMut(usize)) {
        for (peer, is_chunk) in self.early.borrow_mut().drain(..).rev() {
            let sequence = self.counts[peer].pushed.get();
            let stale = sequence.wrapping_sub(self.sizes.depth as u64);
            self.slot(peer, self.me, sequence).store(stale << ENTRY_BITS, Relaxed);
            self.counts[peer].pushed.set(sequence - 1);
            if is_chunk {
                self.outboxes[Outbox::Early as usize].borrow_mut().pop_newest();
            } else {
                loan_ended(peer);
            }
        }
    }

    /// Whether the peer is done with all that we pushed or lent.
    #[inline]
    pub fn is_empty(&self, peer: usize) -> bool {
        self.has_popped(peer, self.counts[peer].pushed.get())
    }

    #[inline]
    fn has_popped(&self, peer: usize, sequence: u64) -> bool {
        let known = &self.counts[peer].known_popped;
        if known.get() < sequence {
            known.set(self.popped(peer, self.me).load(Acquire));
        }
        known.get() >= sequence
    }

    /// The peer's next entry, if it has come. What it names is ours to use until [`pop`](Self::pop).
    #[inline]
    pub fn front(&self, peer: usize) -> Option<Entry> {
        let sequence = self.counts[peer].popped.get() + 1;
        let entry = self.slot(self.me, peer, sequence).load(Acquire) ^ (sequence << ENTRY_BITS);
        if entry >> ENTRY_BITS != 0 {
            None
        } else if entry & LOAN != 0 {
            Some(Entry::Loan { window: entry % WRITABLE, is_writable: entry & WRITABLE != 0 })
        } else {
            let (start, len) = (entry >> LENGTH_BITS, entry % (1 << LENGTH_BITS));
            Some(Entry::Chunk(start as usize..(start + len) as usize))
        }
    }

    /// Starts to fetch what [`front`](Self::front) will read.
    #[inline]
    pub fn prefetch_front(&self, peer: usize) {
        prefetch(self.slot(self.me, peer, self.counts[peer].popped.get() + 1));
    }

    #[inline]
    pub fn pop(&self, peer: usize) {
        let count = &self.counts[peer].popped;
        count.set(count.get() + 1);
        self.popped(self.me, peer).store(count.get(), Release);
    }
}
