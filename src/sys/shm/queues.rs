//! Tokens and data between the ranks of a node, through one small shared window.
//!
//! Every shared word has one writer. Data is published by a release store of a sequence number and
//! read after an acquire load of it; space is given back the same way. So the protocol holds under
//! weak memory order too.

use super::ring::Ring;
use crate::sys::{
    memory::{Memory, Strides},
    mpi::{Storage, Window},
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// What ranks tell each other at the start of a call.
pub type Header = [u64; 7];

const SLOTS: u64 = 16;
/// A slot holds the low bits of its sequence number above this many bits of content.
const CONTENT_BITS: u32 = 48;
/// Marks content that is a window's id, not a place in the outbox.
const LOAN: u64 = 1 << (CONTENT_BITS - 1);

/// Two cache lines, since processors fetch them in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

/// What one peer writes to one rank.
#[repr(C)]
struct Inbox {
    /// A sequence number and a token. Two suffice: a peer finishes no call before we have entered
    /// it, so it is never more than one call ahead.
    tokens: [Apart<[AtomicU64; 8]>; 2],
    offers: Apart<[AtomicU64; SLOTS as usize]>,
    /// How many of our offers the peer is done with.
    done: Apart<AtomicU64>,
}

#[derive(Default)]
struct Counts {
    offered: Cell<u64>,
    /// The last value that we saw of the peer's `done`, to spare a cache miss.
    known_done: Cell<u64>,
    taken: Cell<u64>,
}

/// Peers are numbered by their place among the node's ranks.
pub struct Queues {
    window: Window,
    /// For each offer, its peer and sequence number.
    outbox: RefCell<Ring<(usize, u64)>>,
    counts: Vec<Counts>,
    /// Where short runs are put together before they go to the outbox.
    workspace: RefCell<Storage>,
}

impl Queues {
    pub const LARGEST_OFFER: usize = 128 << 10;
    const OUTBOX_BYTES: usize = 8 * Self::LARGEST_OFFER;

    pub fn bytes_for(ranks: usize) -> usize {
        ranks * size_of::<Inbox>() + Self::OUTBOX_BYTES
    }

    /// `barrier` waits for all ranks of the window.
    pub fn new(window: Window, barrier: impl FnOnce()) -> Self {
        let ranks = window.segments.len();
        assert!(window.segments.iter().all(|segment| segment.len() >= Self::bytes_for(ranks)));
        // SAFETY: the segment is ours and long enough, and no peer uses it before the barrier.
        unsafe { window.segments[window.me].cast::<Inbox>().write_bytes(0, ranks) };
        window.synchronize(barrier);
        let outbox = RefCell::new(Ring::new(Self::OUTBOX_BYTES, SLOTS as usize * ranks));
        let workspace =
            RefCell::new(Storage::private(Self::LARGEST_OFFER, 1).expect("a small buffer"));
        Self { window, workspace, outbox, counts: (0..ranks).map(|_| Counts::default()).collect() }
    }

    pub fn into_window(self) -> Window {
        self.window
    }

    #[inline]
    fn inbox(&self, owner: usize, writer: usize) -> &Inbox {
        assert!(writer < self.counts.len());
        // SAFETY: each segment starts, aligned, with an inbox per rank, used only through atomics.
        unsafe { &*self.window.segments[owner].cast::<Inbox>().add(writer) }
    }

    #[inline]
    fn outbox_of(&self, owner: usize) -> *mut u8 {
        self.window.segments[owner].cast::<Inbox>().wrapping_add(self.counts.len()).cast()
    }

    /// Sends our token number `sequence`, counted from 1.
    #[inline]
    pub fn put_token(&self, peer: usize, sequence: u64, token: &Header) {
        let [number, words @ ..] =
            &self.inbox(peer, self.window.me).tokens[sequence as usize % 2].0;
        words.iter().zip(token).for_each(|(word, &value)| word.store(value, Relaxed));
        number.store(sequence, Release);
    }

    #[inline]
    pub fn token(&self, peer: usize, sequence: u64) -> Option<Header> {
        let [number, words @ ..] =
            &self.inbox(self.window.me, peer).tokens[sequence as usize % 2].0;
        (number.load(Acquire) == sequence).then(|| words.each_ref().map(|word| word.load(Relaxed)))
    }

    /// Has `pack` fill `bytes` for the peer, unless the outbox is full.
    pub fn offer(
        &self,
        peer: usize,
        bytes: usize,
        in_short_runs: bool,
        pack: impl FnOnce(Memory<'_>),
    ) -> bool {
        self.publish(peer, bytes, |start| {
            let place = self.outbox_of(self.window.me).wrapping_add(start);
            // Short stores must each fetch their line from the core that read it last, and one
            // long copy need not. Across cache domains that is up to four times faster.
            let mut workspace = self.workspace.borrow_mut();
            let first = if in_short_runs {
                workspace.values_mut::<u8>()[..bytes].as_mut_ptr()
            } else {
                place
            };
            // SAFETY: the ring gave out this part of our outbox, which its last reader is done
            // with, and the workspace is ours alone.
            unsafe {
                pack(Memory::packed(first, bytes, true));
                if in_short_runs {
                    place.copy_from_nonoverlapping(first, bytes);
                }
            }
            start as u64
        })
    }

    /// Lets the peer use our block in `window`, unless the outbox is full. The block must stay
    /// borrowed, mutably if the peer writes, until [`is_done`](Self::is_done).
    pub fn lend(&self, peer: usize, window: &Window) -> bool {
        self.publish(peer, 0, |_| LOAN | window.id)
    }

    #[inline]
    fn publish(&self, peer: usize, bytes: usize, content: impl FnOnce(usize) -> u64) -> bool {
        let sequence = self.counts[peer].offered.get() + 1;
        if !self.has_finished(peer, sequence.saturating_sub(SLOTS)) {
            return false;
        }
        let mut outbox = self.outbox.borrow_mut();
        let Some(place) = outbox.place(bytes).or_else(|| {
            while outbox
                .pop_oldest_if(|&mut (peer, sequence)| self.has_finished(peer, sequence))
                .is_some()
            {}
            outbox.place(bytes)
        }) else {
            return false;
        };
        self.slot(peer, self.window.me, sequence)
            .store(sequence << CONTENT_BITS | content(place.start), Release);
        self.counts[peer].offered.set(sequence);
        outbox.push(place, (peer, sequence));
        true
    }

    /// Takes back our newest offer or loan. A peer looks for offers only once a call is agreed, so
    /// this is for calls that were not.
    pub fn retract(&self) {
        if let Some((peer, sequence)) = self.outbox.borrow_mut().pop_newest() {
            self.slot(peer, self.window.me, sequence)
                .store(sequence.wrapping_sub(SLOTS) << CONTENT_BITS, Release);
            self.counts[peer].offered.set(sequence - 1);
        }
    }

    /// Whether the peer is done with all that we offered or lent.
    pub fn is_done(&self, peer: usize) -> bool {
        self.has_finished(peer, self.counts[peer].offered.get())
    }

    #[inline]
    fn has_finished(&self, peer: usize, sequence: u64) -> bool {
        let known = &self.counts[peer].known_done;
        if known.get() < sequence {
            known.set(self.inbox(self.window.me, peer).done.0.load(Acquire));
        }
        known.get() >= sequence
    }

    /// Has `unpack` read the peer's next offer, if it has come.
    pub fn take(&self, peer: usize, bytes: usize, unpack: impl FnOnce(Memory<'_>)) -> bool {
        let Some(start) = self.next_content(peer) else { return false };
        assert!(
            start + bytes as u64 <= Self::OUTBOX_BYTES as u64,
            "the peer lent a block where data was due"
        );
        // SAFETY: the range is in the peer's outbox, which it leaves alone until we are done.
        unpack(unsafe { Memory::packed(self.outbox_of(peer).add(start as usize), bytes, false) });
        self.finish(peer);
        true
    }

    /// Has `visit` use the block that the peer, `world_rank`, lends next, if it has. The loan ends
    /// when `visit` returns true. The plan keeps the cells that we touch apart from those that
    /// others write.
    pub fn visit(
        &self,
        peer: usize,
        world_rank: usize,
        window: &Window,
        frame: &Rc<Strides>,
        writes: bool,
        visit: impl FnOnce(Memory<'_>) -> bool,
    ) -> bool {
        let Some(content) = self.next_content(peer) else { return false };
        assert_eq!(content, LOAN | window.id, "the peer lent another array");
        let segment =
            window.segments[window.index_of(world_rank).expect("a lender maps the window")];
        assert!(frame.row_major_bytes().is_some_and(|bytes| bytes <= segment.len()));
        // SAFETY: the frame lies in the segment, whose owner waits for us inside its transfer.
        if visit(unsafe { Memory::framed(segment.cast(), frame, writes) }) {
            self.finish(peer);
        }
        true
    }

    #[inline]
    fn next_content(&self, peer: usize) -> Option<u64> {
        let sequence = self.counts[peer].taken.get() + 1;
        let content =
            self.slot(self.window.me, peer, sequence).load(Acquire) ^ (sequence << CONTENT_BITS);
        (content >> CONTENT_BITS == 0).then_some(content)
    }

    #[inline]
    fn finish(&self, peer: usize) {
        let taken = &self.counts[peer].taken;
        taken.set(taken.get() + 1);
        self.inbox(peer, self.window.me).done.0.store(taken.get(), Release);
    }

    #[inline]
    fn slot(&self, owner: usize, writer: usize, sequence: u64) -> &AtomicU64 {
        &self.inbox(owner, writer).offers.0[(sequence % SLOTS) as usize]
    }
}
