//! Writing bytes that another core will read.
//!
//! An ordinary store must first take its line from the core that read it last. Between cores that
//! share a cache, that is cheap. Between others, it is about three times faster to stream the bytes
//! to memory. A virtual machine hides which is the case, and moves its cores, so now and then we
//! time both ways. That never changes what is written.

use super::{
    Buffer, Memory, Pool,
    kernel::{LONG_RUN, copy_in_runs},
};
use std::{cell::Cell, time::Instant};

/// Less goes through the cache, whose latency is lower.
const LEAST_STREAMED: usize = 2 << 10;
/// Less cannot be timed.
const LEAST_TIMED: usize = 8 << 10;
const CHUNKS_PER_TRIAL: u32 = 64;
/// Shorter runs are put together in a buffer first, since partly written lines are slow both ways.
const SHORTEST_DIRECT_RUN: usize = 512;
/// Enough for any chunk of a node's queues.
const SCRATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Handover {
    /// For our own loops, and for `memcpy`. On some processors the latter writes whole lines without
    /// taking them first, so it may be fast where they are not.
    choices: [Choice; 2],
    /// Where a chunk is packed first. It is kept here, since a trial may fall on a chunk of any size.
    scratch: Cell<Option<Buffer>>,
}

/// Whether one way to copy should give way to streaming.
#[derive(Default)]
struct Choice {
    streams: Cell<bool>,
    /// Whether the last trial spoke against `streams`. It takes two, since one may be interrupted.
    is_in_doubt: Cell<bool>,
    until_trial: Cell<u32>,
}

impl Handover {
    /// Has `pack`, which copies `run_bytes` at a time, fill `place`.
    #[inline]
    pub fn write(&self, place: &mut [u8], run_bytes: usize, pack: impl FnOnce(Memory)) {
        if place.len() < LEAST_STREAMED {
            return pack(Memory::writing(place));
        }
        let is_direct = run_bytes >= SHORTEST_DIRECT_RUN;
        let written_run = if is_direct { run_bytes } else { place.len() };
        let choice = &self.choices[usize::from(written_run >= LONG_RUN)];
        let is_trial = place.len() >= LEAST_TIMED && choice.is_trial_due();
        if is_direct && !is_trial {
            return pack(Memory::writing(place).bypassing_cache(choice.streams.get()));
        }
        let kept = self.scratch.take().filter(|scratch| scratch.len() >= place.len());
        let mut scratch =
            kept.unwrap_or_else(|| Buffer::new(Pool::Sends, place.len().max(SCRATCH_BYTES)));
        let packed = &mut scratch[..place.len()];
        pack(Memory::writing(packed));
        if is_trial {
            choice.try_both_ways(packed, place, written_run);
        } else {
            copy_in_runs(packed, place, written_run, choice.streams.get());
        }
        self.scratch.set(Some(scratch));
    }
}

impl Choice {
    /// Counts a chunk.
    #[inline]
    fn is_trial_due(&self) -> bool {
        self.until_trial.replace(self.until_trial.get().saturating_sub(1)) == 0
    }

    #[cold]
    fn try_both_ways(&self, packed: &[u8], place: &mut [u8], run_bytes: usize) {
        let half = (packed.len() / 2).next_multiple_of(64);
        let start = Instant::now();
        copy_in_runs(&packed[..half], &mut place[..half], half, true);
        let streamed = start.elapsed();
        copy_in_runs(&packed[half..], &mut place[half..], run_bytes, false);
        let cached = start.elapsed() - streamed;

        // Streamed bytes also cost their reader more, so it has to win clearly.
        let disagrees = (2 * cached > 3 * streamed) != self.streams.get();
        let was_in_doubt = self.is_in_doubt.get();
        self.streams.set(self.streams.get() ^ (disagrees && was_in_doubt));
        self.is_in_doubt.set(disagrees && !was_in_doubt);
        self.until_trial.set(if self.is_in_doubt.get() { 0 } else { CHUNKS_PER_TRIAL });
    }
}
