//! The headers that the ranks of a node send each other at the start of a call.
//!
//! Each ordered pair of ranks has two slots, used in turn. Two suffice: a rank sends a peer one
//! header in a call, and finishes no call before that peer has entered it. So by the time a slot is
//! written again, its reader has gone on to a later call.

use super::{
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    prefetch_for_write,
    ring::LINE,
};
use std::ops::Range;

/// A slot's first word holds its sequence number above the payload's length.
const LENGTH_BITS: u32 = 16;

/// Ranks are numbered by their place on the node.
pub struct HeaderSlots<'a> {
    me: usize,
    /// For each rank, the slots that it reads. They start as zero.
    inboxes: Vec<&'a [AtomicU64]>,
    slot_words: usize,
}

/// A header that has arrived. It must be read before we send its sender another.
pub struct Slot<'a> {
    words: &'a [AtomicU64],
    pub payload_len: usize,
}

impl<'a> HeaderSlots<'a> {
    pub fn inbox_words(ranks: usize, slot_words: usize) -> usize {
        2 * ranks * slot_words
    }

    pub fn new(me: usize, inboxes: Vec<&'a [AtomicU64]>, slot_words: usize) -> Self {
        Self { me, inboxes, slot_words }
    }

    #[inline]
    fn slot(&self, reader: usize, writer: usize, sequence: u64) -> &'a [AtomicU64] {
        let index = 2 * writer + sequence as usize % 2;
        &self.inboxes[reader][index * self.slot_words..][..self.slot_words]
    }

    /// Starts to fetch some bytes of the slot for our header number `sequence`, to write them.
    #[inline]
    pub fn prefetch(&self, peer: usize, sequence: u64, bytes: Range<usize>) {
        let slot = self.slot(peer, self.me, sequence);
        bytes.step_by(LINE).for_each(|byte| prefetch_for_write(&slot[byte / 8]));
    }

    /// Sends our header number `sequence` to `peer`, counted from 1.
    #[inline]
    pub fn send(&self, peer: usize, sequence: u64, header: &[u64], payload: &[u8]) {
        let slot = self.slot(peer, self.me, sequence);
        let (for_header, for_payload) = slot[1..].split_at(header.len());
        assert!(payload.len() <= 8 * for_payload.len());
        let (whole_words, rest) = payload.as_chunks::<8>();
        one_of_each_line(&for_payload[..whole_words.len()]).for_each(prefetch_for_write);
        // The first cache line goes last, since the peer is polling it.
        let in_first_line = (LINE / 8).saturating_sub(1 + header.len()).min(whole_words.len());
        for part in [in_first_line..whole_words.len(), 0..in_first_line] {
            for (word, bytes) in for_payload[part.clone()].iter().zip(&whole_words[part]) {
                word.store(u64::from_le_bytes(*bytes), Relaxed);
            }
        }
        if !rest.is_empty() {
            let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            for_payload[whole_words.len()].store(last, Relaxed);
        }
        for_header.iter().zip(header).for_each(|(word, &value)| word.store(value, Relaxed));
        slot[0].store(sequence << LENGTH_BITS | payload.len() as u64, Release);
    }

    /// The peer's header number `sequence`, if it has come.
    #[inline]
    pub fn poll(&self, peer: usize, sequence: u64) -> Option<Slot<'a>> {
        let slot = self.slot(self.me, peer, sequence);
        let length = slot[0].load(Acquire) ^ (sequence << LENGTH_BITS);
        (length >> LENGTH_BITS == 0)
            .then(|| Slot { words: &slot[1..], payload_len: length as usize })
    }
}

impl Slot<'_> {
    /// Returns the header, and fills `payload`.
    #[inline]
    pub fn read<const N: usize>(&self, payload: &mut [u8]) -> [u64; N] {
        let (whole_words, rest) = payload.as_chunks_mut::<8>();
        let (words, after) = self.words[N..].split_at(whole_words.len());
        let bytes_of = |word: &AtomicU64| word.load(Relaxed).to_le_bytes();
        one_of_each_line(words).for_each(|word| _ = word.load(Relaxed));
        if !rest.is_empty() {
            rest.iter_mut().zip(bytes_of(&after[0])).for_each(|(to, byte)| *to = byte);
        }
        whole_words.iter_mut().zip(words).for_each(|(to, word)| *to = bytes_of(word));
        std::array::from_fn(|index| self.words[index].load(Relaxed))
    }
}

/// Going word by word, a processor fetches only a few lines at a time from another core. Touching one
/// word of each line first has it fetch the later ones together.
#[inline]
fn one_of_each_line(words: &[AtomicU64]) -> impl Iterator<Item = &AtomicU64> {
    const WORDS: usize = LINE / size_of::<u64>();
    const FETCHED_ANYWAY: usize = 8 * WORDS;
    words.iter().skip(FETCHED_ANYWAY).step_by(WORDS)
}
